// What a backend's author needs: the interfaces, the planner, the built-in backends, and the reference with its bounds.
export {
  type Backend,
  LAST_SAMPLED,
  PAGE_TOKENS,
  type Remote,
  type Runner,
  type Sampling,
  type Span,
  type Step,
  type StepResult,
} from "./backend/backend.js";
export { blockTableOf, poolOf } from "./backend/pools.js";
export { type BriefSurvey, type Survey, surveyRow } from "./backend/survey.js";
export { cpuBackend } from "./cpu/backend.js";
export { programBackend } from "./gpu/backend.js";
export {
  type BufferRange,
  type Call,
  type Capabilities,
  type Copy,
  PORTABLE,
  type ProgramDevice,
} from "./gpu/device.js";
export { capabilitiesOf, WebGpuDevice } from "./gpu/webgpu.js";
export { type Group, type Limits, nodesOf, type Slot, type Stage, stagesFor } from "./plan/plan.js";
export { planGraph } from "./plan/planner.js";
export type { FusionRule, Kernel } from "./plan/target.js";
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
export { surveyBound } from "./reference/ops/sample.js";
export { probeGpu } from "./webgpu/context.js";
export { Device } from "./webgpu/device.js";
