// The main module's exports. Their TypeScript declarations are generated with the module.

export { attend, finishAttention, mergeAttention } from "./attention";
export { writeCache } from "./cache";
export { massAbove, nextContender } from "./draw";
export { clampValues, scaleValues } from "./elementwise";
export { emulateRun } from "./emulate";
export { longestRow, pickRow } from "./expand";
export { blend, scaleRoutes, topK } from "./experts";
export { gatedRmsNorm, gdnGates, l2Norm, scanGates } from "./gates";
export * from "./generated/kernels";
export { scoreBlocks, selectBlocks } from "./indexer";
export { takesFullBytes } from "./int8-dot";
export { makeInt13Panel, multiplyInt13, quantizeInt13 } from "./int13";
export { attendInInt13 } from "./int13-attention";
export { interleave } from "./interleave";
export { layerNorm, rmsNorm } from "./norms";
export { poolRows } from "./pool";
export { quantizeRow } from "./quantize";
export { convolve, recur } from "./recurrent";
export { rope } from "./rope";
export { argmax, checkFinite } from "./scans";
export { clear, copy, repeat, takeNonFinite } from "./simd";
export { narrowState, widenState } from "./state";
export { addToStreams, gateStreams, mixStreams } from "./streams";
