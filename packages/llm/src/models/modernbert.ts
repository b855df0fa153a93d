// ModernBERT: rope, a gated feed-forward, and two layers that attend to a window after each that attends to all.
import { add, type GraphBuilder, gelu, geluMul, layerNorm, lmHead, pool, siluMul, type Value } from "@plumbline/ir";
import type { Settings } from "../formats/settings.js";
import type { Tensor } from "../formats/tensor.js";
import { embedTokens, gatedFeedForward, stack } from "./parts/blocks.js";
import { type LayerSpec, type ModelConfig, withLayers } from "./parts/config.js";
import { slidingLayers } from "./parts/decoder.js";
import { bidirectionalAttention, relevance } from "./parts/encoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { inParts, unfused } from "./parts/fused.js";
import type { Weights } from "./parts/weights.js";

const PERIOD = 3;
const LOCAL_BASE = 10_000;

const GATES = { gelu: (gate: Value, up: Value) => geluMul(gate, up, "erf"), silu: siluMul };
const POOLINGS = { cls: "first", mean: "mean" } as const;

interface Config extends ModelConfig {
  readonly activation: keyof typeof GATES;
  /** How a reranker pools. */
  readonly classifierPooling?: "first" | "mean";
}

function withWindows(
  usual: ModelConfig,
  slides: (layer: number) => boolean,
  window: number,
  base: number,
): ModelConfig {
  return withLayers(usual, (layer, { rope }) =>
    slides(layer) ? { window, rope: rope && { ...rope, base } } : { window: undefined },
  );
}

/** transformers 5 keeps a rope for each type of layer. */
function restate(config: Settings): Record<string, unknown> {
  const [full, local] = ["full", "sliding"].map((type) =>
    config.section("rope_parameters").section(`${type}_attention`),
  );
  for (const rope of [full, local]) rope.allowOnly({ rope_type: ["default"] });
  const base = full.get("rope_theta") ?? config.get("global_rope_theta");
  return {
    rope_parameters: { rope_theta: base },
    local_rope_theta: local.get("rope_theta") ?? config.get("local_rope_theta") ?? base,
  };
}

function read(config: Settings, usual: ModelConfig): Config {
  const slides = slidingLayers(config, usual, (layer) => layer % config.count("global_attn_every_n_layers") !== 0);
  const [window, base] = [config.count("local_attention"), config.positive("local_rope_theta")];
  const scores = usual.head.task === "score";
  if (scores) config.allowOnly({ classifier_activation: ["gelu"] });
  return {
    ...withWindows(usual, (layer) => slides[layer], window, base),
    activation: config.get("hidden_activation") as Config["activation"],
    classifierPooling: scores ? config.pick("classifier_pooling", POOLINGS, "cls") : undefined,
  };
}

const modernbert: TransformersDialect<Config> = {
  defaults: {
    hidden_size: 768,
    num_hidden_layers: 22,
    num_attention_heads: 12,
    max_position_embeddings: 8192,
    norm_eps: 1e-5,
    hidden_activation: "gelu",
    global_attn_every_n_layers: PERIOD,
    local_attention: 128,
    global_rope_theta: 160_000,
    local_rope_theta: LOCAL_BASE,
  },
  fields: { rms_norm_eps: "norm_eps" },
  restate,
  read,
  only: { hidden_activation: Object.keys(GATES), rope_scaling: [], is_causal: [false] },
  modules: {
    "embeddings.tok_embeddings": "token_embd",
    "embeddings.norm": "token_embd_norm",
    "layers.#.attn_norm": "blk.#.attn_norm",
    "layers.#.attn.Wqkv": "blk.#.attn_qkv",
    "layers.#.attn.Wo": "blk.#.attn_output",
    "layers.#.mlp_norm": "blk.#.ffn_norm",
    "layers.#.mlp.Wi": "blk.#.ffn_up",
    "layers.#.mlp.Wo": "blk.#.ffn_down",
    final_norm: "output_norm",
    "head.dense": "cls",
    "head.norm": "cls.norm",
    classifier: "cls.output",
  },
  ignored: /^decoder\./,
  scoringOnly: /^head\./,
  biased: (config) => [
    "cls.output",
    ...(config.flag("classifier_bias") ? ["cls"] : []),
    ...(config.flag("attention_bias") ? ["attn_qkv", "attn_output"] : []),
    ...(config.flag("mlp_bias") ? ["ffn_up", "ffn_down"] : []),
    ...(config.flag("norm_bias") ? ["token_embd_norm", "attn_norm", "ffn_norm", "output_norm", "cls.norm"] : []),
  ],
};

function readGguf(metadata: Settings, usual: ModelConfig): Config {
  const key = "attention.sliding_window_pattern";
  const pattern = metadata.get(key);
  const slides = (layer: number): boolean =>
    Array.isArray(pattern) ? Boolean(pattern[layer]) : layer % metadata.count(key, PERIOD) !== 0;
  const [window, base] = [
    metadata.count("attention.sliding_window"),
    metadata.positive("rope.freq_base_swa", LOCAL_BASE),
  ];
  const scores = usual.head.task === "score";
  metadata.allowOnly({ hidden_activation: Object.keys(GATES) });
  if (scores) metadata.allowOnly({ "classifier.activation": ["gelu"], "classifier.pooling_type": [1, 2] });
  return {
    ...withWindows(usual, slides, window, base),
    activation: (metadata.get("hidden_activation") ?? "gelu") as Config["activation"],
    // Files older than this key are pooled by the mean, as llama.cpp has it.
    classifierPooling: metadata.get("classifier.pooling_type") === 2 ? "first" : "mean",
  };
}

/** `ffn_up` holds the activated half, and then the other. */
function unpack(tensor: Tensor, config: ModelConfig): Tensor[] {
  if (!tensor.name.includes(".ffn_up.")) return unfused(tensor, config);
  const half = Math.ceil((tensor.rows > 1 ? tensor.rows : tensor.columns) / 2);
  return inParts(tensor, { ffn_gate: half, ffn_up: half });
}

function norm(x: Value, weights: Weights, module: string): Value {
  return layerNorm(x, { ...weights.norm(module), bias: weights.bias(module) });
}

function body(graph: GraphBuilder, weights: Weights, config: Config): Value {
  const tokens = norm(embedTokens(graph, weights, config), weights, "token_embd_norm");
  function block(x: Value, layer: Weights, spec: LayerSpec): Value {
    // The first layer's input has just been normalized.
    const attended = add(x, bidirectionalAttention(x === tokens ? x : norm(x, layer, "attn_norm"), layer, spec));
    return add(attended, gatedFeedForward(norm(attended, layer, "ffn_norm"), layer, GATES[config.activation]));
  }
  return norm(stack(tokens, weights, config, block), weights, "output_norm");
}

function score(hidden: Value, weights: Weights, { classifierPooling = "first" }: Config): Value {
  const dense = gelu(lmHead(pool(hidden, classifierPooling), weights.projection("cls")), "erf");
  return relevance(norm(dense, weights, "cls.norm"), weights);
}

export default {
  title: "ModernBERT",
  rope: { pairing: "half" },
  transformers: { modernbert },
  gguf: {
    epsilonKey: "attention.layer_norm_epsilon",
    // The converter writes a config's `norm_eps` under the key of an RMS norm.
    restate(metadata) {
      const epsilon = metadata.optionalPositive("attention.layer_norm_rms_epsilon");
      return epsilon ? { "attention.layer_norm_epsilon": { f32: epsilon } } : {};
    },
    read: readGguf,
  },
  unpack,
  body,
  heads: { embed: (hidden) => hidden, score },
} satisfies Family<Config>;
