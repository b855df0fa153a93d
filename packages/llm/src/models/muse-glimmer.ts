// Muse Glimmer, without its vision tower: gated attention that slides with rope, or is full without it.
import { add, finalNorm, type GraphBuilder, linear, rmsNorm, sigmoidGateMul, softcap, type Value } from "@plumbline/ir";
import type { MetadataValues } from "../formats/gguf/writer.js";
import { inexpressible, type Settings } from "../formats/settings.js";
import { filledVector, recomputed, type Tensor, type Tensors } from "../formats/tensor.js";
import {
  attendHeads,
  embedTokens,
  gatedFeedForward,
  headRows,
  normHeads,
  projectHeads,
  stack,
} from "./parts/blocks.js";
import { type LayerSpec, type ModelConfig, withLayers } from "./parts/config.js";
import {
  attentionBiases,
  DECODER,
  expectNoBiases,
  ggufSlidingLayers,
  LANGUAGE_HEADS,
  slidingLayers,
} from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { unfused } from "./parts/fused.js";
import type { Weights } from "./parts/weights.js";

interface Config extends ModelConfig {
  /** Multiplies the queries after their norm. A GGUF has it as that norm's weights. */
  readonly queryScale: number;
  readonly postEpsilon: number;
  readonly logitScale: number;
  readonly logitCap?: number;
}

/** One layer in each run of this many attends to the whole context. */
const PERIOD = 4;
/** A GGUF does not store it. */
const POST_EPSILON = 1e-8;

function read(config: Settings, usual: ModelConfig): Config {
  const { length } = usual.layers;
  const usuallySlides = (layer: number): boolean => (length - 1 - layer) % PERIOD !== 0;
  const slides = slidingLayers(config, usual, usuallySlides);
  const bases =
    config.get("layer_rope_theta") ?? usual.layers.map(({ rope }, i) => (usuallySlides(i) ? rope?.base : 0));
  if (!Array.isArray(bases) || bases.length !== length) throw config.invalid("layer_rope_theta", `a list of ${length}`);
  const layered = withLayers(usual, (layer, { rope }) => {
    // transformers takes the list only to say which layers have rope.
    if (bases[layer] && bases[layer] !== rope?.base) throw config.unsupported("layer_rope_theta");
    return {
      rope: bases[layer] ? rope : undefined,
      window: slides[layer] ? config.count("sliding_window") : undefined,
    };
  });
  return {
    ...layered,
    queryScale: config.positive("qk_scale_factor", 3.87),
    postEpsilon: config.positive("post_norm_eps", POST_EPSILON),
    logitScale: config.positive("output_multiplier", 26 ** -0.5),
    logitCap: config.positive("final_logit_softcapping", 20),
  };
}

/** A layer's norms scale by 1 + w. Those of its queries and keys have no weights, so they are given some. */
function convert(stored: Tensor, { layers: [{ headDim }], queryScale }: Config): Tensor | Tensor[] {
  const { name } = stored;
  if (/^blk\..*_norm\.weight$/.test(name)) return recomputed(stored, (all) => all.map((w) => 1 + w));
  if (!name.endsWith(".attn_q.weight")) return stored;
  const norm = (module: string, weight: number): Tensor =>
    filledVector(name.replace("attn_q", module), headDim, weight);
  return [stored, norm("attn_q_norm", queryScale), norm("attn_k_norm", 1)];
}

const dialect: TransformersDialect<Config> = {
  defaults: {
    hidden_size: 6656,
    num_hidden_layers: 52,
    num_attention_heads: 32,
    num_key_value_heads: 2,
    head_dim: 128,
    max_position_embeddings: 131072,
    rms_norm_eps: 1e-5,
    sliding_window: 2048,
  },
  only: { hidden_activation: ["silu", "swish"] },
  read,
  modules: {
    ...DECODER.modules,
    "layers.#.self_attn.gate_proj": "blk.#.attn_gate",
    "layers.#.post_attention_layernorm": "blk.#.post_attention_norm",
    "layers.#.pre_feedforward_layernorm": "blk.#.ffn_norm",
    "layers.#.post_feedforward_layernorm": "blk.#.post_ffw_norm",
  },
  convert,
  ignored: /(^|\.)vision_(tower|adapter|projection)\./,
  biased: attentionBiases,
};

function readGguf(metadata: Settings, usual: ModelConfig): Config {
  const slides = ggufSlidingLayers(metadata, usual, PERIOD);
  const base = metadata.optionalPositive("rope.freq_base_swa");
  const layered = withLayers(usual, (layer, { rope }) =>
    slides[layer]
      ? { rope: rope && { ...rope, base: base ?? rope.base }, window: metadata.count("attention.sliding_window") }
      : { rope: undefined, window: undefined },
  );
  return {
    ...layered,
    queryScale: 1,
    postEpsilon: POST_EPSILON,
    logitScale: metadata.positive("logit_scale"),
    logitCap: metadata.optionalPositive("final_logit_softcapping"),
  };
}

function write({ layers, maxContext, postEpsilon, logitScale, logitCap }: Config, tensors: Tensors): MetadataValues {
  if (postEpsilon !== POST_EPSILON) throw inexpressible(`The model's post_norm_eps is not ${POST_EPSILON}`);
  if (!tensors.has("output.weight")) throw inexpressible("The model's head is tied to its token table");
  expectNoBiases(tensors);
  return {
    "attention.sliding_window": layers.find(({ window }) => window)?.window ?? maxContext,
    "attention.sliding_window_pattern": { flags: layers.map(({ window }) => window !== undefined) },
    logit_scale: { f32: logitScale },
    final_logit_softcapping: { f32: logitCap ?? 0 },
  };
}

/** The token rows have a norm with no weights. The head is linear, so the last norm's can scale the logits. */
function unpack(tensor: Tensor, config: Config): Tensor[] {
  if (tensor.name === "token_embd.weight") return [tensor, filledVector("token_embd_norm.weight", config.hidden, 1)];
  if (tensor.name !== "output_norm.weight" || config.head.task !== "generate") return unfused(tensor, config);
  return [recomputed(tensor, (weights) => weights.map((weight) => weight * config.logitScale))];
}

function attention(x: Value, layer: Weights, spec: LayerSpec): Value {
  const attended = attendHeads(normHeads(projectHeads(x, layer, spec), layer, spec), spec);
  const gate = linear(x, layer.projection("attn_gate", attended.width), "q").named("attn_gate");
  return linear(sigmoidGateMul(attended, gate), layer.projection("attn_output"), "o");
}

function block(x: Value, layer: Weights, spec: LayerSpec, { postEpsilon: epsilon }: Config): Value {
  const mixed = attention(rmsNorm(x, layer.norm("attn_norm")), layer, spec);
  const attended = add(x, rmsNorm(mixed, { ...layer.norm("post_attention_norm"), epsilon }));
  const fed = gatedFeedForward(rmsNorm(attended, layer.norm("ffn_norm")), layer);
  return add(attended, rmsNorm(fed, { ...layer.norm("post_ffw_norm"), epsilon }));
}

function body(graph: GraphBuilder, weights: Weights, config: Config): Value {
  const tokens = rmsNorm(embedTokens(graph, weights, config), weights.norm("token_embd_norm"));
  return finalNorm(headRows(stack(tokens, weights, config, block), config), weights.norm("output_norm"));
}

function generate(hidden: Value, weights: Weights, config: Config): Value {
  const logits = LANGUAGE_HEADS.generate?.(hidden, weights, config) as Value;
  return config.logitCap ? softcap(logits, config.logitCap) : logits;
}

export default {
  title: "Muse Glimmer, text only",
  rope: { pairing: "adjacent" },
  transformers: { muse_glimmer: dialect, muse_glimmer_text: dialect },
  gguf: { read: readGguf, write, holds: ["window"] },
  unpack,
  body,
  heads: { ...LANGUAGE_HEADS, generate },
} satisfies Family<Config>;
