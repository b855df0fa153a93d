export { parseActivations } from "./activations.js";
export { PlumblineError, VocabError } from "./errors.js";
export { BLOCK_FORMATS, DECODE_ONLY_FORMATS, type Format } from "./formats.js";
export { type Op, stepsForBase, stepsOf } from "./ops.js";
export {
  comparePipelines,
  formatDifference,
  formatPipeline,
  type Pipeline,
  parsePipeline,
  pipelineOf,
  stepValue,
} from "./pipeline.js";
export { matmulPipeline, type Policy, policyNamed, requiredPipelines } from "./policy.js";
export { formatValue, parseValue } from "./steps.js";
