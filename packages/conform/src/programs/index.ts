export { type BackendDefinition, defineBackend, type ProgramBackend, type RawOutputs } from "./backend.js";
export { checkKernel, checkOp, type KernelCheck, type KernelOutput, type OpCheck } from "./check-kernel.js";
export { type CheckProgramOptions, checkProgram, type Verdict } from "./check-program.js";
export type { Tolerance } from "./compare.js";
export { fuzzPrograms, type ProgramFuzzOptions, type ProgramResult } from "./fuzz/fuzz.js";
export { replayProgram, type SavedProgram } from "./fuzz/saved.js";
export {
  type BackendOptions,
  type BackendResult,
  backendRegistry,
  registerBackend,
  withEveryBackend,
} from "./registry.js";
export { type DeviceOptions, webGpuBackend } from "./webgpu.js";
