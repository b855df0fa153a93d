import type { ModelConfig } from "../checkpoint.js";
import { MAX_LAYERS, type Settings } from "../settings.js";
import type { FamilyFormat, TransformersDialect } from "./family.js";

export function slidingWindow(config: Settings): Partial<ModelConfig> {
  return config.has("sliding_window") ? { slidingWindow: { size: config.count("sliding_window") } } : {};
}

/** Whether each layer has a sliding window: as `layer_types` says, or without it, `usually`. */
export function slidingLayers(config: Settings, usually: (layer: number) => boolean): boolean[] {
  const length = config.count("num_hidden_layers", undefined, MAX_LAYERS);
  const types = config.get("layer_types");
  if (!Array.isArray(types)) return Array.from({ length }, (_, layer) => usually(layer));
  if (types.length !== length) throw config.invalid("layer_types", `a list of ${length}`);
  return types.map((type) => type === "sliding_attention");
}

export const ATTENTION_MODULES = ["attn_q", "attn_k", "attn_v", "attn_output"];

export const llamaDialect: TransformersDialect = {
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
    ...(config.flag("attention_bias") ? ATTENTION_MODULES : []),
    ...(config.flag("mlp_bias") ? ["ffn_gate", "ffn_up", "ffn_down"] : []),
  ],
};

export const llama: FamilyFormat = {
  name: "llama",
  ggufPairing: "adjacent",
  ggufEpsilon: "attention.layer_norm_rms_epsilon",
  modelTypes: {
    llama: llamaDialect,
    mistral: {
      ...llamaDialect,
      defaults: {
        ...llamaDialect.defaults,
        num_key_value_heads: 8,
        max_position_embeddings: 131072,
        sliding_window: 4096,
      },
      biased: () => [],
      extras: slidingWindow,
    },
  },
};
