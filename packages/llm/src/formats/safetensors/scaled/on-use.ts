// What only a quantized checkpoint needs, as one entry to load on use.
export { quantizationBeside, quantizationIn } from "./config.js";
export { scaledTensors } from "./tensors.js";
