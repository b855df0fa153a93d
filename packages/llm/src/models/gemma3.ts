// Gemma 3, and EmbeddingGemma, which attends both ways.
import { add, geluMul, rmsNorm, type Value } from "@plumbline/ir";
import type { MetadataValues } from "../formats/gguf/writer.js";
import type { Settings } from "../formats/settings.js";
import { recomputed } from "../formats/tensor.js";
import { gatedFeedForward, normedAttention } from "./parts/blocks.js";
import { type LayerSpec, type ModelConfig, withLayers } from "./parts/config.js";
import {
  attentionBiases,
  DECODER,
  decoder,
  ggufSlidingLayers,
  LANGUAGE_HEADS,
  QK_NORM_MODULES,
  slidingLayers,
} from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import type { Weights } from "./parts/weights.js";

/** The last layer in each run of this many attends to the whole context, and the others to a window. */
const PERIOD = 6;
const LOCAL_BASE = 10_000;
const IMAGE_TOKENS = 256;
const EMBEDDER = "gemma-embedding";
/** A GGUF does not store the scale of attention, and only the 27B model has one of its own. */
const LAYERS_OF_27B = 62;
/** The layers of the published models whose rope is scaled. */
const SCALED_SIZES = [34, 48, LAYERS_OF_27B];

/** A sliding layer has a rope of its own, which is never scaled. */
function sliding({ headDim }: LayerSpec, window: number, base = LOCAL_BASE): Partial<LayerSpec> {
  return { window, rope: { headDim, rotated: headDim, base, pairing: "half", magnitude: 1 } };
}

function asEmbedder(config: ModelConfig): ModelConfig {
  return withLayers({ ...config, architecture: EMBEDDER }, () => ({ bidirectional: true }));
}

/** transformers 5 keeps a rope for each type of layer. */
function restate(config: Settings): Record<string, unknown> {
  const ropes = config.section("rope_parameters");
  const local = ropes.section("sliding_attention");
  local.allowOnly({ rope_type: ["default"] });
  return {
    rope_parameters: ropes.get("full_attention"),
    rope_local_base_freq: local.positive("rope_theta", config.positive("rope_local_base_freq", LOCAL_BASE)),
  };
}

function read(config: Settings, usual: ModelConfig): ModelConfig {
  const scale = config.positive("query_pre_attn_scalar") ** -0.5;
  const [window, base] = [config.count("sliding_window"), config.positive("rope_local_base_freq")];
  const slides = slidingLayers(
    config,
    usual,
    (layer) => (layer + 1) % config.count("sliding_window_pattern", PERIOD) !== 0,
  );
  const sized = withLayers(usual, (layer, spec) => ({ scale, ...(slides[layer] && sliding(spec, window, base)) }));
  if (config.flag("use_bidirectional_attention")) return asEmbedder(sized);
  return config.has("vision_config")
    ? { ...sized, imageRows: config.count("mm_tokens_per_image", IMAGE_TOKENS) }
    : sized;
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
  read,
  only: { hidden_activation: ["gelu_pytorch_tanh"] },
  modules: {
    ...DECODER.modules,
    ...QK_NORM_MODULES,
    "layers.#.post_attention_layernorm": "blk.#.post_attention_norm",
    "layers.#.pre_feedforward_layernorm": "blk.#.ffn_norm",
    "layers.#.post_feedforward_layernorm": "blk.#.post_ffw_norm",
  },
  // Its norms scale by 1 + w.
  convert: (stored) =>
    stored.name.endsWith("_norm.weight") ? recomputed(stored, (all) => all.map((w) => 1 + w)) : stored,
  ignored: /(^|\.)(vision_tower|multi_modal_projector)\./,
  biased: attentionBiases,
};

/** For Ollama's files, which have none. Gemma has no system turn, so that text leads the first one. */
const CHAT_TEMPLATE =
  "{{ bos_token }}{% set system = messages[0].content + '\\n\\n' if messages[0].role == 'system' else '' %}" +
  "{% for turn in (messages[1:] if system else messages) %}" +
  "{{ '<start_of_turn>' + ('model' if turn.role == 'assistant' else turn.role) + '\\n' + (system if loop.first else '') }}" +
  "{{ turn.content | trim }}{{ '<end_of_turn>\\n' }}{% endfor %}" +
  "{% if add_generation_prompt %}{{ '<start_of_turn>model\\n' }}{% endif %}";

/** Ollama has its own names for the ropes, and leaves out what all the published models share. */
function restateOllama(metadata: Settings): MetadataValues {
  const own = ["rope.global.freq_base", "rope.local.freq_base", "mm.tokens_per_image", "vision.block_count"];
  const usual = ["attention.layer_norm_rms_epsilon", "rope.freq_base"];
  if (!own.some((key) => metadata.has(key)) && usual.every((key) => metadata.has(key))) return {};
  const isScaled = metadata.count("context_length") >= 131072 || SCALED_SIZES.includes(metadata.count("block_count"));
  const hasFalseCap = metadata.has("rope.global.freq_base") && metadata.get("final_logit_softcapping") === 30;
  return {
    "attention.layer_norm_rms_epsilon": { f32: 1e-6 },
    "rope.freq_base": { f32: metadata.positive("rope.global.freq_base", 1e6) },
    "rope.freq_base_swa": { f32: metadata.positive("rope.local.freq_base", LOCAL_BASE) },
    "rope.global.freq_base": undefined,
    "rope.local.freq_base": undefined,
    ...(isScaled && { "rope.scaling.type": "linear", "rope.scaling.factor": { f32: 8 } }),
    // Its first converter wrote 30 for a model with no cap.
    ...(hasFalseCap && { final_logit_softcapping: undefined }),
    "tokenizer.chat_template": CHAT_TEMPLATE,
  };
}

function readGguf(metadata: Settings, usual: ModelConfig): ModelConfig {
  const slides = ggufSlidingLayers(metadata, usual, PERIOD);
  const base = metadata.optionalPositive("rope.freq_base_swa");
  const sized = withLayers(usual, (layer, spec) => ({
    ...(usual.layers.length === LAYERS_OF_27B && { scale: (usual.hidden / spec.heads) ** -0.5 }),
    ...(spec.window && slides[layer] ? sliding(spec, spec.window, base) : { window: undefined }),
  }));
  if (usual.architecture !== EMBEDDER) return { ...sized, imageRows: IMAGE_TOKENS };
  metadata.allowOnly({ "attention.causal": [false] });
  return asEmbedder(sized);
}

function block(x: Value, layer: Weights, spec: LayerSpec, { imageRows }: ModelConfig): Value {
  const mixed = normedAttention(rmsNorm(x, layer.norm("attn_norm")), layer, { ...spec, imageRows });
  const attended = add(x, rmsNorm(mixed, layer.norm("post_attention_norm")));
  const fed = gatedFeedForward(rmsNorm(attended, layer.norm("ffn_norm")), layer, geluMul);
  return add(attended, rmsNorm(fed, layer.norm("post_ffw_norm")));
}

export default {
  title: "Gemma 3, with images, and EmbeddingGemma",
  rope: { pairing: "half" },
  transformers: { gemma3: dialect, gemma3_text: dialect },
  gguf: {
    restate: restateOllama,
    read: readGguf,
    holds: ["window", "linear", "yarn"],
    write: ({ layers }) => ({
      "rope.freq_base_swa": { f32: layers.find(({ window }) => window)?.rope?.base ?? LOCAL_BASE },
    }),
  },
  body: decoder(block, { scale: ({ hidden }) => Math.sqrt(hidden) }),
  heads: LANGUAGE_HEADS,
  towers: async () => (await import("./towers/siglip.js")).GEMMA3_TOWERS,
} satisfies Family;
