// Rounding with error feedback, and the algebra that prepares it. The host lays out the memory from `FREE` on.

export * from "../search/job";
export { writePlanes } from "../search/pack";
export { factorLines } from "./cholesky";
export * from "./panel";
export { addProduct, DEPTH } from "./products";

export const FREE: usize = __heap_base;
