import type { ModelConfig } from "../checkpoint.js";
import type { Settings } from "../settings.js";
import type { FamilyFormat, TransformersDialect } from "./family.js";
import { ATTENTION_MODULES, llamaDialect, slidingWindow } from "./llama.js";

/** Qwen's configs state a window even when no layer uses it. */
function windowInUse(config: Settings): Partial<ModelConfig> {
  const types = config.get("layer_types");
  const slides = Array.isArray(types)
    ? types.includes("sliding_attention")
    : config.flag("use_sliding_window") &&
      !(Number(config.get("max_window_layers")) >= config.count("num_hidden_layers"));
  return slides ? slidingWindow(config) : {};
}

const qwen2Dialect: TransformersDialect = {
  ...llamaDialect,
  defaults: {
    ...llamaDialect.defaults,
    num_key_value_heads: 32,
    max_position_embeddings: 32768,
    sliding_window: 4096,
    max_window_layers: 28,
  },
  biased: () => ["attn_q", "attn_k", "attn_v"],
  extras: windowInUse,
};

export const qwen2: FamilyFormat = {
  name: "qwen2",
  ggufPairing: "half",
  ggufEpsilon: "attention.layer_norm_rms_epsilon",
  modelTypes: { qwen2: qwen2Dialect },
};

export const qwen3: FamilyFormat = {
  ...qwen2,
  name: "qwen3",
  modelTypes: {
    qwen3: {
      ...qwen2Dialect,
      defaults: { ...qwen2Dialect.defaults, head_dim: 128 },
      modules: {
        ...qwen2Dialect.modules,
        "layers.#.self_attn.q_norm": "blk.#.attn_q_norm",
        "layers.#.self_attn.k_norm": "blk.#.attn_k_norm",
      },
      biased: (config) => (config.flag("attention_bias") ? ATTENTION_MODULES : []),
    },
  },
};
