// What most decoder-only transformers share: transformers' names and fields, and the outline of the graph.
import { add, finalNorm, lmHead, rmsNorm, type Value } from "@plumbline/ir";
import { inexpressible, type Settings } from "../../formats/settings.js";
import type { Tensors } from "../../formats/tensor.js";
import { attention, type Block, embedTokens, gatedFeedForward, headRows, stack } from "./blocks.js";
import { type LayerSpec, type ModelConfig, withLayers } from "./config.js";
import type { Family, HeadGraphs, TransformersDialect } from "./family.js";
import type { Weights } from "./weights.js";

export const ATTENTION_MODULES = ["attn_q", "attn_k", "attn_v", "attn_output"];

export const QK_NORM_MODULES = {
  "layers.#.self_attn.q_norm": "blk.#.attn_q_norm",
  "layers.#.self_attn.k_norm": "blk.#.attn_k_norm",
};

export function attentionBiases(config: Settings): string[] {
  return config.flag("attention_bias") ? ATTENTION_MODULES : [];
}

/** For a family whose projections have no biases in llama.cpp, which refuses a file with a tensor too many. */
export function expectNoBiases(tensors: Tensors): void {
  const bias = [...tensors.keys()].find((name) => /\.(attn_\w+|shortconv\.\w+)\.bias$/.test(name));
  if (bias) throw inexpressible(`The model has ${bias}`);
}

export const DECODER = {
  defaults: {
    hidden_size: 4096,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    max_position_embeddings: 2048,
    rms_norm_eps: 1e-6,
  },
  only: { hidden_act: ["silu", "swish"] },
  modules: {
    embed_tokens: "token_embd",
    "layers.#.input_layernorm": "blk.#.attn_norm",
    "layers.#.self_attn.q_proj": "blk.#.attn_q",
    "layers.#.self_attn.k_proj": "blk.#.attn_k",
    "layers.#.self_attn.v_proj": "blk.#.attn_v",
    "layers.#.self_attn.o_proj": "blk.#.attn_output",
    "layers.#.post_attention_layernorm": "blk.#.ffn_norm",
    "layers.#.mlp.gate_proj": "blk.#.ffn_gate",
    "layers.#.mlp.up_proj": "blk.#.ffn_up",
    "layers.#.mlp.down_proj": "blk.#.ffn_down",
    norm: "output_norm",
    lm_head: "output",
  },
  ignored: /rotary_emb\.(original_)?inv_freq$/,
  biased: (config) => [
    ...attentionBiases(config),
    ...(config.flag("mlp_bias") ? ["ffn_gate", "ffn_up", "ffn_down"] : []),
  ],
} satisfies TransformersDialect;

/** Whether each layer has a sliding window: as `layer_types` says, or without it, `usually`. */
export function slidingLayers(
  config: Settings,
  { layers }: ModelConfig,
  usually: (layer: number) => boolean,
): boolean[] {
  const types = config.get("layer_types");
  if (!Array.isArray(types)) return layers.map((_, layer) => usually(layer));
  if (types.length !== layers.length) throw config.invalid("layer_types", `a list of ${layers.length}`);
  return types.map((type) => type === "sliding_attention");
}

/** Likewise in a GGUF, which lists them, or gives the length of the runs whose last layer has no window. */
export function ggufSlidingLayers(metadata: Settings, { layers }: ModelConfig, usualPeriod: number): boolean[] {
  const key = "attention.sliding_window_pattern";
  const pattern = metadata.get(key);
  return layers.map((_, layer) =>
    Array.isArray(pattern) ? Boolean(pattern[layer]) : (layer + 1) % metadata.count(key, usualPeriod) !== 0,
  );
}

/** Any `sliding_window` applies to every layer. */
export function withWindow(config: Settings, usual: ModelConfig): ModelConfig {
  return config.has("sliding_window") ? withLayers(usual, () => ({ window: config.count("sliding_window") })) : usual;
}

/** For configs that state a window even when no layer uses it. By default it starts at `max_window_layers`. */
export function withWindowInUse(
  config: Settings,
  usual: ModelConfig,
  usually = (layer: number): boolean =>
    config.get("max_window_layers") === 0 || layer >= config.count("max_window_layers"),
): ModelConfig {
  if (!config.flag("use_sliding_window") || !config.has("sliding_window")) return usual;
  const slides = slidingLayers(config, usual, usually);
  return withLayers(usual, (layer) => (slides[layer] ? { window: config.count("sliding_window") } : {}));
}

export function denseBlock(x: Value, layer: Weights, spec: LayerSpec): Value {
  const attended = add(x, attention(rmsNorm(x, layer.norm("attn_norm")), layer, spec));
  return add(attended, gatedFeedForward(rmsNorm(attended, layer.norm("ffn_norm")), layer));
}

/** The token table, times any `scale`; a block for each layer; and a last RMS norm. */
export function decoder<Config extends ModelConfig>(
  block: Block<Config>,
  { norm = "output_norm", scale }: { readonly norm?: string; scale?(config: Config): number } = {},
): Family<Config>["body"] {
  return (graph, weights, config) => {
    const x = stack(embedTokens(graph, weights, config, scale?.(config)), weights, config, block);
    return finalNorm(headRows(x, config), weights.norm(norm));
  };
}

/** A model with no output matrix is tied: it uses its token table. It embeds with what that head would read. */
export const LANGUAGE_HEADS: HeadGraphs = {
  generate(hidden, weights) {
    const { rows: vocabulary } = weights.get("token_embd.weight");
    return lmHead(hidden, weights.projection(weights.has("output") ? "output" : "token_embd", vocabulary));
  },
  embed: (hidden) => hidden,
};
