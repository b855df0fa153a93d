export type { QuantizeOptions, QuantizeProgress } from "./options.js";
export { type QuantizedTensor, type QuantizeResult, quantizeModel } from "./quantize.js";
