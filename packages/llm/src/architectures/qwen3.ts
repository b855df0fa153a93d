import { add, finalNorm, type GraphBuilder, outputRows, qkNorm, rmsNorm, type Value } from "@plumbline/ir";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import { attend, embedTokens, head, projectHeads, stack } from "./blocks.js";
import { feedForward } from "./mixture.js";
import type { Weights } from "./weights.js";

export function normedAttention(x: Value, layer: Weights, config: ModelConfig): Value {
  const heads = projectHeads(x, layer, config);
  const q = qkNorm(heads.q, layer.norm("attn_q_norm", config.headDim)).named("q_norm");
  const k = qkNorm(heads.k, layer.norm("attn_k_norm", config.headDim)).named("k_norm");
  return attend({ q, k, v: heads.v }, layer, config);
}

function block(x: Value, layer: Weights, config: ModelConfig): Value {
  const attended = add(x, normedAttention(rmsNorm(x, layer.norm("attn_norm")), layer, config));
  return add(attended, feedForward(rmsNorm(attended, layer.norm("ffn_norm")), layer, config));
}

export function qwen3(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const x = stack(embedTokens(graph, weights, config), weights, config, block);
  return head(finalNorm(outputRows(x), weights.norm("output_norm")), weights);
}
