import { channelsOf, type Scan } from "@plumbline/ir";
import type { MetadataValues } from "../../formats/gguf/writer.js";
import type { Tensor } from "../../formats/tensor.js";
import { isObject } from "../../hub/files.js";
import type { ModelConfig } from "../checkpoint.js";
import { routingOf } from "../experts.js";
import {
  asVector,
  ggufHeadKeys,
  inParts,
  kvHeadsByLayer,
  LONGEST_STEP,
  MAX_KEY_DIM,
  readGgufHeads,
  recurrentOf,
  withRates,
} from "../recurrent.js";
import { MAX_HEAD_DIM, MAX_LAYERS, type Settings, unsupported } from "../settings.js";
import type { FamilyFormat, TransformersDialect } from "./family.js";

/** Parts Mamba2's input projection into the gate's, the convolution's and the time step's. */
function unpack(tensor: Tensor, config: ModelConfig): Tensor[] {
  if (!tensor.name.includes(".ssm_in.")) return [asVector(tensor)];
  const shape = recurrentOf(config);
  return inParts(tensor, { z: shape.heads * shape.valueDim, xbc: channelsOf(shape), dt: shape.heads });
}

/** The first of a setting's names that the config uses; the last is today's. */
function spelling(config: Settings, ...names: string[]): string {
  return names.find((name) => config.has(name)) ?? names[names.length - 1];
}

/** Absent if the time step is free, as in every published model. */
function stepLimitsOf(config: Settings): Partial<Pick<Scan, "stepLimits">> {
  const key = spelling(config, "mamba_dt_limit", "time_step_limit");
  const given = config.get(key) ?? [0, Number.POSITIVE_INFINITY];
  // transformers 5 writes an infinite number as {"__float__": "Infinity"}.
  const limits = Array.isArray(given) ? given.map((limit) => Number(isObject(limit) ? limit.__float__ : limit)) : [];
  const [least, most] = limits;
  if (limits.length !== 2 || !(least >= 0 && least < most)) throw config.invalid(key, "two rising numbers from 0");
  return least === 0 && most >= LONGEST_STEP ? {} : { stepLimits: [least, Math.min(most, LONGEST_STEP)] };
}

/** transformers has one `model_type` for both families. */
function mixtureOf(config: Settings): Partial<ModelConfig> {
  config.allowOnly({ n_group: [1] });
  const renormalize = config.flag("norm_topk_prob", true);
  const rest = { scoring: "sigmoid", renormalize, scale: config.positive("routed_scaling_factor", 1) } as const;
  return { family: "nemotron_h_moe", ...routingOf(config, "n_routed_experts", "num_experts_per_tok", rest) };
}

function extras(config: Settings): Partial<ModelConfig> {
  const key = spelling(config, "layers_block_type", "layer_types", "hybrid_override_pattern");
  const pattern = config.get(key);
  const kinds = typeof pattern === "string" || Array.isArray(pattern) ? [...pattern] : [];
  const layers = kinds.length;
  if (layers < 1 || layers > MAX_LAYERS) throw config.invalid(key, `the kinds of 1 to ${MAX_LAYERS} layers`);
  const recurrent = {
    heads: config.count("mamba_num_heads"),
    keyHeads: config.count(spelling(config, "mamba_n_groups", "n_groups")),
    keyDim: config.count("ssm_state_size", undefined, MAX_KEY_DIM),
    valueDim: config.count("mamba_head_dim", undefined, MAX_HEAD_DIM),
    ...stepLimitsOf(config),
  };
  const mixes = kinds.includes("E") || kinds.includes("moe");
  return { layers, recurrent, epsilon: config.positive("layer_norm_epsilon"), ...(mixes && mixtureOf(config)) };
}

/** llama.cpp tells a layer's kind by which of its sizes are 0. */
function ggufKeys(config: ModelConfig, tensors: ReadonlyMap<string, Tensor>): MetadataValues {
  const shape = recurrentOf(config);
  if (shape.stepLimits) {
    const problem = "The model has a time_step_limit, which llama.cpp cannot be told.";
    throw unsupported(problem, "run it from its safetensors, quantized as it loads.");
  }
  const down = (layer: number): Tensor | undefined =>
    tensors.get(`blk.${layer}.ffn_down.weight`) ?? tensors.get(`blk.${layer}.ffn_down_exps.weight`);
  return {
    ...ggufHeadKeys(shape, tensors),
    feed_forward_length: Int32Array.from({ length: config.layers }, (_, layer) => down(layer)?.columns ?? 0),
    moe_latent_size: [...tensors.values()].find(({ name }) => name.endsWith(".ffn_latent_up.weight"))?.columns,
    "attention.head_count_kv": kvHeadsByLayer(config, tensors),
  };
}

function ggufShape({ name, columns }: Tensor, config: ModelConfig): number[] | undefined {
  const { keyHeads } = recurrentOf(config);
  if (/\.ssm_[ad]$/.test(name)) return [columns, 1];
  return name.endsWith(".ssm_norm.weight") ? [keyHeads, columns / keyHeads] : undefined;
}

const MLP_MODULES = ["up", "down"].flatMap((way) => [`ffn_${way}`, `ffn_${way}_shexp`, `ffn_latent_${way}`]);

const dialect: TransformersDialect = {
  defaults: {
    hidden_size: 4096,
    // Never used: the list of the layers' kinds says how many there are.
    num_hidden_layers: 4,
    num_attention_heads: 32,
    num_key_value_heads: 8,
    head_dim: 128,
    max_position_embeddings: 4096,
    layer_norm_epsilon: 1e-5,
    ssm_state_size: 128,
    mamba_num_heads: 128,
    mamba_head_dim: 64,
    n_groups: 8,
    use_conv_bias: true,
    n_routed_experts: 8,
    num_experts_per_tok: 2,
  },
  fields: { rms_norm_eps: "layer_norm_epsilon" },
  only: { mlp_hidden_act: ["relu2"], mamba_hidden_act: ["silu", "swish"], sliding_window: [] },
  layerTypes: ["linear_attention", "full_attention", "mlp", "moe"],
  modules: {
    embeddings: "token_embd",
    embedding: "token_embd",
    "layers.#.norm": "blk.#.attn_norm",
    "layers.#.mixer.in_proj": "blk.#.ssm_in",
    "layers.#.mixer.conv1d": "blk.#.ssm_conv1d",
    "layers.#.mixer.norm": "blk.#.ssm_norm",
    "layers.#.mixer.out_proj": "blk.#.ssm_out",
    "layers.#.mixer.q_proj": "blk.#.attn_q",
    "layers.#.mixer.k_proj": "blk.#.attn_k",
    "layers.#.mixer.v_proj": "blk.#.attn_v",
    "layers.#.mixer.o_proj": "blk.#.attn_output",
    "layers.#.mixer.up_proj": "blk.#.ffn_up",
    "layers.#.mixer.down_proj": "blk.#.ffn_down",
    "layers.#.mixer.gate": "blk.#.ffn_gate_inp",
    "layers.#.mixer.experts.#.up_proj": "blk.#.ffn_up_exps.#",
    "layers.#.mixer.experts.#.down_proj": "blk.#.ffn_down_exps.#",
    "layers.#.mixer.experts.up_proj": "blk.#.ffn_up_exps",
    "layers.#.mixer.experts.down_proj": "blk.#.ffn_down_exps",
    "layers.#.mixer.shared_experts.up_proj": "blk.#.ffn_up_shexp",
    "layers.#.mixer.shared_experts.down_proj": "blk.#.ffn_down_shexp",
    "layers.#.mixer.fc1_latent_proj": "blk.#.ffn_latent_down",
    "layers.#.mixer.fc2_latent_proj": "blk.#.ffn_latent_up",
    norm_f: "output_norm",
    lm_head: "output",
  },
  parameters: {
    "layers.#.mixer.A_log": "blk.#.ssm_a",
    "layers.#.mixer.D": "blk.#.ssm_d",
    "layers.#.mixer.dt_bias": "blk.#.ssm_dt.bias",
    "layers.#.mixer.gate.e_score_correction_bias": "blk.#.exp_probs_b.bias",
  },
  ignored: /^(model\.)?mtp\./,
  biased: (config) => [
    "ssm_dt",
    "exp_probs_b",
    ...(config.flag(spelling(config, "mamba_conv_bias", "use_conv_bias")) ? ["ssm_conv1d"] : []),
    ...(config.flag("use_bias") ? ["ssm_in", "ssm_out"] : []),
    ...(config.flag("mlp_bias") ? MLP_MODULES : []),
  ],
  convert: withRates,
  extras,
};

export const nemotronH: FamilyFormat = {
  name: "nemotron_h",
  ggufEpsilon: "attention.layer_norm_rms_epsilon",
  ggufExtras: readGgufHeads,
  ggufKeys,
  ggufShape,
  unpack,
  modelTypes: { nemotron_h: dialect },
};

export const nemotronHMoe: FamilyFormat = {
  ...nemotronH,
  name: "nemotron_h_moe",
  ggufExtras(metadata) {
    metadata.allowOnly({ expert_group_count: [0, 1] });
    const scale = metadata.optionalPositive("expert_weights_scale") ?? 1;
    const rest = { scoring: "sigmoid", renormalize: metadata.flag("expert_weights_norm"), scale } as const;
    return { ...readGgufHeads(metadata), ...routingOf(metadata, "expert_count", "expert_used_count", rest) };
  },
  modelTypes: {},
};
