export type { Occupancy } from "@plumbline/executor";
export { PlumblineError } from "@plumbline/vocab";
export type { TokenIds } from "./base/checks.js";
export { LlmError, type LlmErrorCode } from "./base/errors.js";
export { parseJson, stringifyJson } from "./base/json.js";
export type { ChatMessage, ContentPart } from "./chat/messages.js";
export type { ChatOptions } from "./chat/options.js";
export type { Tool } from "./chat/tools/tool.js";
export type { ModelSource } from "./checkpoint/checkpoint.js";
export type { EmbedOptions, InputOptions } from "./embedding/embedder.js";
export type { RerankOptions } from "./embedding/reranker.js";
export type { GenerateOptions } from "./generation/options.js";
export type {
  ChosenLogprob,
  Chunk,
  Generation,
  GenerationResult,
  TokenLogprob,
  ToolCall,
  ToolCallDelta,
} from "./generation/result.js";
export type { Schema, StandardSchema } from "./grammar/schema.js";
export type { ImageInput, Pixels } from "./images/image.js";
export { type BenchmarkOptions, type BenchmarkResult, benchmark } from "./runtime/benchmark.js";
export { type ModelGraph, openGraph } from "./runtime/graph.js";
export { inspectModel, type ModelInfo, type TensorInfo } from "./runtime/inspect.js";
export { type LoadOptions, loadModel, type Progress } from "./runtime/load.js";
export type { LogitsOptions, LogprobsOptions, Model, PreparedPrompt, TokenizeOptions } from "./runtime/model.js";
export {
  type CachedModel,
  findCachedModel,
  listCachedModels,
  type PullOptions,
  pullModel,
  removeCachedModel,
} from "./runtime/model-cache.js";
export { type ModelPlan, type PlanOptions, planModel } from "./runtime/plan.js";
export type { RecommendedSampling } from "./text/sampling.js";
