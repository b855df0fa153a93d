// What a test harness needs to plan a graph, run it on one backend with no fallback, and judge the result.
// Also the platform's workers, which other packages start their own scripts on.
export { threads } from "#platform";
export {
  type Backend,
  GREEDY,
  LAST_SAMPLED,
  PAGE_TOKENS,
  type Runner,
  type Sampling,
  type Span,
  type StepResult,
  type WeightReader,
} from "./backend/backend.js";
export { cpuBackend } from "./cpu/backend.js";
export { programBackend } from "./gpu/backend.js";
export { type BufferRange, type Call, type Capabilities, PORTABLE, type ProgramDevice } from "./gpu/device.js";
export { capabilitiesOf, WebGpuDevice } from "./gpu/webgpu.js";
export { type Group, type Limits, nodesOf, type Plan, type Slot, type Stage, stagesFor } from "./plan/plan.js";
export { planGraph } from "./plan/planner.js";
export type { Thread } from "./platform/threads.js";
export { runShaders } from "./programs/on-gpu.js";
export { referenceBackend } from "./reference/backend.js";
export {
  type Bounded,
  type BoundedRow,
  type Evaluation,
  evaluateNodes,
  evaluateStep,
  exact,
  rowsOf,
} from "./reference/bounds.js";
export { adapterName, probeGpu } from "./webgpu/context.js";
export { Device } from "./webgpu/device.js";
