export { withAdapters } from "./graph.js";
export { isSameAdapter, openAdapter } from "./open.js";
