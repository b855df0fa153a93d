// For Plumbline's other packages, which pin this one's exact version. Any release may change it.
export { untilAborted } from "./abort.js";
export {
  type BlockFormat,
  CARRIER_FORMATS,
  type CarrierFormat,
  type CustomFormat,
  type DecodeOnlyFormat,
  type Granularity,
  type IntegerBits,
  isQuantized,
  type Precision,
  parseFormat,
} from "./formats.js";
export { BASE_OPS, type BaseOp, baseOf, parseOp, ROLES, type Role } from "./ops.js";
export {
  CACHE_FORMATS,
  type CacheFormat,
  embedPipeline,
  type NodeFacts,
  type PolicyName,
  towerPolicy,
} from "./policy.js";
export { atOnce, inSlices, mapping, nextTask, SLICE_MS, type Work } from "./slices.js";
export { parseStep, STATE_FORMATS, STEPS, type StateFormat, type Step, shapeOf } from "./steps.js";
export { wasmMemoryFailure } from "./wasm-memory.js";
