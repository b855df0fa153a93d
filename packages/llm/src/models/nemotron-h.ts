// Nemotron-H and Nemotron 3: each layer is Mamba2, attention, a feed-forward network or a mixture of experts.
import {
  add,
  blend,
  channelsOf,
  expertDown,
  expertGateUp,
  gatedRmsNorm,
  headsState,
  linear,
  relu2,
  rmsNorm,
  type Scan,
  ssmUpdate,
  type Value,
} from "@plumbline/ir";
import { isObject } from "../base/checks.js";
import { inexpressible, type Settings } from "../formats/settings.js";
import type { Tensor } from "../formats/tensor.js";
import { attention } from "./parts/blocks.js";
import { type LayerSpec, MAX_HEAD_DIM, MAX_LAYERS, type Mixture, type ModelConfig } from "./parts/config.js";
import { decoder, LANGUAGE_HEADS } from "./parts/decoder.js";
import type { Family, GgufDialect, TransformersDialect } from "./parts/family.js";
import { inParts, unfused } from "./parts/fused.js";
import { route, routingOf } from "./parts/mixture.js";
import {
  asVector,
  convolution,
  ggufHeadKeys,
  kvHeadsByLayer,
  MAX_KEY_DIM,
  type RecurrentConfig,
  readGgufHeads,
  withRates,
} from "./parts/recurrent.js";
import type { Weights } from "./parts/weights.js";

interface Config extends RecurrentConfig {
  /** Absent if Mamba2's time step is free, as in every published model. */
  readonly stepLimits?: Scan["stepLimits"];
}

const MOE = "nemotron_h_moe";
/** Stands for no limit, since a graph and a GPU kernel hold only finite numbers. */
const LONGEST_STEP = 1e38;

/** The first of a setting's names that the config uses; the last is today's. */
function spelling(config: Settings, ...names: string[]): string {
  return names.find((name) => config.has(name)) ?? names[names.length - 1];
}

function stepLimitsOf(config: Settings): Config["stepLimits"] {
  const key = spelling(config, "mamba_dt_limit", "time_step_limit");
  const given = config.get(key) ?? [0, Number.POSITIVE_INFINITY];
  // transformers 5 writes an infinite number as {"__float__": "Infinity"}.
  const limits = Array.isArray(given) ? given.map((limit) => Number(isObject(limit) ? limit.__float__ : limit)) : [];
  const [least, most] = limits;
  if (limits.length !== 2 || !(least >= 0 && least < most)) throw config.invalid(key, "two rising numbers from 0");
  return least === 0 && most >= LONGEST_STEP ? undefined : [least, Math.min(most, LONGEST_STEP)];
}

function layerKinds(config: Settings): unknown[] {
  const key = spelling(config, "layers_block_type", "layer_types", "hybrid_override_pattern");
  const pattern = config.get(key);
  const kinds = typeof pattern === "string" || Array.isArray(pattern) ? [...pattern] : [];
  if (kinds.length >= 1 && kinds.length <= MAX_LAYERS) return kinds;
  throw config.invalid(key, `the kinds of 1 to ${MAX_LAYERS} layers`);
}

function read(config: Settings, usual: ModelConfig): Config {
  const recurrent = {
    heads: config.count("mamba_num_heads"),
    keyHeads: config.count(spelling(config, "mamba_n_groups", "n_groups")),
    keyDim: config.count("ssm_state_size", undefined, MAX_KEY_DIM),
    valueDim: config.count("mamba_head_dim", undefined, MAX_HEAD_DIM),
  };
  const dense = { ...usual, recurrent, stepLimits: stepLimitsOf(config) };
  if (!layerKinds(config).some((kind) => kind === "E" || kind === "moe")) return dense;
  config.allowOnly({ n_group: [1] });
  const renormalize = config.flag("norm_topk_prob", true);
  const rest = { scoring: "sigmoid", renormalize, scale: config.positive("routed_scaling_factor", 1) } as const;
  return { ...dense, architecture: MOE, routing: routingOf(config, "n_routed_experts", "num_experts_per_tok", rest) };
}

const MLP_MODULES = ["up", "down"].flatMap((way) => [`ffn_${way}`, `ffn_${way}_shexp`, `ffn_latent_${way}`]);

const dialect: TransformersDialect<Config> = {
  defaults: {
    hidden_size: 4096,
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
  restate: (config) => ({
    num_hidden_layers: layerKinds(config).length,
    rms_norm_eps: config.positive("layer_norm_epsilon"),
  }),
  only: { mlp_hidden_act: ["relu2"], mamba_hidden_act: ["silu", "swish"], sliding_window: [] },
  layerTypes: ["linear_attention", "full_attention", "mlp", "moe"],
  read,
  prefix: "backbone",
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
};

const gguf: GgufDialect<Config> = {
  restate(metadata) {
    const epsilon = metadata.optionalPositive("attention.layer_norm_epsilon");
    return epsilon ? { "attention.layer_norm_rms_epsilon": { f32: epsilon } } : {};
  },
  // Only an adapter can tell the order. `plumb quantize` keeps transformers' own, and writes no key for rope.
  hasPairs: (metadata) => metadata.keys().some((key) => key.endsWith(".rope.dimension_count")),
  rename: (name) => name.replace(".ffn_latent_in.", ".ffn_latent_down.").replace(".ffn_latent_out.", ".ffn_latent_up."),
  read(metadata, usual) {
    const dense = { ...usual, recurrent: readGgufHeads(metadata) };
    if (usual.architecture !== MOE) return dense;
    const scale = metadata.optionalPositive("expert_weights_scale") ?? 1;
    const rest = { scoring: "sigmoid", renormalize: metadata.flag("expert_weights_norm"), scale } as const;
    return { ...dense, routing: routingOf(metadata, "expert_count", "expert_used_count", rest) };
  },
  // llama.cpp tells a layer's kind by which of its sizes are 0.
  write(config, tensors) {
    if (config.stepLimits) throw inexpressible("The model has a time_step_limit");
    const down = (layer: number): Tensor | undefined =>
      tensors.get(`blk.${layer}.ffn_down.weight`) ?? tensors.get(`blk.${layer}.ffn_down_exps.weight`);
    return {
      ...ggufHeadKeys(config.recurrent, tensors),
      "attention.layer_norm_epsilon": { f32: config.epsilon },
      feed_forward_length: Int32Array.from(config.layers, (_, layer) => down(layer)?.columns ?? 0),
      moe_latent_size: [...tensors.values()].find(({ name }) => name.endsWith(".ffn_latent_up.weight"))?.columns,
      "attention.head_count_kv": kvHeadsByLayer(config, tensors),
    };
  },
  shape({ name, columns }, { recurrent: { keyHeads } }) {
    if (/\.ssm_[ad]$/.test(name)) return [columns, 1];
    return name.endsWith(".ssm_norm.weight") ? [keyHeads, columns / keyHeads] : undefined;
  },
};

/** Parts Mamba2's input projection into the gate's, the convolution's and the time step's. */
function unpack(tensor: Tensor, config: Config): Tensor[] {
  const { recurrent: shape } = config;
  if (!tensor.name.includes(".ssm_in.")) return unfused(asVector(tensor), config);
  return inParts(tensor, {
    ssm_in_z: shape.heads * shape.valueDim,
    ssm_in_xbc: channelsOf(shape),
    ssm_in_dt: shape.heads,
  });
}

function mamba(input: Value, layer: Weights, { recurrent: shape, stepLimits = [0, LONGEST_STEP] }: Config): Value {
  const convolve = convolution(input, layer, "ssm_conv1d", channelsOf(shape));
  const state = headsState(input.graph, shape).named("state");

  const x = rmsNorm(input, layer.norm("attn_norm"));
  const [z, xbc, dt] = ["z", "xbc", "dt"].map((part) =>
    linear(x, layer.projection(`ssm_in_${part}`), "mamba_in").named(part),
  );
  const scan = { rates: layer.get("ssm_a"), bias: layer.get("ssm_dt.bias"), skips: layer.get("ssm_d"), stepLimits };
  const y = ssmUpdate(convolve(xbc), dt, state, { ...shape, ...scan });
  const norm = { ...layer.norm("ssm_norm", y.width), size: y.width / shape.keyHeads, gateFirst: true };
  return linear(gatedRmsNorm(y, z, norm), layer.projection("ssm_out"), "mamba_out");
}

/** The routed experts may work in a narrower, latent space. The shared one never does. */
function mixture(x: Value, layer: Weights, routing: Mixture): Value {
  const routes = route(x, layer, routing);
  const isLatent = layer.has("ffn_latent_down");
  const input = isLatent ? linear(x, layer.projection("ffn_latent_down"), "moe_latent_in") : x;
  const hidden = relu2(expertGateUp(input, routes, layer.get("ffn_up_exps.weight")));
  const results = expertDown(hidden, routes, layer.get("ffn_down_exps.weight"));
  const up = linear(x, layer.projection("ffn_up_shexp"), "shared_up");
  const shared = linear(relu2(up), layer.projection("ffn_down_shexp"), "shared_down");
  if (!isLatent) return blend(results, routes, shared);
  return add(shared, linear(blend(results, routes), layer.projection("ffn_latent_up"), "moe_latent_out"));
}

function feedForward(x: Value, layer: Weights, { routing }: ModelConfig): Value {
  if (routing && layer.has("ffn_gate_inp")) return mixture(x, layer, routing);
  const up = linear(x, layer.projection("ffn_up"), "gate_up").named("up");
  return linear(relu2(up), layer.projection("ffn_down"), "down");
}

function block(x: Value, layer: Weights, spec: LayerSpec, config: Config): Value {
  if (layer.has("ssm_out")) return add(x, mamba(x, layer, config));
  const normed = rmsNorm(x, layer.norm("attn_norm"));
  return add(x, layer.has("attn_q") ? attention(normed, layer, spec) : feedForward(normed, layer, config));
}

export default {
  title: "Nemotron-H and Nemotron 3, dense or MoE",
  transformers: { nemotron_h: dialect },
  gguf,
  unpack,
  body: decoder(block),
  heads: LANGUAGE_HEADS,
} satisfies Family<Config>;
