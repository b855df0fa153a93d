// MPNet, such as all-mpnet-base-v2: BERT with a learned bias for how far a key is from its query. It has no GGUF.
import { encodeValues } from "@plumbline/codecs";
import { add, type GraphBuilder, kvWrite, layerNorm, linear, pagedAttention, type Value } from "@plumbline/ir";
import { readValues, type Tensor } from "../formats/tensor.js";
import { corrupt } from "../hub/files.js";
import { embedPositions, embedTokens, geluFeedForward, projectHeads, stack } from "./parts/blocks.js";
import type { LayerSpec, ModelConfig } from "./parts/config.js";
import { ATTENTION_MODULES } from "./parts/decoder.js";
import { fromPosition, POST_NORMS, postNormBlock } from "./parts/encoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import type { Weights } from "./parts/weights.js";

const FIRST_POSITION = 2;
const BIAS = "attn_rel_b.weight";
const BUCKETS = 32;
/** Each distance below this has a bucket of its own. After it, a bucket is √2 times as far as the one before. */
const EXACT = 8;
/** From here on, all distances share their side's last bucket. */
const RADIUS = 128;

/** `offset` is the key's position less the query's. Later keys take the second half of the buckets. */
function bucketOf(offset: number): number {
  const distance = Math.abs(offset);
  const bucket = distance < EXACT ? distance : EXACT + Math.floor(2 * Math.log2(distance / EXACT));
  return Math.min(bucket, BUCKETS / 2 - 1) + (offset > 0 ? BUCKETS / 2 : 0);
}

/** The stored table has a row for each bucket. Attention takes a value for each distance, head by head. */
function byDistance(stored: Tensor, { layers: [{ heads }] }: ModelConfig): Tensor {
  if (stored.rows !== BUCKETS || stored.columns !== heads) {
    throw corrupt({ label: BIAS }, `is ${stored.rows}×${stored.columns}; the config needs ${BUCKETS}×${heads}.`);
  }
  const distances = 2 * RADIUS + 1;
  async function read(): Promise<Uint8Array> {
    const table = await readValues(stored, 0, BUCKETS);
    const biasAt = (i: number): number => table[bucketOf((i % distances) - RADIUS) * heads + Math.floor(i / distances)];
    return encodeValues(
      "f32",
      Float32Array.from({ length: heads * distances }, (_, i) => biasAt(i)),
    );
  }
  return { name: BIAS, format: "f32", rows: 1, columns: heads * distances, read };
}

const mpnet: TransformersDialect = {
  defaults: {
    hidden_size: 768,
    num_hidden_layers: 12,
    num_attention_heads: 12,
    max_position_embeddings: 512,
    layer_norm_eps: 1e-12,
  },
  fields: { rms_norm_eps: "layer_norm_eps" },
  read: (_, usual) => ({ ...usual, maxContext: usual.maxContext - FIRST_POSITION }),
  only: { hidden_act: ["gelu", "gelu_python"], relative_attention_num_buckets: [BUCKETS] },
  prefix: "mpnet",
  modules: {
    "embeddings.word_embeddings": "token_embd",
    "embeddings.position_embeddings": "position_embd",
    "embeddings.LayerNorm": "token_embd_norm",
    "encoder.relative_attention_bias": "attn_rel_b",
    "encoder.layer.#.attention.attn.q": "blk.#.attn_q",
    "encoder.layer.#.attention.attn.k": "blk.#.attn_k",
    "encoder.layer.#.attention.attn.v": "blk.#.attn_v",
    "encoder.layer.#.attention.attn.o": "blk.#.attn_output",
    "encoder.layer.#.attention.LayerNorm": "blk.#.attn_output_norm",
    "encoder.layer.#.intermediate.dense": "blk.#.ffn_up",
    "encoder.layer.#.output.dense": "blk.#.ffn_down",
    "encoder.layer.#.output.LayerNorm": "blk.#.layer_output_norm",
  },
  convert: (tensor, config) =>
    tensor.name === BIAS ? byDistance(tensor, config) : fromPosition(FIRST_POSITION, tensor),
  ignored: /(^|\.)(pooler|lm_head)\.|\.position_ids$/,
  biased: () => [...ATTENTION_MODULES, "ffn_up", "ffn_down", ...POST_NORMS],
};

/** Every layer has the same bias. */
function body(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const relativeBias = weights.get(BIAS);
  function block(x: Value, layer: Weights, spec: LayerSpec): Value {
    const { q, k, v } = projectHeads(x, layer, spec);
    const attended = pagedAttention(q, kvWrite(k, v, spec.headDim), spec.scale, "bidirectional", { relativeBias });
    const mixed = linear(attended, layer.projection("attn_output"), "o");
    return postNormBlock(x, mixed, layer, (normed) => geluFeedForward(normed, layer, "erf"));
  }
  const placed = add(embedTokens(graph, weights, config), embedPositions(graph, weights, config));
  return stack(layerNorm(placed, weights.biasedNorm("token_embd_norm")), weights, config, block);
}

export default {
  title: "MPNet",
  transformers: { mpnet },
  gguf: {},
  body,
  heads: { embed: (hidden) => hidden },
} satisfies Family;
