export type { Occupancy } from "@plumbline/executor";
export { PlumblineError } from "@plumbline/vocab";
export { type BenchmarkOptions, type BenchmarkResult, benchmark } from "./benchmark.js";
export type { ChatMessage } from "./chat/messages.js";
export type { Tool } from "./chat/tools/tool.js";
export type { ModelSource } from "./checkpoint/checkpoint.js";
export type { EmbedOptions } from "./embedding/embedder.js";
export { LlmError, type LlmErrorCode } from "./errors.js";
export type { TokenIds } from "./generation/checks.js";
export type { ChatOptions, GenerateOptions } from "./generation/options.js";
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
export { type ModelGraph, openGraph } from "./graph.js";
export { inspectModel, type ModelInfo, type TensorInfo } from "./inspect.js";
export { type LoadOptions, loadModel, type Progress } from "./load.js";
export type { LogitsOptions, Model } from "./model.js";
export { type CachedModel, listCachedModels, type PullOptions, pullModel, removeCachedModel } from "./model-cache.js";
export { type ModelPlan, type PlanOptions, planModel } from "./plan.js";
