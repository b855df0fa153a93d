export { indexScores, indexSelect, latentAttention, sparseAttention } from "./graph/attention.js";
export { GraphBuilder, GraphError, type Value } from "./graph/builder.js";
export { ELEMENTWISE, formulaOf } from "./graph/elementwise.js";
export { blend, epReduce, expertDown, expertGateUp, linearByHead, lora, receive, topK } from "./graph/experts.js";
export {
  type Graph,
  isOp,
  type NgramTable,
  type Node,
  type NodeOf,
  type Operation,
  type RecurrentHeads,
  type Rope,
  type Routing,
  type Scan,
  type Weight,
  type WeightFormat,
} from "./graph/graph.js";
export { embedNgrams } from "./graph/ngrams.js";
export { hasTrait, opsWith, weightsOf } from "./graph/op-table.js";
export {
  add,
  argmax,
  clampedSwiglu,
  clampTo,
  elementwise,
  embed,
  finalNorm,
  gelu,
  geluMul,
  kvWrite,
  layerNorm,
  linear,
  lmHead,
  mergeRows,
  mul,
  type Norm,
  outputRows,
  type Projection,
  pagedAttention,
  pool,
  qkNorm,
  relu,
  relu2,
  rmsNorm,
  rope,
  router,
  sample,
  scaleBy,
  sigmoidGateMul,
  silu,
  siluMul,
  softcap,
} from "./graph/ops.js";
export {
  channelsOf,
  concat,
  conv1dUpdate,
  gatedRmsNorm,
  gdnGates,
  gdnRecurrence,
  headsState,
  l2Norm,
  repeat,
  split,
  ssmUpdate,
  windowState,
} from "./graph/recurrent.js";
export { groupedRmsNorm, streamAdd, streamGate, streamMix } from "./graph/streams.js";
export type { BufferRef } from "./program/builder/buffer.js";
export { defineProgram, type ProgramBuilder } from "./program/builder/builder.js";
export type { Expr } from "./program/builder/expr.js";
export { wgsl } from "./program/builder/functions.js";
export type { ProgramInput } from "./program/inputs.js";
export { interpret } from "./program/interpret/interpret.js";
export { PROGRAM_LIMITS } from "./program/limits.js";
export { type Program, ProgramError } from "./program/program.js";
export { parseProgram, validateProgram } from "./program/validate/validate.js";
export { printWgsl, requiredFeatures } from "./program/wgsl/print.js";
