import { add, embed, finalNorm, type GraphBuilder, geluMul, outputRows, rmsNorm, type Value } from "@plumbline/ir";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import { gatedFeedForward, head, stack } from "./blocks.js";
import { normedAttention } from "./qwen3.js";
import type { Weights } from "./weights.js";

function block(x: Value, layer: Weights, config: ModelConfig): Value {
  const mixed = normedAttention(rmsNorm(x, layer.norm("attn_norm")), layer, config);
  const attended = add(x, rmsNorm(mixed, layer.norm("post_attention_norm")));
  const fed = gatedFeedForward(rmsNorm(attended, layer.norm("ffn_norm")), layer, geluMul);
  return add(attended, rmsNorm(fed, layer.norm("post_ffw_norm")));
}

export function gemma3(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const table = weights.get("token_embd.weight", { columns: config.hidden });
  const x = stack(embed(graph, table, "token", Math.sqrt(config.hidden)), weights, config, block);
  return head(finalNorm(outputRows(x), weights.norm("output_norm")), weights);
}
