export type { BufferRef, MatrixLayout } from "./builder/buffer.js";
export { defineProgram, type LoopRange, type ProgramBuilder, type ProgramOptions } from "./builder/builder.js";
export type { Expr, Index, Operand, Var } from "./builder/expr.js";
export { wgsl } from "./builder/functions.js";
export type { BuiltinName } from "./builtins/index.js";
export { bytesOf, INPUT_FIX, inputProblem, type ProgramInput } from "./inputs.js";
export type { Hazard, HazardKind } from "./interpret/hazards.js";
export {
  type Interpretation,
  type InterpretOptions,
  interpret,
  SUBGROUP_SIZES,
} from "./interpret/interpret.js";
export { PROGRAM_LIMITS } from "./limits.js";
export {
  type BufferAccess,
  type BufferDeclaration,
  type Expression,
  type Program,
  ProgramError,
  type Statement,
  type Triple,
} from "./program.js";
export {
  type ElementType,
  elementBytes,
  loadedType,
  type MatrixType,
  type ScalarOrVector,
  type ScalarType,
  scalarOf,
  typeOf,
  type ValueType,
  type VectorType,
  widthOf,
} from "./types.js";
export { parseProgram, validateProgram } from "./validate/validate.js";
export {
  compileWasm,
  dispatchTable,
  instantiateWasm,
  WASM_BASE,
  type WasmProgram,
  type WasmTask,
} from "./wasm/compile.js";
export { type GpuFeature, printWgsl, requiredFeatures } from "./wgsl/print.js";
