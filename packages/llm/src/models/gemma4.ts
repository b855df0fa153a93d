// Gemma 4, dense or with experts, without its audio tower.
import {
  add,
  blend,
  concat,
  embed,
  finalNorm,
  geluMul,
  kvWrite,
  linear,
  outputRows,
  pagedAttention,
  qkNorm,
  rmsNorm,
  rope,
  router,
  scaleBy,
  softcap,
  split,
  topK,
  type Value,
} from "@plumbline/ir";
import { isQuantized } from "@plumbline/vocab/internal";
import type { Metadata } from "../formats/gguf/metadata.js";
import type { MetadataValues } from "../formats/gguf/writer.js";
import { inexpressible, type Settings } from "../formats/settings.js";
import { columnsOf, recomputed, type Tensor, type Tensors, tensorBytes } from "../formats/tensor.js";
import { embedTokens, gatedFeedForward, headRows, stack } from "./parts/blocks.js";
import { type LayerSpec, layerOf, MAX_HEAD_DIM, type ModelConfig, withLayers } from "./parts/config.js";
import {
  attentionBiases,
  DECODER,
  ggufSlidingLayers,
  LANGUAGE_HEADS,
  QK_NORM_MODULES,
  slidingLayers,
} from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { ropeOfType, withRopesByType } from "./parts/from-transformers.js";
import { unfused } from "./parts/fused.js";
import { gatedExperts, ggufSoftmaxRouting, routingOf } from "./parts/mixture.js";
import { type RopeSettings, ropeOf } from "./parts/rope.js";
import type { Weights } from "./parts/weights.js";
import { turnsTemplate } from "./templates/turns.js";

interface Gemma4Config extends ModelConfig {
  /** For each layer, the one whose KV cache it reads. The last layers of the small models have none of their own. */
  readonly cacheOwners: readonly number[];
  /** The size of the input that each layer has of its own for every token, if they have any. */
  readonly layerInput?: number;
  /** Whether the layers without a window take their values from `attn_k`. A GGUF just leaves `attn_v` out. */
  readonly keysAreValues?: boolean;
  readonly softcap?: number;
}

/** The last layer in each run of this many attends to the whole context, and the others to a window. */
const PERIOD = 6;
const LOCAL_BASE = 10_000;
/** The largest of the processor's budgets. */
const MOST_IMAGE_TOKENS = 1120;
const MOST_TABLE_BYTES = 3 * 2 ** 30;

function optionalCount(settings: Settings, key: string): number | undefined {
  return settings.get(key) ? settings.count(key) : undefined;
}

/** Each of the last layers reads the latest cache of its own kind. `key` says how many do. */
function cacheOwners(settings: Settings, key: string, layers: readonly LayerSpec[]): number[] {
  const owners = layers.slice(0, Math.max(0, layers.length - (optionalCount(settings, key) ?? 0)));
  return layers.map((spec, layer) => {
    if (layer < owners.length) return layer;
    const owner = owners.findLastIndex(({ window }) => window === spec.window);
    if (owner < 0) throw settings.invalid(key, "a number that leaves a layer of each type with a cache of its own");
    return owner;
  });
}

/** Where a layer differs from the usual fields. transformers has saved this by type of layer, and now does by layer. */
function ownFields(config: Settings, layer: number, slides: boolean): Partial<LayerSpec> {
  const dimension = (settings: Settings, key: string): number => settings.count(key, undefined, MAX_HEAD_DIM);
  if (!config.states("per_layer_config")) {
    if (slides) return {};
    const hasOwnHeads = config.flag("attention_k_eq_v") && config.has("num_global_key_value_heads");
    return {
      headDim: dimension(config, "global_head_dim"),
      ...(hasOwnHeads && { kvHeads: config.count("num_global_key_value_heads") }),
    };
  }
  const all = config.section("per_layer_config");
  const key = Object.keys(config.get("per_layer_config") ?? {}).find((each) => Number(each) === layer);
  if (key === undefined) return {};
  const own = all.section(key);
  const other = Object.keys(all.get(key) ?? {}).find(
    (field) => field !== "head_dim" && field !== "num_key_value_heads",
  );
  if (other) throw own.unsupported(other);
  return {
    ...(own.has("head_dim") && { headDim: dimension(own, "head_dim") }),
    ...(own.has("num_key_value_heads") && { kvHeads: own.count("num_key_value_heads") }),
  };
}

const USUAL_ROPES = {
  sliding_attention: { rope_type: "default", rope_theta: LOCAL_BASE },
  full_attention: { rope_type: "proportional", partial_rotary_factor: 0.25, rope_theta: 1e6 },
};

function read(config: Settings, usual: ModelConfig): Gemma4Config {
  const types = slidingLayers(config, usual, (layer) => (layer + 1) % PERIOD !== 0);
  const { layers } = withLayers(usual, (layer, spec) => {
    // transformers gives the last layer the whole context, whatever its type.
    const slides = types[layer] && layer < types.length - 1;
    const own = { ...spec, ...ownFields(config, layer, slides) };
    const rope = ropeOfType(config, slides ? "sliding_attention" : "full_attention", own.headDim, usual.maxContext);
    const window = slides ? config.count("sliding_window") : undefined;
    return { ...own, rope, window, scale: 1 };
  });
  return {
    ...usual,
    layers,
    routing: config.flag("enable_moe_block") ? routingOf(config, "num_experts", "top_k_experts") : undefined,
    cacheOwners: cacheOwners(config, "num_kv_shared_layers", layers),
    layerInput: optionalCount(config, "hidden_size_per_layer_input"),
    imageRows: config.get("use_bidirectional_attention") === "vision" ? MOST_IMAGE_TOKENS : undefined,
    keysAreValues: config.flag("attention_k_eq_v"),
    softcap: config.optionalPositive("final_logit_softcapping"),
  };
}

const dialect: TransformersDialect<Gemma4Config> = {
  defaults: {
    hidden_size: 2304,
    num_hidden_layers: 30,
    num_attention_heads: 8,
    num_key_value_heads: 4,
    head_dim: 256,
    global_head_dim: 512,
    hidden_size_per_layer_input: 256,
    max_position_embeddings: 131072,
    rms_norm_eps: 1e-6,
    sliding_window: 512,
    tie_word_embeddings: true,
  },
  restate: (config) => withRopesByType(config, USUAL_ROPES),
  read,
  only: { hidden_activation: ["gelu_pytorch_tanh"], use_bidirectional_attention: ["vision", false] },
  modules: {
    ...DECODER.modules,
    ...QK_NORM_MODULES,
    embed_tokens_per_layer: "per_layer_token_embd",
    per_layer_model_projection: "per_layer_model_proj",
    per_layer_projection_norm: "per_layer_proj_norm",
    "layers.#.post_attention_layernorm": "blk.#.post_attention_norm",
    "layers.#.pre_feedforward_layernorm": "blk.#.ffn_norm",
    "layers.#.post_feedforward_layernorm": "blk.#.post_ffw_norm",
    "layers.#.per_layer_input_gate": "blk.#.inp_gate",
    "layers.#.per_layer_projection": "blk.#.proj",
    "layers.#.post_per_layer_input_norm": "blk.#.post_norm",
    "layers.#.layer_scalar": "blk.#.layer_output_scale",
    "layers.#.pre_feedforward_layernorm_2": "blk.#.pre_ffw_norm_2",
    "layers.#.post_feedforward_layernorm_1": "blk.#.post_ffw_norm_1",
    "layers.#.post_feedforward_layernorm_2": "blk.#.post_ffw_norm_2",
    "layers.#.router.proj": "blk.#.ffn_gate_inp",
    "layers.#.experts.gate_up_proj": "blk.#.ffn_gate_up_exps",
    "layers.#.experts.down_proj": "blk.#.ffn_down_exps",
    "layers.#.experts.#.gate_proj": "blk.#.ffn_gate_exps.#",
    "layers.#.experts.#.up_proj": "blk.#.ffn_up_exps.#",
    "layers.#.experts.#.down_proj": "blk.#.ffn_down_exps.#",
  },
  parameters: {
    "layers.#.router.scale": "blk.#.ffn_gate_inp.scale",
    "layers.#.router.per_expert_scale": "blk.#.ffn_down_exps.scale",
  },
  ignored: /(^|\.)((vision|audio)_(tower|embedder)|embed_(vision|audio))\./,
  biased: attentionBiases,
};

/** The 12B model, which reads images and sound with no towers, differs only in its defaults. */
const unified: TransformersDialect<Gemma4Config> = {
  ...dialect,
  defaults: {
    ...dialect.defaults,
    hidden_size_per_layer_input: 0,
    use_bidirectional_attention: "vision",
    max_position_embeddings: 262144,
    sliding_window: 1024,
  },
};

/** Ollama's files name the wrong kind of tokenizer, and may have no template. */
function correctOllama(metadata: Metadata): Metadata {
  if (metadata.string("tokenizer.ggml.pre") !== "gemma4") return metadata;
  const isLarge = !metadata.number("gemma4.embedding_length_per_layer_input");
  return metadata.with({
    "tokenizer.ggml.model": "gemma4",
    "tokenizer.chat_template": metadata.string("tokenizer.chat_template") ?? turnsTemplate(isLarge),
  });
}

/** The usual keys describe the layers that have no window. */
function readGguf(metadata: Settings, usual: ModelConfig): Gemma4Config {
  const slides = ggufSlidingLayers(metadata, usual, PERIOD);
  const headDim = metadata.count("attention.key_length_swa", undefined, MAX_HEAD_DIM);
  metadata.allowOnly({ "attention.value_length_swa": [headDim], "attention.scale": [1] });
  const rotated = metadata.count("rope.dimension_count_swa", headDim, headDim);
  if (rotated % 2 !== 0) throw metadata.invalid("rope.dimension_count_swa", "an even number");
  const base = metadata.positive("rope.freq_base_swa", LOCAL_BASE);
  const sliding = { headDim, rope: { headDim, rotated, base, pairing: "half", magnitude: 1 } } as const;
  const { layers } = withLayers(usual, (layer) => ({ scale: 1, ...(slides[layer] ? sliding : { window: undefined }) }));
  return {
    ...usual,
    layers,
    routing: metadata.get("expert_count") ? ggufSoftmaxRouting(metadata) : undefined,
    cacheOwners: cacheOwners(metadata, "attention.shared_kv_layers", layers),
    layerInput: optionalCount(metadata, "embedding_length_per_layer_input"),
    // A GGUF does not say. Only the small models, whose layers have inputs of their own, read an image causally.
    imageRows: metadata.get("embedding_length_per_layer_input") ? undefined : MOST_IMAGE_TOKENS,
    softcap: metadata.optionalPositive("final_logit_softcapping"),
  };
}

function writeGguf({ layers, cacheOwners, layerInput, softcap }: Gemma4Config, tensors: Tensors): MetadataValues {
  const owners = new Set(cacheOwners).size;
  // llama.cpp shares the last two caches, and takes the first of them for the windowed one.
  const isUsual = layers.every(
    ({ window }, layer) => layer < owners || cacheOwners[layer] === owners - (window ? 2 : 1),
  );
  if (owners < 2 || !isUsual) throw inexpressible("This model has an unusual order of layers with a KV cache");
  if (tensors.has("blk.0.attn_q.bias")) throw inexpressible("This model's attention has biases");
  if (!layers.at(-1)?.rope?.divisors) throw inexpressible("This model's full attention has no proportional rope");
  const { headDim, rope, window = 1 } = layers.find((spec) => spec.window) ?? layers[0];
  return {
    feed_forward_length: Int32Array.from(
      layers,
      (_, layer) => tensors.get(`blk.${layer}.ffn_down.weight`)?.columns ?? 0,
    ),
    embedding_length_per_layer_input: layerInput ?? 0,
    final_logit_softcapping: { f32: softcap ?? 0 },
    "attention.head_count_kv": Int32Array.from(layers, ({ kvHeads }) => kvHeads),
    "attention.sliding_window": window,
    "attention.sliding_window_pattern": { flags: layers.map((spec) => spec.window !== undefined) },
    "attention.shared_kv_layers": layers.length - owners,
    "attention.key_length_swa": headDim,
    "attention.value_length_swa": headDim,
    "rope.dimension_count_swa": headDim,
    "rope.freq_base_swa": { f32: rope?.base ?? LOCAL_BASE },
  };
}

function times(tensor: Tensor, factor: number): Tensor {
  return recomputed(tensor, (values) => values.map((value) => value * factor));
}

function tablePart(part: number): string {
  return part === 0 ? "per_layer_token_embd" : `per_layer_token_embd.${part}`;
}

/** As floats, the layers' table outgrows a WebAssembly memory, so it is cut between layers. */
function tableParts(table: Tensor, size: number): Tensor[] {
  const parts = Math.ceil(tensorBytes(table) / MOST_TABLE_BYTES);
  if (parts === 1 || isQuantized(table.format)) return [table];
  const each = Math.ceil(table.columns / size / parts) * size;
  return Array.from({ length: Math.ceil(table.columns / each) }, (_, part) =>
    columnsOf(table, `${tablePart(part)}.weight`, part * each, Math.min(each, table.columns - part * each)),
  );
}

/** Constant factors are folded into the norms beside them. */
function unpack(stored: Tensor, config: Gemma4Config): Tensor[] {
  const layer = layerOf(stored);
  const sharesCache = (config.cacheOwners[layer] ?? layer) !== layer;
  return unfused(stored, config).flatMap((tensor) => {
    const { name } = tensor;
    // Checkpoints keep these, though nothing reads them.
    if (sharesCache && /\.attn_(k|v|k_norm)\./.test(name)) return [];
    if (name === "per_layer_token_embd.weight") return tableParts(tensor, config.layerInput ?? tensor.columns);
    if (name === "per_layer_proj_norm.weight") return times(tensor, Math.SQRT1_2);
    if (name.endsWith(".ffn_gate_inp.scale")) return times(tensor, config.hidden ** -0.5);
    if (!name.endsWith(".attn_k_norm.weight")) return tensor;
    // The values' norm has no weight.
    const ones = recomputed(tensor, (values) => values.map(() => 1));
    return [tensor, { ...ones, name: name.replace("k_norm", "v_norm") }];
  });
}

/** Every layer's own input, side by side: the token's row of a second table, and a projection of its embedding. */
function layerInputs(x: Value, weights: Weights, { layers, hidden, epsilon }: Gemma4Config, size: number): Value {
  const columns = layers.length * size;
  const rows = Math.max(...["token_embd", "per_layer_token_embd"].map((table) => weights.get(`${table}.weight`).rows));
  const projected = linear(x, weights.projection("per_layer_model_proj", columns), "gate_up");
  // The projection is meant to be divided by √hidden, which to a norm is a larger epsilon.
  const normed = qkNorm(projected, { ...weights.norm("per_layer_proj_norm", size), epsilon: epsilon * hidden });
  const parts: Value[] = [];
  while (weights.has(tablePart(parts.length))) {
    parts.push(
      embed(x.graph, weights.get(`${tablePart(parts.length)}.weight`, { rows }), "token", Math.sqrt(size / 2)),
    );
  }
  return add(
    normed,
    parts.reduce((left, right) => concat(left, right)),
  ).named("layer_inputs");
}

function headsOf(x: Value, layer: Weights, { headDim }: LayerSpec, part: "q" | "k" | "v"): Value {
  return qkNorm(x, layer.norm(`attn_${part}_norm`, headDim)).named(`${part}_norm`);
}

function turned(x: Value, spec: LayerSpec): Value {
  return rope(x, ropeOf(spec.rope as RopeSettings));
}

function writeCache(x: Value, layer: Weights, spec: LayerSpec, { keysAreValues }: Gemma4Config): Value {
  const project = (part: "k" | "v"): Value =>
    linear(x, layer.projection(`attn_${part}`, spec.kvHeads * spec.headDim), part);
  const hasValues = keysAreValues === undefined ? layer.has("attn_v") : !keysAreValues || spec.window !== undefined;
  const k = project("k");
  const v = hasValues ? project("v") : k;
  return kvWrite(
    turned(headsOf(k, layer, spec, "k"), spec).named("k_rope"),
    headsOf(v, layer, spec, "v"),
    spec.headDim,
  );
}

/** Only the layers with a window attend both ways within an image. */
function attention(x: Value, cache: Value, layer: Weights, spec: LayerSpec, { imageRows }: Gemma4Config): Value {
  const q = headsOf(linear(x, layer.projection("attn_q", spec.heads * spec.headDim), "q"), layer, spec, "q");
  const mask = spec.window ? { window: spec.window } : "causal";
  return linear(
    pagedAttention(turned(q, spec).named("q_rope"), cache, spec.scale, mask, spec.window ? { imageRows } : {}),
    layer.projection("attn_output"),
    "o",
  );
}

/** Experts work beside the dense network, and each side has norms of its own. */
function feedForward(x: Value, layer: Weights, { routing, epsilon }: Gemma4Config): Value {
  const dense = gatedFeedForward(rmsNorm(x, layer.norm("ffn_norm")), layer, geluMul);
  if (!routing || !layer.has("ffn_gate_inp")) return dense;
  const logits = router(
    rmsNorm(x, { weight: layer.get("ffn_gate_inp.scale"), epsilon }),
    layer.projection("ffn_gate_inp", routing.experts),
  );
  // In NVFP4, the experts' scales are part of their matrix.
  const routes = topK(logits, routing, undefined, layer.find("ffn_down_exps.scale")).named("routes");
  const mixed = blend(gatedExperts(rmsNorm(x, layer.norm("pre_ffw_norm_2")), routes, layer, geluMul), routes);
  return add(rmsNorm(dense, layer.norm("post_ffw_norm_1")), rmsNorm(mixed, layer.norm("post_ffw_norm_2")));
}

function withLayerInput(x: Value, input: Value, layer: Weights): Value {
  const gated = geluMul(linear(x, layer.projection("inp_gate"), "gate_up").named("input_gate"), input);
  return add(x, rmsNorm(linear(gated, layer.projection("proj"), "down"), layer.norm("post_norm")));
}

export default {
  title: "Gemma 4, dense or MoE, with images",
  rope: { pairing: "half" },
  transformers: { gemma4: dialect, gemma4_text: dialect, gemma4_unified: unified, gemma4_unified_text: unified },
  gguf: { correct: correctOllama, read: readGguf, write: writeGguf, holds: ["window"], tokenizer: "gemma4" },
  unpack,
  towers: async () => (await import("./towers/gemma.js")).GEMMA4_TOWERS,
  body(graph, weights, config) {
    const { layerInput: size = 0 } = config;
    const embedded = embedTokens(graph, weights, config, Math.sqrt(config.hidden));
    let inputs = size > 0 && layerInputs(embedded, weights, config, size);
    const caches: Value[] = [];
    const last = stack(embedded, weights, config, (given, layer, spec, _, index) => {
      // No later layer writes a cache, so from here on only the rows that the head reads matter.
      const narrows = config.cacheOwners[index] !== index && given.rows === "tokens" && config.head.task === "generate";
      const x = narrows ? outputRows(given) : given;
      if (narrows && inputs) inputs = outputRows(inputs).named("layer_inputs");
      const normed = rmsNorm(x, layer.norm("attn_norm"));
      caches[index] = caches[config.cacheOwners[index]] ?? writeCache(normed, layer, spec, config);
      const attended = add(
        x,
        rmsNorm(attention(normed, caches[index], layer, spec, config), layer.norm("post_attention_norm")),
      );
      const fed = add(attended, rmsNorm(feedForward(attended, layer, config), layer.norm("post_ffw_norm")));
      const out = inputs ? withLayerInput(fed, split(inputs, index * size, size), layer) : fed;
      return layer.has("layer_output_scale") ? scaleBy(out, layer.get("layer_output_scale.weight")) : out;
    });
    return finalNorm(headRows(last, config), weights.norm("output_norm"));
  },
  heads: {
    ...LANGUAGE_HEADS,
    generate(hidden, weights, config) {
      const logits = LANGUAGE_HEADS.generate?.(hidden, weights, config) as Value;
      return config.softcap ? softcap(logits, config.softcap) : logits;
    },
  },
} satisfies Family<Gemma4Config>;
