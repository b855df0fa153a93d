import { type Graph, GraphBuilder, sample, weightsOf } from "@plumbline/ir";
import type { Checkpoint, Family, ModelConfig } from "../checkpoint/checkpoint.js";
import { LlmError, quote } from "../errors.js";
import type { Architecture } from "./blocks.js";
import { gpt2 } from "./gpt2.js";
import { llama } from "./llama.js";
import { nemotronH } from "./nemotron-h.js";
import { qwen3 } from "./qwen3.js";
import { qwen35 } from "./qwen35.js";
import { Weights } from "./weights.js";

const ARCHITECTURES: Readonly<Record<Family, Architecture>> = {
  llama,
  qwen2: llama,
  qwen3,
  qwen3moe: qwen3,
  qwen35,
  qwen35moe: qwen35,
  nemotron_h: nemotronH,
  nemotron_h_moe: nemotronH,
  gpt2,
};

const DEFAULT_CONTEXT = 8192;

export interface BuiltModel {
  /** Its outputs are `logits` and `token`. */
  readonly graph: Graph;
  /** The context in use: the one asked for, or else the smaller of the model's and 8,192. */
  readonly context: number;
  readonly maxContext: number;
  readonly vocabulary: number;
}

function checkContext(context: number, { maxContext, slidingWindow }: ModelConfig): void {
  if (!Number.isInteger(context) || context < 1 || context > maxContext) {
    const problem = `context is ${quote(context)}; this model takes a whole number from 1 to ${maxContext}.`;
    throw new LlmError("bad-option", problem, `set the context to ${maxContext} or less.`);
  }
  if (slidingWindow && slidingWindow.size < context) {
    const { setting, size } = slidingWindow;
    const problem = `${setting} is ${size}, and a sliding window is not supported; it would take effect within the context of ${context}.`;
    throw new LlmError("unsupported-model", problem, `set the context to ${size} or less.`);
  }
}

function checkAllUsed(graph: Graph, { weights, config }: Pick<Checkpoint, "config" | "weights">): void {
  const used = new Set(weightsOf(graph.nodes).map((weight) => weight.name));
  const unused = [...weights.keys()].filter((name) => !used.has(name));
  if (unused.length === 0) return;
  const listed = unused.slice(0, 3).join(", ") + (unused.length > 3 ? ` and ${unused.length - 3} more` : "");
  const problem = `A ${config.family} model of ${config.layers} layers has no use for ${listed}, so this one is not supported.`;
  throw new LlmError("unsupported-model", problem, "check that the config belongs to these weights.");
}

/** Needs only a checkpoint's headers, so a model that cannot run is refused before its weights are fetched. */
export function buildModel(checkpoint: Pick<Checkpoint, "config" | "weights">, wantedContext?: number): BuiltModel {
  const { config } = checkpoint;
  const context = wantedContext ?? Math.min(config.maxContext, DEFAULT_CONTEXT);
  checkContext(context, config);

  const builder = new GraphBuilder();
  const logits = ARCHITECTURES[config.family](builder, new Weights(checkpoint), config).named("logits");
  const graph = builder.finish(logits, sample(logits).named("token"));
  checkAllUsed(graph, checkpoint);
  return { graph, context, maxContext: config.maxContext, vocabulary: logits.width };
}
