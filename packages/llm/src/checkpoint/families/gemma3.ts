import type { Rope } from "@plumbline/ir";
import type { MetadataValues } from "../../formats/gguf/writer.js";
import { recomputed } from "../../formats/tensor.js";
import type { ModelConfig } from "../checkpoint.js";
import { ropeOf } from "../rope.js";
import { type Settings, unsupported } from "../settings.js";
import type { FamilyFormat, TransformersDialect } from "./family.js";
import { ATTENTION_MODULES, llamaDialect, slidingLayers } from "./llama.js";

/** The last layer in each run of this many attends to the whole context, and the others to a window. */
const PERIOD = 6;
const LOCAL_BASE = 10_000;
/** A GGUF does not store the scale of attention, and only the 27B model has one of its own. */
const LAYERS_OF_27B = 62;

function slides(layer: number, period = PERIOD): boolean {
  return (layer + 1) % period !== 0;
}

function localRope(headDim: number, base = LOCAL_BASE): Rope {
  return ropeOf({ headDim, rotated: headDim, base, pairing: "half", magnitude: 1 });
}

/** transformers 5 keeps a rope for each type of layer. */
function restate(config: Settings): Record<string, unknown> {
  const ropes = config.section("rope_parameters");
  const local = ropes.section("sliding_attention");
  local.allowOnly({ rope_type: ["default"] });
  return {
    rope_parameters: ropes.get("full_attention"),
    rope_local_base_freq: local.get("rope_theta") ?? config.get("rope_local_base_freq"),
  };
}

function extras(config: Settings): Partial<ModelConfig> {
  const headDim = config.count("head_dim");
  const scalar = config.positive("query_pre_attn_scalar");
  const period = config.count("sliding_window_pattern", PERIOD);
  return {
    ...(scalar !== headDim && { attentionScale: scalar ** -0.5 }),
    slidingWindow: {
      size: config.count("sliding_window"),
      layers: slidingLayers(config, (layer) => slides(layer, period)),
      rope: localRope(headDim, config.optionalPositive("rope_local_base_freq")),
    },
  };
}

function ggufExtras(metadata: Settings): Partial<ModelConfig> {
  const length = metadata.count("block_count");
  const scalar = metadata.count("embedding_length") / metadata.count("attention.head_count");
  const scale = length === LAYERS_OF_27B && { attentionScale: scalar ** -0.5 };
  if (!metadata.get("attention.sliding_window")) return { ...scale };
  const period = metadata.count("attention.sliding_window_pattern", PERIOD);
  const slidingWindow = {
    size: metadata.count("attention.sliding_window"),
    layers: Array.from({ length }, (_, layer) => slides(layer, period)),
    rope: localRope(metadata.count("attention.key_length"), metadata.optionalPositive("rope.freq_base_swa")),
  };
  return { ...scale, slidingWindow };
}

/** llama.cpp assumes the published models' layout. */
function ggufKeys({ slidingWindow, headDim, layers }: ModelConfig): MetadataValues {
  const isUsual =
    layers !== LAYERS_OF_27B &&
    slidingWindow?.layers?.every((has, layer) => has === slides(layer)) &&
    slidingWindow.rope?.frequencies.join() === localRope(headDim).frequencies.join();
  if (isUsual) return { "rope.freq_base_swa": { f32: LOCAL_BASE } };
  const problem = "The model's sliding layers are not those that llama.cpp assumes.";
  throw unsupported(problem, "run it from its safetensors, quantized as it loads.");
}

const dialect: TransformersDialect = {
  defaults: {
    hidden_size: 2304,
    num_hidden_layers: 26,
    num_attention_heads: 8,
    num_key_value_heads: 4,
    head_dim: 256,
    max_position_embeddings: 131072,
    rms_norm_eps: 1e-6,
    rope_theta: 1e6,
    query_pre_attn_scalar: 256,
    sliding_window: 4096,
    tie_word_embeddings: true,
  },
  restate,
  only: { hidden_activation: ["gelu_pytorch_tanh"] },
  modules: {
    ...llamaDialect.modules,
    "layers.#.self_attn.q_norm": "blk.#.attn_q_norm",
    "layers.#.self_attn.k_norm": "blk.#.attn_k_norm",
    "layers.#.post_attention_layernorm": "blk.#.post_attention_norm",
    "layers.#.pre_feedforward_layernorm": "blk.#.ffn_norm",
    "layers.#.post_feedforward_layernorm": "blk.#.post_ffw_norm",
  },
  // Its norms scale by 1 + w.
  convert: (stored) =>
    stored.name.endsWith("_norm.weight") ? recomputed(stored, (all) => all.map((w) => 1 + w)) : stored,
  ignored: /(^|\.)(vision_tower|multi_modal_projector)\./,
  biased: (config) => (config.flag("attention_bias") ? ATTENTION_MODULES : []),
  extras,
};

export const gemma3: FamilyFormat = {
  name: "gemma3",
  ggufPairing: "half",
  ggufEpsilon: "attention.layer_norm_rms_epsilon",
  ggufExtras,
  ggufKeys,
  modelTypes: { gemma3: dialect, gemma3_text: dialect },
};
