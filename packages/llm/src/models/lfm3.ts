// LFM3: LFM2's short convolutions, with gated attention that is full or slides, and a norm after each block.
import { add, linear, repeat, rmsNorm, sigmoidGateMul, type Value } from "@plumbline/ir";
import type { MetadataValues } from "../formats/gguf/writer.js";
import { inexpressible, type Settings } from "../formats/settings.js";
import type { Tensors } from "../formats/tensor.js";
import { attendHeads, gatedFeedForward, normHeads, projectHeads } from "./parts/blocks.js";
import { type LayerSpec, type ModelConfig, withLayers } from "./parts/config.js";
import {
  attentionBiases,
  decoder,
  expectNoBiases,
  ggufSlidingLayers,
  LANGUAGE_HEADS,
  QK_NORM_MODULES,
  slidingLayers,
} from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { ropeOfType, withRopesByType } from "./parts/from-transformers.js";
import {
  convolutionBiases,
  convolutionKeys,
  LIQUID_MODULES,
  shortConvolution,
  unpackLiquid,
} from "./parts/short-convolution.js";
import type { Weights } from "./parts/weights.js";

/** Each is unknown in a GGUF, whose tensors say. */
interface Config extends ModelConfig {
  readonly hasGates?: boolean;
  readonly hasPostNorms?: boolean;
}

const ROPES = {
  sliding_attention: { rope_type: "default", rope_theta: 1e4 },
  full_attention: { rope_type: "proportional", rope_theta: 1e6, partial_rotary_factor: 0.5 },
};

function read(config: Settings, usual: ModelConfig): Config {
  const slides = slidingLayers(config, usual, (layer) => layer > 0 && layer % 4 === 0);
  const layered = withLayers(usual, (layer, { headDim }) => {
    const rope = ropeOfType(config, slides[layer] ? "sliding_attention" : "full_attention", headDim, usual.maxContext);
    if (slides[layer]) return { rope, window: config.count("sliding_window") };
    // llama.cpp needs the divisors even where every pair turns.
    return { rope: { ...rope, divisors: rope.divisors ?? new Float32Array(rope.rotated / 2).fill(1) } };
  });
  const [hasGates, hasPostNorms] = ["use_attention_gate", "use_sandwich_norm"].map((key) => config.flag(key, true));
  return { ...layered, hasGates, hasPostNorms };
}

const lfm3: TransformersDialect<Config> = {
  defaults: {
    hidden_size: 2048,
    num_hidden_layers: 24,
    num_attention_heads: 16,
    num_key_value_heads: 4,
    head_dim: 128,
    max_position_embeddings: 128000,
    norm_eps: 1e-5,
    sliding_window: 256,
    tie_word_embeddings: true,
  },
  fields: { rms_norm_eps: "norm_eps" },
  restate: (config) => withRopesByType(config, ROPES),
  only: {},
  layerTypes: ["conv", "full_attention", "sliding_attention"],
  read,
  modules: {
    ...LIQUID_MODULES,
    ...QK_NORM_MODULES,
    "layers.#.self_attn.o_proj": "blk.#.attn_output",
    "layers.#.self_attn.gate_proj": "blk.#.attn_gate",
    "layers.#.self_attn.g_proj": "blk.#.attn_gate",
    "layers.#.post_operator_norm": "blk.#.post_attention_norm",
    "layers.#.post_ffn_norm": "blk.#.post_ffw_norm",
    embedding_norm: "output_norm",
  },
  ignored: /rotary_emb\.\w*inv_freq$/,
  biased: (config) => [...convolutionBiases(config), ...attentionBiases(config)],
};

function readGguf(metadata: Settings, usual: ModelConfig): Config {
  const slides = ggufSlidingLayers(metadata, usual, 1);
  // The converter writes these even if no layer has a window.
  metadata.passOver(["rope.freq_base_swa", "attention.sliding_window"]);
  return withLayers(usual, (layer, { headDim, rope }) => {
    if (!slides[layer]) return { window: undefined };
    const base = metadata.positive("rope.freq_base_swa");
    const own = { headDim, rotated: rope?.rotated ?? headDim, base, pairing: "half", magnitude: 1 } as const;
    return { window: metadata.count("attention.sliding_window"), rope: own };
  });
}

function write(config: Config, tensors: Tensors): MetadataValues {
  const attending = config.layers.filter((_, layer) => tensors.has(`blk.${layer}.attn_q.weight`));
  const sliding = attending.find(({ window }) => window);
  if (!sliding || attending.every(({ window }) => window))
    throw inexpressible("The model has only one kind of attention");
  if (!config.hasGates) throw inexpressible("The model's use_attention_gate is false");
  expectNoBiases(tensors);
  return {
    ...convolutionKeys(config, tensors),
    "attention.sliding_window_pattern": { flags: config.layers.map(({ window }) => window !== undefined) },
    "rope.freq_base_swa": sliding.rope && { f32: sliding.rope.base },
  };
}

/** Each head's result has one gate. */
function attention(input: Value, layer: Weights, spec: LayerSpec, { hasGates }: Config): Value {
  const x = rmsNorm(input, layer.norm("attn_norm"));
  let attended = attendHeads(normHeads(projectHeads(x, layer, spec), layer, spec), spec);
  if (hasGates ?? layer.has("attn_gate")) {
    const gates = linear(x, layer.projection("attn_gate", spec.heads), "q").named("attn_gate");
    attended = sigmoidGateMul(attended, repeat(gates, spec.headDim, 1));
  }
  return linear(attended, layer.projection("attn_output"), "o");
}

function block(x: Value, layer: Weights, spec: LayerSpec, config: Config): Value {
  const { hasPostNorms = layer.has("post_attention_norm") } = config;
  const after = (norm: string, result: Value): Value => (hasPostNorms ? rmsNorm(result, layer.norm(norm)) : result);
  const mixing = layer.has("attn_q") ? attention(x, layer, spec, config) : shortConvolution(x, layer);
  const mixed = add(x, after("post_attention_norm", mixing));
  return add(mixed, after("post_ffw_norm", gatedFeedForward(rmsNorm(mixed, layer.norm("ffn_norm")), layer)));
}

export default {
  title: "LFM3",
  rope: { pairing: "half" },
  transformers: { lfm3 },
  gguf: { read: readGguf, write, holds: ["window"] },
  unpack: unpackLiquid,
  body: decoder(block),
  heads: LANGUAGE_HEADS,
} satisfies Family<Config>;
