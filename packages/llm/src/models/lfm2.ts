// LFM2 and LFM2.5, dense or a mixture of experts, in which most layers have a short convolution in place of attention.
import { add, rmsNorm, type Value } from "@plumbline/ir";
import type { MetadataValues } from "../formats/gguf/writer.js";
import { inexpressible, type Settings } from "../formats/settings.js";
import type { Tensors } from "../formats/tensor.js";
import { normedAttention } from "./parts/blocks.js";
import type { LayerSpec, ModelConfig } from "./parts/config.js";
import { decoder, expectNoBiases, LANGUAGE_HEADS } from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { feedForward, GATING_FUNCTIONS, ggufScoring, leadingDenseLayers, routingOf } from "./parts/mixture.js";
import {
  convolutionBiases,
  convolutionKeys,
  LIQUID_MODULES,
  shortConvolution,
  unpackLiquid,
} from "./parts/short-convolution.js";
import type { Weights } from "./parts/weights.js";

const MOE = "lfm2moe";

const dense: TransformersDialect = {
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
    ...LIQUID_MODULES,
    "layers.#.self_attn.q_layernorm": "blk.#.attn_q_norm",
    "layers.#.self_attn.k_layernorm": "blk.#.attn_k_norm",
    "layers.#.self_attn.out_proj": "blk.#.attn_output",
    embedding_norm: "token_embd_norm",
  },
  ignored: /(rotary|pos)_emb\.(original_)?inv_freq$/,
  biased: convolutionBiases,
};

const mixture: TransformersDialect = {
  ...dense,
  defaults: { ...dense.defaults, hidden_size: 2048, num_experts: 32, num_experts_per_tok: 4 },
  read(config, usual) {
    const routing = routingOf(config, "num_experts", "num_experts_per_tok", {
      scoring: "sigmoid",
      renormalize: config.flag("norm_topk_prob", true),
      scale: config.positive("routed_scaling_factor", 1),
    });
    return { ...usual, architecture: MOE, routing };
  },
  modules: {
    ...dense.modules,
    "layers.#.feed_forward.gate": "blk.#.ffn_gate_inp",
    "layers.#.feed_forward.experts.#.w1": "blk.#.ffn_gate_exps.#",
    "layers.#.feed_forward.experts.#.w3": "blk.#.ffn_up_exps.#",
    "layers.#.feed_forward.experts.#.w2": "blk.#.ffn_down_exps.#",
    "layers.#.feed_forward.experts.gate_up_proj": "blk.#.ffn_gate_up_exps",
    "layers.#.feed_forward.experts.down_proj": "blk.#.ffn_down_exps",
  },
  parameters: { "layers.#.feed_forward.expert_bias": "blk.#.exp_probs_b.bias" },
  biased: (config) => [...convolutionBiases(config), ...(config.flag("use_expert_bias", true) ? ["exp_probs_b"] : [])],
};

function readGguf(metadata: Settings, usual: ModelConfig): ModelConfig {
  if (usual.architecture !== MOE) return usual;
  const routing = routingOf(metadata, "expert_count", "expert_used_count", {
    scoring: ggufScoring(metadata, "sigmoid"),
    renormalize: metadata.flag("expert_weights_norm", true),
    scale: metadata.optionalPositive("expert_weights_scale") ?? 1,
  });
  return { ...usual, routing };
}

function write(config: ModelConfig, tensors: Tensors): MetadataValues {
  const { routing, layers } = config;
  if (!routing) return convolutionKeys(config, tensors);
  if (!routing.renormalize) throw inexpressible("The model's norm_topk_prob is false");
  if (routing.scale !== 1) throw inexpressible("The model's routed_scaling_factor is not 1");
  if (!tensors.has(`blk.${layers.length - 1}.exp_probs_b.bias`)) throw inexpressible("The model has no expert_bias");
  expectNoBiases(tensors);
  return {
    ...convolutionKeys(config, tensors),
    leading_dense_block_count: leadingDenseLayers(config, tensors),
    expert_gating_func: GATING_FUNCTIONS[routing.scoring],
  };
}

function block(x: Value, layer: Weights, spec: LayerSpec, config: ModelConfig): Value {
  const mixing = layer.has("attn_q")
    ? normedAttention(rmsNorm(x, layer.norm("attn_norm")), layer, spec)
    : shortConvolution(x, layer);
  const mixed = add(x, mixing);
  return add(mixed, feedForward(rmsNorm(mixed, layer.norm("ffn_norm")), layer, config));
}

export default {
  title: "LFM2, dense or MoE",
  rope: { pairing: "half" },
  transformers: { lfm2: dense, lfm2_moe: mixture },
  gguf: { rename: (name) => name.replace(/^output_norm\./, "token_embd_norm."), read: readGguf, write },
  unpack: unpackLiquid,
  body: decoder(block, { norm: "token_embd_norm" }),
  heads: LANGUAGE_HEADS,
} satisfies Family;
