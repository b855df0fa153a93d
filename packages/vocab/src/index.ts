export { untilAborted } from "./abort.js";
export { type ActivationChoice, type ActivationRange, parseActivations } from "./activations.js";
export { PlumblineError, VocabError } from "./errors.js";
export {
  BLOCK_FORMATS,
  type BlockFormat,
  CARRIER_FORMATS,
  type CarrierFormat,
  type CustomFormat,
  type Format,
  type Granularity,
  isQuantized,
  type Precision,
  parseFormat,
} from "./formats.js";
export { BASE_OPS, type BaseOp, baseOf, type Op, parseOp, ROLES, type Role, stepsForBase, stepsOf } from "./ops.js";
export {
  comparePipelines,
  type Difference,
  formatDifference,
  formatPipeline,
  type Pipeline,
  parsePipeline,
  pipelineOf,
  stepValue,
} from "./pipeline.js";
export {
  CACHE_FORMATS,
  type CacheFormat,
  embedPipeline,
  type NodeFacts,
  type Policy,
  type PolicyName,
  policyNamed,
  productPipeline,
  requiredPipelines,
} from "./policy.js";
export {
  formatValue,
  parseStep,
  parseValue,
  type Shape,
  STATE_FORMATS,
  STEPS,
  type StateFormat,
  type Step,
  type StepValue,
  shapeOf,
} from "./steps.js";
export { wasmMemoryFailure } from "./wasm-memory.js";
