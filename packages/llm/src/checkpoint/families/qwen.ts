import type { ModelConfig } from "../checkpoint.js";
import { routingOf } from "../experts.js";
import type { Settings } from "../settings.js";
import type { FamilyFormat, TransformersDialect } from "./family.js";
import { ATTENTION_MODULES, llamaDialect, slidingLayers } from "./llama.js";

/** Qwen's configs state a window even when no layer uses it. */
function windowInUse(config: Settings): Partial<ModelConfig> {
  if (!config.flag("use_sliding_window") || !config.has("sliding_window")) return {};
  const layers = slidingLayers(config, (layer) => layer >= Number(config.get("max_window_layers") ?? 0));
  return layers.includes(true) ? { slidingWindow: { size: config.count("sliding_window"), layers } } : {};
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

/** A mixture's modules under `mlp`: one for each expert, or stacked, as transformers 5 holds them. */
export const MIXTURE_MODULES = {
  "layers.#.mlp.gate": "blk.#.ffn_gate_inp",
  "layers.#.mlp.experts.#.gate_proj": "blk.#.ffn_gate_exps.#",
  "layers.#.mlp.experts.#.up_proj": "blk.#.ffn_up_exps.#",
  "layers.#.mlp.experts.#.down_proj": "blk.#.ffn_down_exps.#",
  "layers.#.mlp.experts.gate_up_proj": "blk.#.ffn_gate_up_exps",
  "layers.#.mlp.experts.down_proj": "blk.#.ffn_down_exps",
};

const { qwen3: qwen3Dialect } = qwen3.modelTypes;

export const qwen3moe: FamilyFormat = {
  ...qwen3,
  name: "qwen3moe",
  ggufExtras(metadata) {
    metadata.allowOnly({ expert_gating_func: [0, 1], expert_group_count: [0, 1], expert_weights_scale: [0, 1] });
    const renormalize = metadata.flag("expert_weights_norm", true);
    return routingOf(metadata, "expert_count", "expert_used_count", { scoring: "softmax", renormalize, scale: 1 });
  },
  modelTypes: {
    qwen3_moe: {
      ...qwen3Dialect,
      defaults: {
        ...qwen2Dialect.defaults,
        hidden_size: 2048,
        num_hidden_layers: 24,
        num_key_value_heads: 4,
        max_window_layers: 0,
        num_experts: 128,
        num_experts_per_tok: 8,
      },
      modules: { ...qwen3Dialect.modules, ...MIXTURE_MODULES },
      extras(config) {
        const experts = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
        const renormalize = config.flag("norm_topk_prob");
        const routing = routingOf(config, experts, "num_experts_per_tok", {
          scoring: "softmax",
          renormalize,
          scale: 1,
        });
        return { ...windowInUse(config), ...routing };
      },
    },
  },
};
