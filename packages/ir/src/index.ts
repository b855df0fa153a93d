export * from "./graph/index.js";
export * from "./program/index.js";
