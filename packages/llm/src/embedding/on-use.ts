export { Embedder } from "./embedder.js";
export { Reranker } from "./reranker.js";
