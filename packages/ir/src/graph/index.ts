export { GraphBuilder, GraphError, type Value } from "./builder.js";
export * from "./graph.js";
export * from "./ops.js";
