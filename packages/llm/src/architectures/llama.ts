import { add, finalNorm, type GraphBuilder, outputRows, rmsNorm, type Value } from "@plumbline/ir";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import { attention, embedTokens, gatedFeedForward, head, stack } from "./blocks.js";
import type { Weights } from "./weights.js";

function block(x: Value, layer: Weights, config: ModelConfig): Value {
  const attended = add(x, attention(rmsNorm(x, layer.norm("attn_norm")), layer, config));
  return add(attended, gatedFeedForward(rmsNorm(attended, layer.norm("ffn_norm")), layer));
}

/** Llama, SmolLM2, Mistral and Phi-3; and Qwen2, which adds only biases to q, k and v. */
export function llama(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const x = stack(embedTokens(graph, weights, config), weights, config, block);
  return head(finalNorm(outputRows(x), weights.norm("output_norm")), weights);
}
