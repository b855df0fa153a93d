// GPT-2, with learned positions and layer norms.
import { add, type GraphBuilder, layerNorm, type Value } from "@plumbline/ir";
import { attention, embedPositions, embedTokens, geluFeedForward, headRows, stack } from "./parts/blocks.js";
import { type LayerSpec, type ModelConfig, withLayers } from "./parts/config.js";
import { LANGUAGE_HEADS } from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import type { Weights } from "./parts/weights.js";

const gpt2: TransformersDialect = {
  defaults: {
    n_embd: 768,
    n_layer: 12,
    n_head: 12,
    n_positions: 1024,
    layer_norm_epsilon: 1e-5,
    tie_word_embeddings: true,
  },
  fields: {
    hidden_size: "n_embd",
    num_hidden_layers: "n_layer",
    num_attention_heads: "n_head",
    max_position_embeddings: "n_positions",
    rms_norm_eps: "layer_norm_epsilon",
  },
  only: {
    // Plain "gelu" is the erf form, which differs from these by up to 5e-4.
    activation_function: ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
    scale_attn_by_inverse_layer_idx: [false],
    add_cross_attention: [false],
  },
  read: (config, usual) => (config.flag("scale_attn_weights", true) ? usual : withLayers(usual, () => ({ scale: 1 }))),
  prefix: "transformer",
  modules: {
    wte: "token_embd",
    wpe: "position_embd",
    "h.#.ln_1": "blk.#.attn_norm",
    "h.#.attn.c_attn": "blk.#.attn_qkv",
    "h.#.attn.c_proj": "blk.#.attn_output",
    "h.#.ln_2": "blk.#.ffn_norm",
    "h.#.mlp.c_fc": "blk.#.ffn_up",
    "h.#.mlp.c_proj": "blk.#.ffn_down",
    ln_f: "output_norm",
    lm_head: "output",
  },
  transposed: /\.c_\w+\.weight$/,
  ignored: /\.attn\.(masked_)?bias$/,
  biased: () => ["attn_norm", "attn_qkv", "attn_output", "ffn_norm", "ffn_up", "ffn_down", "output_norm"],
};

function block(x: Value, layer: Weights, spec: LayerSpec): Value {
  const attended = add(x, attention(layerNorm(x, layer.biasedNorm("attn_norm")), layer, spec));
  return add(attended, geluFeedForward(layerNorm(attended, layer.biasedNorm("ffn_norm")), layer, "tanh"));
}

function body(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const x = add(embedTokens(graph, weights, config), embedPositions(graph, weights, config));
  return layerNorm(headRows(stack(x, weights, config, block), config), weights.biasedNorm("output_norm"));
}

export default {
  title: "GPT-2",
  transformers: { gpt2 },
  gguf: { epsilonKey: "attention.layer_norm_epsilon" },
  body,
  heads: LANGUAGE_HEADS,
} satisfies Family;
