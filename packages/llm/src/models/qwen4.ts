// Qwen4, without its vision tower: Qwen3.5's layers between hyper-connections, with sparse attention and n-gram embeddings.
import {
  type GraphBuilder,
  groupedRmsNorm,
  indexScores,
  indexSelect,
  kvWrite,
  linear,
  qkNorm,
  repeat,
  rope,
  silu,
  sparseAttention,
  streamAdd,
  streamMix,
  type Value,
} from "@plumbline/ir";
import type { MetadataValues } from "../formats/gguf/writer.js";
import { inexpressible, type Settings } from "../formats/settings.js";
import { filledVector, recomputed, type Tensor, type Tensors } from "../formats/tensor.js";
import { embedTokens, type Heads, headRows, stack } from "./parts/blocks.js";
import { type LayerSpec, layerOf, MAX_HEAD_DIM, type ModelConfig } from "./parts/config.js";
import { expectNoBiases, LANGUAGE_HEADS } from "./parts/decoder.js";
import {
  DELTA_NET,
  DELTA_NET_MIXTURE_MODULES,
  gatedAttention,
  gatedDeltaNet,
  readDeltaNet,
  ropeSectionKeys,
  unpackDeltaNet,
} from "./parts/delta-net.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { inParts } from "./parts/fused.js";
import { feedForward, ggufSoftmaxRouting, routingOf } from "./parts/mixture.js";
import {
  dilatedTaps,
  GGUF_TABLE,
  ggufNgrams,
  HASH_TENSORS,
  NGRAM_MODULES,
  type Ngrams,
  ngramKeys,
  storedNgrams,
  withJoinedTables,
  withNgrams,
} from "./parts/ngrams.js";
import { convolution, ggufHeadKeys, type RecurrentConfig, readGgufHeads } from "./parts/recurrent.js";
import { type RopeSettings, ropeOf } from "./parts/rope.js";
import type { Weights } from "./parts/weights.js";

/** It scores blocks of `block` positions, and attention reads as many of the best as have `budget` positions. */
interface Indexer {
  readonly heads: number;
  readonly headDim: number;
  readonly budget: number;
  readonly block: number;
}

interface Config extends RecurrentConfig {
  /** How many copies of the residual there are. */
  readonly streams: number;
  readonly deltaGate: "sigmoid" | "silu";
  readonly indexer: Indexer;
  readonly ngrams: readonly Ngrams[];
}

/** The convolution that pools a block's keys has a tap for each. */
const MAX_BLOCK = 32;

function indexerOf(settings: Settings, [heads, headDim, budget]: readonly string[], block: number): Indexer {
  if (settings.count(budget) % block !== 0)
    throw settings.invalid(budget, `a multiple of the ${block} positions in a block`);
  return {
    heads: settings.count(heads),
    headDim: settings.count(headDim, undefined, MAX_HEAD_DIM),
    budget: settings.count(budget),
    block,
  };
}

function read(config: Settings, usual: ModelConfig): Config {
  const block = config.count("indexer_compress_ratio", undefined, MAX_BLOCK);
  const gates = { sigmoid: "sigmoid", silu: "silu" } as const;
  return {
    ...readDeltaNet(config, usual),
    streams: config.count("hc_count", 4),
    deltaGate: config.has("output_gate_type") ? config.pick("output_gate_type", gates) : "silu",
    indexer: indexerOf(config, ["indexer_n_heads", "indexer_head_dim", "indexer_budget"], block),
    ngrams: [],
  };
}

function connectionModules(module: string, canonical: string): Record<string, string> {
  return {
    [`${module}.hc_norm`]: `${canonical}_norm`,
    [`${module}.input_mix_weight_down`]: `${canonical}_down`,
    [`${module}.input_mix_weight_up`]: `${canonical}_up`,
    [`${module}.block_inject_weight`]: `${canonical}_inject`,
  };
}

function convert(stored: Tensor, config: Config): Tensor | Tensor[] {
  const { heads, headDim } = config.indexer;
  if (stored.name.includes(".indexer.qk_proj.")) return inParts(stored, { q_proj: heads * headDim, k_proj: headDim });
  if (stored.name.includes(".ple_norm_")) return recomputed(stored, (values) => values.map((w) => 1 + w));
  return DELTA_NET.convert(stored, config);
}

const dense: TransformersDialect<Config> = {
  ...DELTA_NET,
  defaults: {
    ...DELTA_NET.defaults,
    hidden_size: 2048,
    num_hidden_layers: 40,
    num_key_value_heads: 2,
    partial_rotary_factor: 1,
    indexer_n_heads: 16,
    indexer_head_dim: 256,
    indexer_budget: 2048,
    indexer_compress_ratio: 4,
  },
  only: { ...DELTA_NET.only, indexer_kv_heads: [1] },
  layerTypes: [...DELTA_NET.layerTypes, "indexed_attention"],
  read,
  modules: {
    ...DELTA_NET.modules,
    ...connectionModules("layers.#.attn_hyper_connection", "blk.#.hc_attn"),
    ...connectionModules("layers.#.mlp_hyper_connection", "blk.#.hc_ffn"),
    ...connectionModules("hyper_connection_mixer", "output_hc"),
    "layers.#.self_attn.indexer.index_qk_proj": "blk.#.indexer.qk_proj",
    "layers.#.self_attn.indexer.q_layernorm": "blk.#.indexer.q_norm",
    "layers.#.self_attn.indexer.k_layernorm": "blk.#.indexer.k_norm",
  },
  convert,
};

const mixture: TransformersDialect<Config> = {
  ...dense,
  defaults: { ...dense.defaults, indexer_n_heads: 4, num_experts: 512, num_experts_per_tok: 10 },
  read(config, usual) {
    const renormalize = config.flag("norm_topk_prob", true);
    return {
      ...read(config, usual),
      routing: routingOf(config, "num_experts", "num_experts_per_tok", { renormalize }),
    };
  },
  modules: { ...dense.modules, ...DELTA_NET_MIXTURE_MODULES, ...NGRAM_MODULES },
  ignored: new RegExp(`${dense.ignored.source}|${HASH_TENSORS.source}`),
  finish: async ({ config, tensors }, settings, files) => ({
    config: { ...config, ngrams: await storedNgrams(settings, files) },
    tensors: withJoinedTables(tensors),
  }),
};

function readGguf(metadata: Settings, usual: ModelConfig): Config {
  // A layer's tensors say what kind it is.
  metadata.passOver(["attention.recurrent_layers"]);
  const blocks = new Set([metadata.get("attention.compress_ratios")].flat().filter(Boolean));
  const [block] = blocks as Set<number>;
  if (blocks.size !== 1 || !Number.isInteger(block) || block < 1 || block > MAX_BLOCK) {
    throw metadata.unsupported("attention.compress_ratios");
  }
  const keys = ["head_count", "key_length", "top_k"].map((key) => `attention.indexer.${key}`);
  return {
    ...usual,
    recurrent: readGgufHeads(metadata),
    routing: ggufSoftmaxRouting(metadata),
    streams: metadata.count("hyper_connection.count"),
    deltaGate: "sigmoid",
    indexer: indexerOf(metadata, keys, block),
    ngrams: ggufNgrams(metadata),
  };
}

function write(config: Config, tensors: Tensors): MetadataValues {
  const { layers, recurrent, routing, indexer, ngrams, hidden } = config;
  const [only] = ngrams;
  const [table, key, taps] = [
    GGUF_TABLE,
    `blk.${only?.layer}.ple_key.weight`,
    `blk.${only?.layer}.ple_conv1d.weight`,
  ].map((name) => tensors.get(name) as Tensor);
  const unusual = Object.entries({
    "has no experts": !routing,
    "has a norm_topk_prob of false": routing?.renormalize === false,
    "has an output_gate_type other than sigmoid": config.deltaGate !== "sigmoid",
    "has an indexer_compress_ratio of 1": indexer.block === 1,
    "has linear keys and values of different sizes": recurrent.keyDim !== recurrent.valueDim,
    "has several ple_layer_ids": ngrams.length > 1,
    "has a ple_embed_dim other than its hidden_size": only && key.columns !== hidden,
  }).find(([, holds]) => holds);
  if (unusual) throw inexpressible(`The model ${unusual[0]}`);
  expectNoBiases(tensors);
  const attends = layers.map((_, layer) => tensors.has(`blk.${layer}.attn_q.weight`));
  return {
    ...ggufHeadKeys(recurrent, tensors),
    ...ropeSectionKeys(config),
    "attention.recurrent_layers": { flags: attends.map((does) => !does) },
    "attention.compress_ratios": Int32Array.from(attends, (does) => (does ? indexer.block : 0)),
    "attention.indexer.head_count": indexer.heads,
    "attention.indexer.key_length": indexer.headDim,
    "attention.indexer.top_k": indexer.budget,
    "hyper_connection.count": config.streams,
    "hyper_connection.low_rank": tensors.get("output_hc_down.weight")?.rows,
    ...(only && ngramKeys(only, table, taps.columns)),
  };
}

/** The matrices that llama.cpp's converter joins, with the rows of each part. */
function partsOf({ name, rows }: Tensor, { streams, recurrent }: Config): Record<string, number> | undefined {
  const [, module] = /\.(\w+)\.weight$/.exec(name) ?? [];
  const values = recurrent.heads * recurrent.valueDim;
  if (module === "attn_qkv_gate") return { attn_qkv: rows - values, attn_gate: values };
  if (module === "ssm_beta_alpha") return { ssm_beta: recurrent.heads, ssm_alpha: recurrent.heads };
  const [, connection] = /^(\w+)_down_inject$/.exec(module ?? "") ?? [];
  return connection ? { [`${connection}_down`]: rows - streams, [`${connection}_inject`]: streams } : undefined;
}

function unpack(tensor: Tensor, config: Config, stored: Tensors): Tensor[] {
  const { name } = tensor;
  const { streams, indexer, ngrams } = config;
  const parts = partsOf(tensor, config);
  if (parts) return inParts(tensor, parts);
  // All that reads a connection's norm divides by the number of streams.
  if (/hc_(\w+_)?norm\.weight$/.test(name)) return [recomputed(tensor, (all) => all.map((w) => w / streams), 1)];
  if (name.endsWith(".indexer.k_norm.weight") && indexer.block > 1) {
    return [tensor, filledVector(name.replace("k_norm", "pool"), indexer.block * indexer.headDim, 1 / indexer.block)];
  }
  if (name === GGUF_TABLE && ngrams.length === 1)
    return [{ ...tensor, name: `blk.${ngrams[0].layer}.ple_ngrams.weight` }];
  const own = name.endsWith(".ple_conv1d.weight") && ngrams.find(({ layer }) => layer === layerOf(tensor));
  return own ? [dilatedTaps(tensor, own)] : unpackDeltaNet(tensor, config, stored);
}

/** A block's key is the mean of its positions', and is turned as its first position would be. */
function chooseBlocks(x: Value, layer: Weights, spec: LayerSpec, indexer: Indexer, context: number): Value {
  const { heads, headDim, budget, block } = indexer;
  const turning = { ...ropeOf(spec.rope as RopeSettings), headDim };
  const q = qkNorm(linear(x, layer.projection("q_proj", heads * headDim), "q"), layer.norm("q_norm", headDim));
  const own = linear(x, layer.projection("k_proj", headDim), "k");
  const pooled = block > 1 ? convolution(x, layer, "pool", headDim, false)(own) : own;
  const key = rope(qkNorm(pooled, layer.norm("k_norm", headDim)), { ...turning, offset: 1 - block });
  const blocks = Math.ceil(context / block);
  return indexSelect(indexScores(rope(q, turning), key, block, blocks), block, Math.min(budget / block, blocks));
}

function attention(x: Value, layer: Weights, spec: LayerSpec, { indexer }: Config, context: number): Value {
  const chosen = x.graph.scope("indexer", () => chooseBlocks(x, layer.within("indexer"), spec, indexer, context));
  const turning = ropeOf(spec.rope as RopeSettings);
  const attend = ({ q, k, v }: Heads): Value => {
    const cache = kvWrite(rope(k, turning).named("k_rope"), v, spec.headDim);
    return sparseAttention(rope(q, turning).named("q_rope"), cache, chosen, spec.scale);
  };
  return gatedAttention(x, layer, spec, attend);
}

/** What a block reads of the streams, and their norm. `module` begins the names of the connection's weights. */
function mixOf(streams: Value, weights: Weights, module: string, hidden: number): [mixed: Value, normed: Value] {
  const normed = groupedRmsNorm(streams, weights.norm(`${module}_norm`), hidden);
  const narrow = silu(linear(normed, weights.projection(`${module}_down`), "gate_up").named(`${module}_down`));
  const gates = linear(narrow, weights.projection(`${module}_up`), "down").named(`${module}_up`);
  return [streamMix(normed, gates, hidden), normed];
}

function connected(streams: Value, layer: Weights, module: string, hidden: number, run: (x: Value) => Value): Value {
  const [mixed, normed] = mixOf(streams, layer, module, hidden);
  const gates = linear(normed, layer.projection(`${module}_inject`), "ba").named(`${module}_inject`);
  return streamAdd(streams, run(mixed), gates);
}

function body(graph: GraphBuilder, weights: Weights, config: Config, context: number): Value {
  const { hidden, recurrent, deltaGate } = config;
  const block = (input: Value, layer: Weights, spec: LayerSpec, _: Config, index: number): Value => {
    const ngrams = config.ngrams.find(({ layer }) => layer === index);
    const streams = ngrams ? withNgrams(input, layer, ngrams, hidden) : input;
    const mixed = connected(streams, layer, "hc_attn", hidden, (x) =>
      layer.has("attn_q") ? attention(x, layer, spec, config, context) : gatedDeltaNet(x, layer, recurrent, deltaGate),
    );
    return connected(mixed, layer, "hc_ffn", hidden, (x) => feedForward(x, layer, config));
  };
  const streams = stack(repeat(embedTokens(graph, weights, config), config.streams), weights, config, block);
  return mixOf(headRows(streams, config), weights, "output_hc", hidden)[0];
}

export default {
  title: "Qwen4, dense or MoE, with images",
  rope: { pairing: "half", sections: true },
  transformers: {
    qwen4: dense,
    qwen4_text: dense,
    qwen4_moe: mixture,
    qwen4_moe_text: mixture,
    qwen4_exp: mixture,
    qwen4_exp_text: mixture,
  },
  gguf: { read: readGguf, write },
  unpack,
  body,
  heads: LANGUAGE_HEADS,
  towers: async () => (await import("./towers/qwen.js")).QWEN_TOWERS,
} satisfies Family<Config>;
