export { GraphBuilder, GraphError, type Value } from "./builder.js";
export * from "./elementwise.js";
export * from "./experts.js";
export * from "./graph.js";
export * from "./op-table.js";
export * from "./ops.js";
export * from "./recurrent.js";
