import { argmax, type Graph, GraphBuilder, sample, type Value, weightsOf } from "@plumbline/ir";
import { LlmError, quote } from "../base/errors.js";
import type { Checkpoint, Family, ModelConfig } from "../checkpoint/checkpoint.js";
import { type EmbeddingConfig, plainEmbedding } from "../checkpoint/embedding.js";
import { FAMILIES } from "../checkpoint/families/index.js";
import { bert } from "./bert.js";
import type { Architecture } from "./blocks.js";
import { gemma3 } from "./gemma3.js";
import { gpt2 } from "./gpt2.js";
import { lfm2 } from "./lfm2.js";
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
  lfm2,
  phi3: llama,
  gemma3,
  gpt2,
  bert,
};

const DEFAULT_CONTEXT = 8192;

export interface BuiltModel {
  /** Its outputs are `logits` and `token`; or, if it embeds, `hidden`. */
  readonly graph: Graph;
  /** The context in use: the one asked for, or else the smaller of the model's usual one and 8,192. */
  readonly context: number;
  readonly maxContext: number;
  readonly vocabulary: number;
  readonly embedding?: EmbeddingConfig;
}

function checkContext(context: number, { maxContext }: ModelConfig): void {
  if (!Number.isInteger(context) || context < 1 || context > maxContext) {
    const problem = `context is ${quote(context)}; this model takes a whole number from 1 to ${maxContext}.`;
    throw new LlmError("bad-option", problem, `set the context to ${maxContext} or less.`);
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

function embeddingOf({ embedding, family }: ModelConfig, isWanted: boolean): EmbeddingConfig | undefined {
  if (embedding) return embedding;
  if (FAMILIES[family].isEncoder) return plainEmbedding("mean");
  return isWanted ? plainEmbedding("last") : undefined;
}

/** A language model embeds with what its head would read. */
function embeddingGraph(last: Value): Graph {
  const hidden = last.operation.op === "lm_head" ? last.inputs[0] : last;
  const { nodes, outputs } = last.graph.finish(hidden.named("hidden"));
  return { nodes: nodes.filter(({ op }) => op !== "lm_head"), outputs };
}

/** Needs only a checkpoint's headers, so a model that cannot run is refused before its weights are fetched. */
export function buildModel(
  checkpoint: Pick<Checkpoint, "config" | "weights">,
  wantedContext?: number,
  { embedding: toEmbed = false, greedy = false }: { readonly embedding?: boolean; readonly greedy?: boolean } = {},
): BuiltModel {
  const { config } = checkpoint;
  const own = embeddingOf(config, toEmbed);
  // A context that was asked for is also where `truncate` cuts.
  const embedding = own && wantedContext !== undefined ? { ...own, maxTokens: wantedContext } : own;
  const { longRope } = config;
  const usual = longRope?.past ?? DEFAULT_CONTEXT;
  const context = wantedContext ?? Math.min(config.maxContext, usual, DEFAULT_CONTEXT);
  checkContext(context, config);

  // Cached keys cannot be turned again, so the context chooses the rope, and not a sequence's length.
  const rope = longRope && context > longRope.past ? longRope.rope : config.rope;
  const weights = new Weights(checkpoint);
  const last = ARCHITECTURES[config.family](new GraphBuilder(), weights, { ...config, rope });
  checkAllUsed(last.graph.finish(), checkpoint);
  const choose = greedy ? argmax : sample;
  const graph = embedding ? embeddingGraph(last) : last.graph.finish(last.named("logits"), choose(last).named("token"));
  const { rows: vocabulary } = weights.get("token_embd.weight");
  return { graph, context, maxContext: config.maxContext, vocabulary, embedding };
}
