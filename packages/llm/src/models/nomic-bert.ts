// nomic-embed-text: BERT with rope in place of a position table, and SwiGLU.
import { add, type GraphBuilder, layerNorm, type Value } from "@plumbline/ir";
import { embedTokens, gatedFeedForward, stack } from "./parts/blocks.js";
import type { LayerSpec, ModelConfig } from "./parts/config.js";
import { bidirectionalAttention, embedTypes, POST_NORMS, postNormBlock } from "./parts/encoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import type { Weights } from "./parts/weights.js";

const nomicBert: TransformersDialect = {
  defaults: {
    n_embd: 768,
    n_layer: 12,
    n_head: 12,
    max_trained_positions: 2048,
    layer_norm_epsilon: 1e-12,
    rotary_emb_base: 1000,
  },
  fields: {
    hidden_size: "n_embd",
    num_hidden_layers: "n_layer",
    num_attention_heads: "n_head",
    max_position_embeddings: "max_trained_positions",
    rms_norm_eps: "layer_norm_epsilon",
  },
  restate: (config) => ({
    rope_theta: config.get("rope_theta") ?? config.get("rotary_emb_base"),
    rms_norm_eps: config.get("layer_norm_eps"),
  }),
  // Past the length that it was trained for, this factor would change the rope with each text's length.
  read: (config, usual) =>
    config.has("rotary_scaling_factor")
      ? { ...usual, maxContext: Math.min(usual.maxContext, config.count("max_trained_positions")) }
      : usual,
  only: {
    activation_function: ["swiglu"],
    hidden_act: ["silu"],
    causal: [false],
    is_causal: [false],
    prenorm: [false],
    parallel_block: [false],
    use_rms_norm: [false],
    moe_every_n_layers: [0],
    rotary_emb_fraction: [1],
    rotary_emb_interleaved: [false],
    rotary_emb_scale_base: [],
    scale_attn_weights: [true],
    scale_attn_by_inverse_layer_idx: [false],
  },
  prefix: "bert",
  modules: {
    "embeddings.word_embeddings": "token_embd",
    "embeddings.token_type_embeddings": "token_types",
    emb_ln: "token_embd_norm",
    "encoder.layers.#.attn.Wqkv": "blk.#.attn_qkv",
    "encoder.layers.#.attn.out_proj": "blk.#.attn_output",
    "encoder.layers.#.norm1": "blk.#.attn_output_norm",
    "encoder.layers.#.mlp.fc11": "blk.#.ffn_up",
    "encoder.layers.#.mlp.fc12": "blk.#.ffn_gate",
    "encoder.layers.#.mlp.fc2": "blk.#.ffn_down",
    "encoder.layers.#.norm2": "blk.#.layer_output_norm",
  },
  ignored: /(^|\.)(pooler|cls)\.|\.inv_freq$/,
  biased: (config) => [
    ...POST_NORMS,
    ...(config.flag("qkv_proj_bias") ? ["attn_qkv", "attn_output"] : []),
    ...(config.flag("mlp_fc1_bias") ? ["ffn_gate", "ffn_up"] : []),
    ...(config.flag("mlp_fc2_bias") ? ["ffn_down"] : []),
  ],
};

function block(x: Value, layer: Weights, spec: LayerSpec): Value {
  return postNormBlock(x, bidirectionalAttention(x, layer, spec), layer, gatedFeedForward);
}

function body(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const typed = add(embedTokens(graph, weights, config), embedTypes(graph, weights, config));
  return stack(layerNorm(typed, weights.biasedNorm("token_embd_norm")), weights, config, block);
}

export default {
  title: "nomic-embed-text",
  rope: { pairing: "half" },
  transformers: { nomic_bert: nomicBert },
  gguf: { epsilonKey: "attention.layer_norm_epsilon" },
  body,
  heads: { embed: (hidden) => hidden },
} satisfies Family;
