import { add, embed, type GraphBuilder, kvWrite, layerNorm, linear, pagedAttention, type Value } from "@plumbline/ir";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import { embedTokens, geluFeedForward, projectHeads, stack } from "./blocks.js";
import type { Weights } from "./weights.js";

function attention(x: Value, layer: Weights, config: ModelConfig): Value {
  const { q, k, v } = projectHeads(x, layer, config);
  const attended = pagedAttention(q, kvWrite(k, v, config.headDim), config.attentionScale, "bidirectional");
  return linear(attended, layer.projection("attn_output"), "o");
}

function block(x: Value, layer: Weights, config: ModelConfig): Value {
  const attended = layerNorm(add(x, attention(x, layer, config)), layer.biasedNorm("attn_output_norm"));
  return layerNorm(add(attended, geluFeedForward(attended, layer, "erf")), layer.biasedNorm("layer_output_norm"));
}

/** A text is embedded alone, so all its tokens are of the first type. */
export function bert(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const typed = add(embedTokens(graph, weights, config), embed(graph, weights.get("token_types.weight"), "first"));
  const positions = embed(graph, weights.get("position_embd.weight", { rows: config.maxContext }), "position");
  return stack(layerNorm(add(typed, positions), weights.biasedNorm("token_embd_norm")), weights, config, block);
}
