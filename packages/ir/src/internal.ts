// For Plumbline's other packages, which pin this one's exact version. Any release may change it.
export {
  ACTIVATION_NAMES,
  type ActivationConstants,
  type ActivationName,
  activationConstants,
  type Elementwise,
  type ElementwiseOp,
  type ElementwiseOperation,
  elementwiseOps,
  forElementwise,
  OPERATOR_NAMES,
  type OperatorName,
} from "./graph/elementwise.js";
export {
  type Activations,
  biasRadius,
  type CacheSpec,
  checkpointFormat,
  type Mask,
  type RowSet,
  reachOf,
} from "./graph/graph.js";
export { MTP } from "./graph/mtp.js";
export { matrixOf, type OpWith, yieldsTokens } from "./graph/op-table.js";
export type { Var } from "./program/builder/expr.js";
export type { BuiltinName } from "./program/builtins/index.js";
export { bytesOf, INPUT_FIX, inputProblem } from "./program/inputs.js";
export { type InterpretOptions, SUBGROUP_SIZES } from "./program/interpret/interpret.js";
export type { BufferDeclaration, Expression, Statement, Triple } from "./program/program.js";
export {
  type ElementType,
  elementBytes,
  loadedType,
  type ScalarOrVector,
  type ScalarType,
  scalarOf,
  typeOf,
  type ValueType,
  widthOf,
} from "./program/types.js";
export { compileWasm, dispatchTable, instantiateWasm, WASM_BASE, type WasmProgram } from "./program/wasm/compile.js";
