// What Liquid AI's families share: a short convolution in place of attention, in most layers.
import { linear, mul, rmsNorm, type Value } from "@plumbline/ir";
import type { MetadataValues } from "../../formats/gguf/writer.js";
import type { Settings } from "../../formats/settings.js";
import type { Tensor, Tensors } from "../../formats/tensor.js";
import type { ModelConfig } from "./config.js";
import { inParts, unfused } from "./fused.js";
import { asVector, convolution, kvHeadsByLayer, tapsOf } from "./recurrent.js";
import type { Weights } from "./weights.js";

export const LIQUID_MODULES = {
  embed_tokens: "token_embd",
  "layers.#.operator_norm": "blk.#.attn_norm",
  "layers.#.conv.in_proj": "blk.#.shortconv.in_proj",
  "layers.#.conv.conv": "blk.#.shortconv.conv",
  "layers.#.conv.out_proj": "blk.#.shortconv.out_proj",
  "layers.#.self_attn.q_proj": "blk.#.attn_q",
  "layers.#.self_attn.k_proj": "blk.#.attn_k",
  "layers.#.self_attn.v_proj": "blk.#.attn_v",
  "layers.#.ffn_norm": "blk.#.ffn_norm",
  "layers.#.feed_forward.w1": "blk.#.ffn_gate",
  "layers.#.feed_forward.w3": "blk.#.ffn_up",
  "layers.#.feed_forward.w2": "blk.#.ffn_down",
  lm_head: "output",
};

export function convolutionBiases(config: Settings): string[] {
  return config.flag("conv_bias") ? ["shortconv.in_proj", "shortconv.conv", "shortconv.out_proj"] : [];
}

export function convolutionKeys(config: ModelConfig, tensors: Tensors): MetadataValues {
  return { "shortconv.l_cache": tapsOf(tensors), "attention.head_count_kv": kvHeadsByLayer(config, tensors) };
}

export function unpackLiquid(tensor: Tensor, config: ModelConfig): Tensor[] {
  const { hidden } = config;
  if (!tensor.name.includes(".in_proj.")) return unfused(asVector(tensor), config);
  return inParts(tensor, { in_proj_b: hidden, in_proj_c: hidden, in_proj_x: hidden });
}

/** A short convolution, gated before and after. */
export function shortConvolution(input: Value, layer: Weights): Value {
  const convolve = convolution(input, layer, "shortconv.conv", input.width, false);
  const normed = rmsNorm(input, layer.norm("attn_norm"));
  const [b, c, x] = ["b", "c", "x"].map((part) =>
    linear(normed, layer.projection(`shortconv.in_proj_${part}`), "mamba_in").named(part),
  );
  return linear(mul(c, convolve(mul(b, x))), layer.projection("shortconv.out_proj"), "mamba_out");
}
