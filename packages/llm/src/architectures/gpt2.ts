import { add, embed, type GraphBuilder, layerNorm, outputRows, type Value } from "@plumbline/ir";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import { attention, embedTokens, geluFeedForward, head, stack } from "./blocks.js";
import type { Weights } from "./weights.js";

function block(x: Value, layer: Weights, config: ModelConfig): Value {
  const attended = add(x, attention(layerNorm(x, layer.biasedNorm("attn_norm")), layer, config));
  return add(attended, geluFeedForward(layerNorm(attended, layer.biasedNorm("ffn_norm")), layer, "tanh"));
}

export function gpt2(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const tokens = embedTokens(graph, weights, config);
  const positions = embed(graph, weights.get("position_embd.weight", { rows: config.maxContext }), "position");
  const x = stack(add(tokens, positions), weights, config, block);
  return head(layerNorm(outputRows(x), weights.biasedNorm("output_norm")), weights);
}
