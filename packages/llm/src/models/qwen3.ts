// Qwen3, dense or a mixture of experts, and its embedders and rerankers.
import { add, lmHead, rmsNorm, type Value } from "@plumbline/ir";
import { normedAttention } from "./parts/blocks.js";
import type { LayerSpec, ModelConfig } from "./parts/config.js";
import {
  attentionBiases,
  DECODER,
  decoder,
  LANGUAGE_HEADS,
  QK_NORM_MODULES,
  withWindowInUse,
} from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { feedForward, ggufSoftmaxRouting, MIXTURE_MODULES, routingOf } from "./parts/mixture.js";
import type { Weights } from "./parts/weights.js";

const MOE = "qwen3moe";
const DEFAULTS = { ...DECODER.defaults, max_position_embeddings: 32768, sliding_window: 4096 };

const dense: TransformersDialect = {
  ...DECODER,
  defaults: { ...DEFAULTS, num_key_value_heads: 32, head_dim: 128, max_window_layers: 28 },
  read: withWindowInUse,
  modules: { ...DECODER.modules, ...QK_NORM_MODULES },
  biased: attentionBiases,
};

const mixture: TransformersDialect = {
  ...dense,
  defaults: {
    ...DEFAULTS,
    hidden_size: 2048,
    num_hidden_layers: 24,
    num_key_value_heads: 4,
    max_window_layers: 0,
    num_experts: 128,
    num_experts_per_tok: 8,
  },
  read(config, usual) {
    const experts = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
    const routing = routingOf(config, experts, "num_experts_per_tok", { renormalize: config.flag("norm_topk_prob") });
    return { ...withWindowInUse(config, usual), architecture: MOE, routing };
  },
  modules: { ...dense.modules, ...MIXTURE_MODULES },
};

function block(x: Value, layer: Weights, spec: LayerSpec, config: ModelConfig): Value {
  const attended = add(x, normedAttention(rmsNorm(x, layer.norm("attn_norm")), layer, spec));
  return add(attended, feedForward(rmsNorm(attended, layer.norm("ffn_norm")), layer, config));
}

export default {
  title: "Qwen3, dense or a mixture of experts (MoE); Qwen3-Embedding and Qwen3-Reranker",
  rope: { pairing: "half" },
  transformers: { qwen3: dense, qwen3_moe: mixture },
  gguf: {
    read: (metadata, usual) =>
      usual.architecture === MOE ? { ...usual, routing: ggufSoftmaxRouting(metadata) } : usual,
  },
  body: decoder(block),
  heads: { ...LANGUAGE_HEADS, score: (hidden, weights) => lmHead(hidden, weights.projection("cls.output")) },
} satisfies Family;
