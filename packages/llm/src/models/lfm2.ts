// LFM2 and LFM2.5, in which most layers have a short convolution in place of attention.
import { add, linear, mul, rmsNorm, type Value } from "@plumbline/ir";
import type { Tensor } from "../formats/tensor.js";
import { gatedFeedForward, normedAttention } from "./parts/blocks.js";
import type { LayerSpec, ModelConfig } from "./parts/config.js";
import { decoder, LANGUAGE_HEADS } from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { inParts, unfused } from "./parts/fused.js";
import { asVector, convolution, kvHeadsByLayer, tapsOf } from "./parts/recurrent.js";
import type { Weights } from "./parts/weights.js";

const lfm2: TransformersDialect = {
  defaults: {
    hidden_size: 2560,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    num_key_value_heads: 8,
    max_position_embeddings: 128000,
    norm_eps: 1e-5,
    rope_theta: 1000000,
    tie_word_embeddings: true,
  },
  fields: { rms_norm_eps: "norm_eps" },
  only: {},
  layerTypes: ["conv", "full_attention"],
  modules: {
    embed_tokens: "token_embd",
    "layers.#.operator_norm": "blk.#.attn_norm",
    "layers.#.conv.in_proj": "blk.#.shortconv.in_proj",
    "layers.#.conv.conv": "blk.#.shortconv.conv",
    "layers.#.conv.out_proj": "blk.#.shortconv.out_proj",
    "layers.#.self_attn.q_proj": "blk.#.attn_q",
    "layers.#.self_attn.k_proj": "blk.#.attn_k",
    "layers.#.self_attn.v_proj": "blk.#.attn_v",
    "layers.#.self_attn.q_layernorm": "blk.#.attn_q_norm",
    "layers.#.self_attn.k_layernorm": "blk.#.attn_k_norm",
    "layers.#.self_attn.out_proj": "blk.#.attn_output",
    "layers.#.ffn_norm": "blk.#.ffn_norm",
    "layers.#.feed_forward.w1": "blk.#.ffn_gate",
    "layers.#.feed_forward.w3": "blk.#.ffn_up",
    "layers.#.feed_forward.w2": "blk.#.ffn_down",
    embedding_norm: "token_embd_norm",
    lm_head: "output",
  },
  ignored: /(rotary|pos)_emb\.(original_)?inv_freq$/,
  biased: (config) => (config.flag("conv_bias") ? ["shortconv.in_proj", "shortconv.conv", "shortconv.out_proj"] : []),
};

function unpack(tensor: Tensor, config: ModelConfig): Tensor[] {
  const { hidden } = config;
  if (!tensor.name.includes(".in_proj.")) return unfused(asVector(tensor), config);
  return inParts(tensor, { in_proj_b: hidden, in_proj_c: hidden, in_proj_x: hidden });
}

/** A short convolution, gated before and after. */
function shortConvolution(input: Value, layer: Weights): Value {
  const convolve = convolution(input, layer, "shortconv.conv", input.width, false);
  const normed = rmsNorm(input, layer.norm("attn_norm"));
  const [b, c, x] = ["b", "c", "x"].map((part) =>
    linear(normed, layer.projection(`shortconv.in_proj_${part}`), "mamba_in").named(part),
  );
  return linear(mul(c, convolve(mul(b, x))), layer.projection("shortconv.out_proj"), "mamba_out");
}

function block(x: Value, layer: Weights, spec: LayerSpec): Value {
  const mixing = layer.has("attn_q")
    ? normedAttention(rmsNorm(x, layer.norm("attn_norm")), layer, spec)
    : shortConvolution(x, layer);
  const mixed = add(x, mixing);
  return add(mixed, gatedFeedForward(rmsNorm(mixed, layer.norm("ffn_norm")), layer));
}

export default {
  rope: { pairing: "half" },
  transformers: { lfm2 },
  gguf: {
    rename: (name) => name.replace(/^output_norm\./, "token_embd_norm."),
    write: (config, tensors) => ({
      "shortconv.l_cache": tapsOf(tensors),
      "attention.head_count_kv": kvHeadsByLayer(config, tensors),
    }),
  },
  unpack,
  body: decoder(block, { norm: "token_embd_norm" }),
  heads: LANGUAGE_HEADS,
} satisfies Family;
