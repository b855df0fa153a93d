// GLM-4.7-Flash, a mixture of experts with DeepSeek's latent attention. All heads share one short key for each position,
// so the matrices that would widen it are applied to the queries and to the results instead.
import {
  add,
  blend,
  concat,
  embed,
  type GraphBuilder,
  latentAttention,
  linear,
  linearByHead,
  rmsNorm,
  rope,
  split,
  type Value,
} from "@plumbline/ir";
import type { MetadataValues } from "../formats/gguf/writer.js";
import { inexpressible, type Settings } from "../formats/settings.js";
import { outputsOf, type Tensor, type Tensors, transposed, vectorOf } from "../formats/tensor.js";
import { corrupt } from "../hub/files.js";
import { gatedFeedForward } from "./parts/blocks.js";
import { type LayerSpec, layerOf, MAX_HEAD_DIM, type ModelConfig, withLayers } from "./parts/config.js";
import { DECODER, decoder, expectNoBiases, LANGUAGE_HEADS } from "./parts/decoder.js";
import { stackedWhole } from "./parts/experts.js";
import type { Family, GgufDialect, TransformersDialect } from "./parts/family.js";
import { ropeSection } from "./parts/from-transformers.js";
import { inParts } from "./parts/fused.js";
import {
  GATING_FUNCTIONS,
  gatedExperts,
  ggufScoring,
  leadingDenseLayers,
  MIXTURE_MODULES,
  route,
  routingOf,
  sharedExpert,
} from "./parts/mixture.js";
import { type RopeSettings, ropeOf, yarnMagnitude } from "./parts/rope.js";
import type { Weights } from "./parts/weights.js";

interface Latent {
  /** The size of the latent. A cached key has the rotated values, and then the latent. */
  readonly rank: number;
  readonly rotated: number;
  /** The sizes of the part of a head's query that rope leaves alone, and of its result. */
  readonly keyDim: number;
  readonly valueDim: number;
}

interface Config extends ModelConfig {
  readonly latent: Latent;
  /** The layers after the last, which only guess at further tokens. */
  readonly drafts?: number;
  /** For a GGUF that does not say how experts are scored: by sigmoid if they have a bias, as only those do. */
  readonly scoresByBias?: boolean;
}

/** Fixed in transformers, whatever the other norms take. */
const LATENT_EPSILON = 1e-6;

/** Matmuls by head take whole tiles of rows, and a latent starts on a quad. */
function sizeOf(settings: Settings, key: string, multiple: number): number {
  const size = settings.count(key, undefined, MAX_HEAD_DIM);
  if (size % multiple !== 0) throw settings.unsupported(key, [`a multiple of ${multiple}`]);
  return size;
}

/** YaRN's `weightOfAll` scales whole scores, and not only their rotated part. */
function withLatent(usual: ModelConfig, latent: Latent, weightOfAll: number, change?: Partial<RopeSettings>): Config {
  const headDim = latent.rotated + latent.rank;
  const layered = withLayers(usual, (_, { rope }) => ({
    kvHeads: 1,
    headDim,
    rope: rope && { ...rope, headDim, ...change },
    scale: yarnMagnitude(rope?.scaling?.factor ?? 1, weightOfAll) ** 2 / Math.sqrt(latent.rotated + latent.keyDim),
  }));
  return { ...layered, latent };
}

function read(config: Settings, usual: ModelConfig): Config {
  const latent = {
    rank: sizeOf(config, "kv_lora_rank", 8),
    rotated: sizeOf(config, "qk_rope_head_dim", 4),
    keyDim: sizeOf(config, "qk_nope_head_dim", 1),
    valueDim: sizeOf(config, "v_head_dim", 8),
  };
  // With every group in use, grouping changes no choice.
  config.allowOnly({ n_group: [config.count("topk_group", 1)] });
  const experts = config.has("num_local_experts") ? "num_local_experts" : "n_routed_experts";
  const routing = routingOf(config, experts, "num_experts_per_tok", {
    scoring: "sigmoid",
    renormalize: config.flag("norm_topk_prob", true),
    scale: config.positive("routed_scaling_factor", 1.8),
  });
  const weightOfAll = ropeSection(config).optionalPositive("mscale_all_dim") ?? 0;
  const pairing = config.flag("rope_interleave", true) ? "adjacent" : "half";
  const drafts = config.optionalPositive("num_nextn_predict_layers");
  return { ...withLatent(usual, latent, weightOfAll, { pairing }), routing, drafts };
}

/** Parts `attn_kv_b`, which has each head's key rows and then its value rows. The key rows multiply queries, so they turn. */
function parted(tensor: Tensor, { layers: [{ heads }], latent: { keyDim, valueDim } }: Config): Tensor[] {
  const { activations: _, ...whole } = tensor;
  const size = keyDim + valueDim;
  if (whole.rows !== heads * size)
    throw corrupt({ label: whole.name }, `has ${whole.rows} rows; the config needs ${heads * size}.`);
  const byHead = (module: string, of: (first: number) => Tensor): Tensor =>
    stackedWhole(
      whole.name.replace("kv_b", module),
      Array.from({ length: heads }, (_, head) => of(head * size)),
    );
  // Turning a quantized matrix leaves plain floats.
  const { origin: __, ...keys } = byHead("k_b", (first) => transposed(outputsOf(whole, whole.name, first, keyDim)));
  return [keys, byHead("v_b", (first) => outputsOf(whole, whole.name, first + keyDim, valueDim))];
}

const dialect: TransformersDialect<Config> = {
  defaults: {
    hidden_size: 2048,
    num_hidden_layers: 47,
    num_attention_heads: 20,
    max_position_embeddings: 202752,
    rms_norm_eps: 1e-5,
    kv_lora_rank: 512,
    qk_rope_head_dim: 64,
    qk_nope_head_dim: 192,
    v_head_dim: 256,
    n_routed_experts: 64,
    num_experts_per_tok: 4,
    num_nextn_predict_layers: 1,
  },
  restate: (config) => ({ head_dim: config.count("qk_rope_head_dim") }),
  only: { ...DECODER.only, scoring_func: ["sigmoid"], topk_method: ["noaux_tc"] },
  read,
  modules: {
    ...DECODER.modules,
    ...MIXTURE_MODULES,
    "layers.#.self_attn.q_a_proj": "blk.#.attn_q_a",
    "layers.#.self_attn.q_a_layernorm": "blk.#.attn_q_a_norm",
    "layers.#.self_attn.q_b_proj": "blk.#.attn_q_b",
    "layers.#.self_attn.kv_a_proj_with_mqa": "blk.#.attn_kv_a_mqa",
    "layers.#.self_attn.kv_a_layernorm": "blk.#.attn_kv_a_norm",
    "layers.#.self_attn.kv_b_proj": "blk.#.attn_kv_b",
    "layers.#.mlp.shared_experts.gate_proj": "blk.#.ffn_gate_shexp",
    "layers.#.mlp.shared_experts.up_proj": "blk.#.ffn_up_shexp",
    "layers.#.mlp.shared_experts.down_proj": "blk.#.ffn_down_shexp",
  },
  parameters: { "layers.#.mlp.gate.e_score_correction_bias": "blk.#.exp_probs_b.bias" },
  ignored: /\.layers\.\d+\.(eh_proj|enorm|hnorm|shared_head|embed_tokens)\.|rotary_emb\.(original_)?inv_freq$/,
  biased: (config) => [
    "exp_probs_b",
    ...(config.flag("attention_bias") ? ["attn_q_a", "attn_kv_a_mqa", "attn_output"] : []),
  ],
  convert(stored, config) {
    const past = layerOf(stored) - config.layers.length;
    if (past >= 0 && past < (config.drafts ?? 0)) return [];
    return stored.name.endsWith(".attn_kv_b.weight") ? parted(stored, config) : stored;
  },
};

/** An older file keeps `attn_kv_b` whole, and has a head's sizes under the usual keys. */
function readGguf(metadata: Settings, usual: ModelConfig): Config {
  const suffix = metadata.has("attention.key_length_mla") ? "_mla" : "";
  const rotated = sizeOf(metadata, "rope.dimension_count", 4);
  const latent = {
    rank: sizeOf(metadata, "attention.kv_lora_rank", 8),
    rotated,
    keyDim: sizeOf(metadata, `attention.key_length${suffix}`, 1) - rotated,
    valueDim: sizeOf(metadata, `attention.value_length${suffix}`, 8),
  };
  metadata.passOver(["attention.q_lora_rank", "attention.value_length"]);
  metadata.allowOnly({ expert_group_count: [0, 1, metadata.get("expert_group_used_count")] });
  // The converter stores a tenth of the weight. Such a model weighs the rotated part alike, which leaves rope as it is.
  const weightOfAll = 10 * (metadata.optionalPositive("rope.scaling.yarn_log_multiplier") ?? 0);
  const magnitude = metadata.positive("rope.scaling.attn_factor", 1);
  const dense = withLatent(usual, latent, weightOfAll, { pairing: "adjacent", ...(weightOfAll > 0 && { magnitude }) });
  if (!metadata.get("expert_count")) return dense;
  const routing = routingOf(metadata, "expert_count", "expert_used_count", {
    scoring: ggufScoring(metadata, "softmax"),
    renormalize: metadata.flag("expert_weights_norm"),
    scale: metadata.optionalPositive("expert_weights_scale") ?? 1,
  });
  return { ...dense, routing, scoresByBias: !metadata.get("expert_gating_func") };
}

/** llama.cpp takes a model of this many layers to have no `attn_q_a`. */
const LITE_LAYERS = [26, 27];

function write(config: Config, tensors: Tensors): MetadataValues {
  const { layers, latent } = config;
  const last = (module: string): Tensor | undefined => tensors.get(`blk.${layers.length - 1}.${module}.weight`);
  if (layers[0].rope?.pairing === "half") throw inexpressible("The model's rope_interleave is false");
  if (last("attn_q_a") && LITE_LAYERS.includes(layers.length)) {
    throw inexpressible(`The model has a q_lora_rank and ${layers.length} layers`);
  }
  expectNoBiases(tensors);
  const expertSize = last("ffn_down_exps")?.columns ?? 1;
  return {
    "attention.q_lora_rank": last("attn_q_a")?.rows ?? 0,
    "attention.kv_lora_rank": latent.rank,
    "attention.value_length": latent.rank,
    "attention.key_length_mla": latent.keyDim + latent.rotated,
    "attention.value_length_mla": latent.valueDim,
    leading_dense_block_count: leadingDenseLayers(config, tensors),
    expert_gating_func: GATING_FUNCTIONS.sigmoid,
    expert_feed_forward_length: expertSize,
    expert_shared_count: (last("ffn_down_shexp")?.columns ?? 0) / expertSize,
  };
}

const gguf: GgufDialect<Config> = {
  read: readGguf,
  write,
  // llama.cpp scales this architecture's scores in a way of its own under any rope scaling.
  holds: [],
  shape: ({ name, rows, columns }, { layers: [{ heads }] }) =>
    /\.attn_[kv]_b\./.test(name) ? [heads, rows / heads, columns] : undefined,
};

function unpack(tensor: Tensor, config: Config): Tensor[] {
  const { name } = tensor;
  const { layers, latent } = config;
  if (name.includes(".attn_kv_a_mqa.")) return inParts(tensor, { attn_kv_a: latent.rank, attn_k_rope: latent.rotated });
  if (name.endsWith(".attn_kv_b.weight")) return parted(tensor, config);
  if (name !== "token_embd.weight") return [tensor];
  const { heads } = layers[0];
  const routes = new Float32Array(2 * heads).map((_, index) => (index < heads ? index : 1));
  return [tensor, vectorOf("attn_heads.weight", routes)];
}

function latentNorm(x: Value, layer: Weights, module: string): Value {
  return rmsNorm(x, { ...layer.norm(module), epsilon: LATENT_EPSILON });
}

function queries(x: Value, layer: Weights, width: number): Value {
  if (!layer.has("attn_q_a")) return linear(x, layer.projection("attn_q", width), "q");
  const narrow = linear(x, layer.projection("attn_q_a"), "q").named("q_latent");
  return linear(latentNorm(narrow, layer, "attn_q_a_norm"), layer.projection("attn_q_b", width), "q");
}

function attention(x: Value, byHead: Value, layer: Weights, spec: LayerSpec, latent: Latent): Value {
  const { rank, rotated, keyDim, valueDim } = latent;
  const { heads } = spec;
  const turning = ropeOf(spec.rope as RopeSettings);
  const q = queries(x, layer, heads * (keyDim + rotated));
  const plain = split(q, 0, keyDim, keyDim + rotated);
  const absorbed = linearByHead(plain, byHead, layer.get("attn_k_b.weight", { rows: heads * rank })).named("absorbed");
  const query = rope(concat(split(q, keyDim, rotated, keyDim + rotated), absorbed, heads), turning).named("q_rope");

  const compressed = latentNorm(linear(x, layer.projection("attn_kv_a"), "v"), layer, "attn_kv_a_norm");
  const key = rope(concat(linear(x, layer.projection("attn_k_rope"), "k"), compressed), turning).named("k_rope");
  const attended = latentAttention(query, key, rank, spec.scale as number);
  const values = linearByHead(attended, byHead, layer.get("attn_v_b.weight", { rows: heads * valueDim }));
  return linear(values.named("values"), layer.projection("attn_output"), "o");
}

function feedForward(x: Value, layer: Weights, { routing, scoresByBias }: Config): Value {
  if (!routing || !layer.has("ffn_gate_inp")) return gatedFeedForward(x, layer);
  const isSigmoid = scoresByBias && layer.bias("exp_probs_b");
  const routes = route(x, layer, isSigmoid ? { ...routing, scoring: "sigmoid" } : routing);
  return blend(gatedExperts(x, routes, layer), routes, sharedExpert(x, layer));
}

function body(graph: GraphBuilder, weights: Weights, config: Config, context: number): Value {
  const byHead = embed(graph, weights.get("attn_heads.weight"), "first").named("heads");
  const block = (x: Value, layer: Weights, spec: LayerSpec): Value => {
    const attended = add(x, attention(rmsNorm(x, layer.norm("attn_norm")), byHead, layer, spec, config.latent));
    return add(attended, feedForward(rmsNorm(attended, layer.norm("ffn_norm")), layer, config));
  };
  return decoder(block)(graph, weights, config, context);
}

export default {
  title: "GLM-4.7-Flash",
  // A GGUF has the rows in the order that transformers does, and each reader says how they pair.
  rope: { pairing: "half" },
  transformers: { glm4_moe_lite: dialect },
  gguf,
  unpack,
  body,
  heads: LANGUAGE_HEADS,
} satisfies Family<Config>;
