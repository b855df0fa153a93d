// Gemma 4's tower, and what the unified 12B model has in its place: one projection of large patches.
import { encodeValues } from "@plumbline/codecs";
import {
  add,
  clampTo,
  geluMul,
  kvWrite,
  layerNorm,
  linear,
  mergeRows,
  pagedAttention,
  qkNorm,
  rmsNorm,
  rope,
  type Value,
} from "@plumbline/ir";
import type { Role } from "@plumbline/vocab/internal";
import type { Settings } from "../../formats/settings.js";
import { filledVector, readValues, type Tensor, type Tensors, tensorBytes } from "../../formats/tensor.js";
import { corrupt } from "../../hub/files.js";
import { MAX_LAYERS } from "../parts/config.js";
import type { Tower, TowerConfig } from "../parts/tower.js";
import type { Weights } from "../parts/weights.js";
import { axialRope, flattened, layersOf, MOST_PATCH_PIXELS, PATCH_KERNEL, readProjector } from "./vit.js";

const ROPE_BASE = 100;
const MERGE = 3;
const USUAL_TOKENS = 280;
const LARGEST_F32 = 3.4028234663852886e38;
/** PyTorch's own, which the unified model's layer norms keep. */
const LAYER_NORM_EPSILON = 1e-5;

function partner(stored: Tensors, name: string, of: Tensor): Tensor {
  const tensor = stored.get(name);
  if (tensor?.columns === of.columns) return tensor;
  throw corrupt({ label: of.name }, `has no ${name} of its size.`);
}

/** A vector that follows from two stored ones. */
function combined(
  name: string,
  columns: number,
  parts: readonly Tensor[],
  compute: (...values: Float32Array[]) => Float32Array,
): Tensor {
  const read = async (): Promise<Uint8Array> =>
    encodeValues("f32", compute(...(await Promise.all(parts.map((part) => readValues(part, 0, 1))))));
  return { name, format: "f32", rows: 1, columns, read };
}

/** (x − bias)·scale of the pooled rows times √hidden, as a diagonal matrix and its bias. */
function standardizer(scale: Tensor, bias: Tensor): Tensor[] {
  const size = scale.columns;
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const [factors, rows] = [await readValues(scale, 0, 1), new Float32Array(rowCount * size)];
    for (let row = 0; row < rowCount; row++)
      rows[row * size + firstRow + row] = factors[firstRow + row] * Math.sqrt(size);
    return encodeValues("f32", rows);
  }
  return [
    { name: "v.std.weight", format: "f32", rows: size, columns: size, read },
    combined("v.std.bias", size, [scale, bias], (factors, shifts) => shifts.map((shift, i) => -shift * factors[i])),
  ];
}

/**
 * Each half of a head has a rope of its own. With the head's two middle quarters swapped, one rope does for both.
 * A matrix has heads of rows, and a norm's weight one head of columns.
 */
function withQuartersSwapped(stored: Tensor, headDim: number): Tensor {
  const quarter = (stored.rows > 1 ? tensorBytes({ ...stored, rows: headDim }) : tensorBytes(stored)) / 4;
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const first = firstRow - (firstRow % headDim);
    const end = Math.min(stored.rows, Math.ceil((firstRow + rowCount) / headDim) * headDim);
    const source = await stored.read(first, end - first);
    const bytes = source.slice();
    for (let head = 0; head < bytes.length; head += 4 * quarter) {
      bytes.set(source.subarray(head + 2 * quarter, head + 3 * quarter), head + quarter);
      bytes.set(source.subarray(head + quarter, head + 2 * quarter), head + 2 * quarter);
    }
    const offsetOf = (row: number): number => tensorBytes({ ...stored, rows: row - first });
    return bytes.slice(offsetOf(firstRow), offsetOf(firstRow + rowCount));
  }
  return { ...stored, read };
}

function unpack(tensor: Tensor, config: TowerConfig, stored: Tensors): Tensor | Tensor[] {
  const { name } = tensor;
  if (name === PATCH_KERNEL) return flattened(tensor, config);
  // Two norms have no weight.
  if (name === "mm.input_projection.weight") return [tensor, filledVector("mm.norm.weight", tensor.columns, 1)];
  const values = name.endsWith(".attn_k_norm.weight")
    ? [filledVector(name.replace("k_norm", "v_norm"), tensor.columns, 1)]
    : [];
  if (/\.attn_[qk](_norm)?\.weight$/.test(name)) {
    const headDim = stored.get(name.replace(/attn_.*/, "attn_q_norm.weight"))?.columns ?? 1;
    return [withQuartersSwapped(tensor, headDim), ...values];
  }
  if (name === "v.std_scale") return standardizer(tensor, partner(stored, "v.std_bias", tensor));
  if (name.endsWith("put_min")) {
    const parts = [tensor, partner(stored, name.replace(/min$/, "max"), tensor)];
    // A limit that was never set is infinite.
    const finite = (limit: number): number => Math.min(Math.max(limit, -LARGEST_F32), LARGEST_F32);
    return combined(name.replace(/min$/, "limits"), 2, parts, ([least], [most]) =>
      Float32Array.of(least, most).map(finite),
    );
  }
  const isTaken =
    stored.has(name.replace(/put_max$/, "put_min").replace("std_bias", "std_scale")) && /put_max$|std_bias$/.test(name);
  return isTaken ? [] : tensor;
}

/** The small models clip what goes into each projection, and what comes out. */
function clipped(x: Value, layer: Weights, module: string, role: Role): Value {
  const within = (value: Value, side: string): Value => {
    const limits = layer.find(`${module}.${side}_limits`);
    return limits ? clampTo(value, limits) : value;
  };
  return within(linear(within(x, "input"), layer.projection(module), role), "output");
}

function block(x: Value, layer: Weights, { ropeBase = ROPE_BASE }: TowerConfig): Value {
  const headDim = layer.get("attn_q_norm.weight").columns;
  const turning = axialRope(headDim, ropeBase, [1, 0]);
  const normed = rmsNorm(x, layer.norm("ln1"));
  const [q, k, v] = (["q", "k", "v"] as const).map((part) =>
    qkNorm(clipped(normed, layer, `attn_${part}`, part), layer.norm(`attn_${part}_norm`, headDim)),
  );
  const mixed = pagedAttention(rope(q, turning), kvWrite(rope(k, turning), v, headDim), 1, "bidirectional");
  const attended = add(x, rmsNorm(clipped(mixed, layer, "attn_out", "o"), layer.norm("attn_post_norm")));
  const input = rmsNorm(attended, layer.norm("ln2"));
  const gated = geluMul(clipped(input, layer, "ffn_gate", "gate_up"), clipped(input, layer, "ffn_up", "gate_up"));
  return add(attended, rmsNorm(clipped(gated, layer, "ffn_down", "down"), layer.norm("ffn_post_norm")));
}

function projected(x: Value, weights: Weights, epsilon: number): Value {
  return linear(rmsNorm(x, { ...weights.norm("mm.norm"), epsilon }), weights.projection("mm.input_projection"));
}

function padToken(whole: Settings): number {
  const text = whole.section("text_config");
  return text.get("pad_token_id") ? text.count("pad_token_id") : 0;
}

const tower: Tower = {
  processor: "gemma4",
  usualTokens: USUAL_TOKENS,
  transformers: {
    modelTypes: ["gemma4"],
    owns: /(^|\.)(vision_tower|embed_vision)\./,
    modules: {
      "patch_embedder.input_proj": "v.patch_embd",
      "layers.#.input_layernorm": "v.blk.#.ln1",
      "layers.#.self_attn.q_proj": "v.blk.#.attn_q",
      "layers.#.self_attn.k_proj": "v.blk.#.attn_k",
      "layers.#.self_attn.v_proj": "v.blk.#.attn_v",
      "layers.#.self_attn.o_proj": "v.blk.#.attn_out",
      "layers.#.self_attn.q_norm": "v.blk.#.attn_q_norm",
      "layers.#.self_attn.k_norm": "v.blk.#.attn_k_norm",
      "layers.#.post_attention_layernorm": "v.blk.#.attn_post_norm",
      "layers.#.pre_feedforward_layernorm": "v.blk.#.ln2",
      "layers.#.mlp.gate_proj": "v.blk.#.ffn_gate",
      "layers.#.mlp.up_proj": "v.blk.#.ffn_up",
      "layers.#.mlp.down_proj": "v.blk.#.ffn_down",
      "layers.#.post_feedforward_layernorm": "v.blk.#.ffn_post_norm",
      embedding_projection: "mm.input_projection",
    },
    parameters: {
      position_embedding_table: "v.position_embd.weight",
      std_bias: "v.std_bias",
      std_scale: "v.std_scale",
    },
    defaults: { num_hidden_layers: 16, hidden_size: 768, num_attention_heads: 12, patch_size: 16, rms_norm_eps: 1e-6 },
    read(vision, whole) {
      vision.allowOnly({ hidden_activation: ["gelu_pytorch_tanh"] });
      const ropes = vision.section("rope_parameters");
      ropes.allowOnly({ rope_type: ["axial", "default"] });
      return {
        layers: vision.count("num_hidden_layers", undefined, MAX_LAYERS),
        heads: vision.count("num_attention_heads"),
        hidden: vision.count("hidden_size"),
        epsilon: vision.positive("rms_norm_eps"),
        patch: vision.count("patch_size", undefined, MOST_PATCH_PIXELS),
        merge: vision.count("pooling_kernel_size", MERGE),
        ropeBase: ropes.positive("rope_theta", ROPE_BASE),
        token: padToken(whole),
      };
    },
  },
  gguf: {
    projectorType: "gemma4v",
    read: (keys) => ({ ...readProjector(keys, keys.count("vision.projector.scale_factor", MERGE)), token: 0 }),
  },
  unpack,
  isInterleaved: (_, container) => container === "safetensors",
  rescale: (level) => 2 * (level - 0.5),
  // The table has a row for each column of patches, and then one for each row.
  positions: (rows) => ({
    taps: ([row, column]) => [
      [column, 1],
      [rows / 2 + row, 1],
    ],
    mostSide: rows / 2,
  }),
  graph(patches, positions, weights, config) {
    const { hidden, merge, epsilon } = config;
    const embedded = add(linear(patches, weights.projection("v.patch_embd", hidden)), positions);
    const pooled = mergeRows(
      layersOf(embedded, weights, config, (x, layer) => block(x, layer, config)),
      "mean",
      merge ** 2,
    );
    if (weights.has("v.std")) return projected(linear(pooled, weights.projection("v.std")), weights, epsilon);
    // The rows are meant to be multiplied by √hidden, which to a norm is a smaller epsilon.
    return projected(pooled, weights, epsilon / hidden);
  },
};

const BARE = { layers: 0, heads: 0, merge: 1 };

const unified: Tower = {
  processor: "gemma4",
  usualTokens: USUAL_TOKENS,
  transformers: {
    modelTypes: ["gemma4_unified"],
    owns: /(^|\.)(vision_embedder|embed_vision)\./,
    modules: {
      patch_ln1: "v.patch_norm.1",
      patch_dense: "v.patch_embd",
      patch_ln2: "v.patch_norm.2",
      pos_norm: "v.patch_norm.3",
      embedding_projection: "mm.input_projection",
    },
    parameters: { pos_embedding: "v.position_embd.weight" },
    defaults: { mm_embed_dim: 3840, patch_size: 16, rms_norm_eps: 1e-6 },
    read: (vision, whole) => ({
      ...BARE,
      hidden: vision.count("mm_embed_dim"),
      epsilon: vision.positive("rms_norm_eps"),
      patch: vision.count("patch_size", undefined, MOST_PATCH_PIXELS) * vision.count("pooling_kernel_size", MERGE),
      token: padToken(whole),
    }),
  },
  gguf: {
    projectorType: "gemma4uv",
    read: (keys) => ({
      ...BARE,
      hidden: keys.count("vision.embedding_length"),
      epsilon: keys.positive("vision.attention.layer_norm_epsilon"),
      patch:
        keys.count("vision.patch_size", undefined, MOST_PATCH_PIXELS) *
        keys.count("vision.projector.scale_factor", MERGE),
      token: 0,
    }),
  },
  unpack,
  isInterleaved: tower.isInterleaved,
  positions(rows, config, container) {
    if (container === "gguf") return tower.positions(rows, config, container);
    // transformers has the two tables' rows by turns.
    return {
      taps: ([row, column]) => [
        [2 * column, 1],
        [2 * row + 1, 1],
      ],
      mostSide: rows / 2,
    };
  },
  graph(patches, positions, weights, { hidden, epsilon }) {
    const normed = (x: Value, index: number): Value =>
      layerNorm(x, { ...weights.biasedNorm(`v.patch_norm.${index}`), epsilon: LAYER_NORM_EPSILON });
    const embedded = normed(linear(normed(patches, 1), weights.projection("v.patch_embd", hidden)), 2);
    return projected(normed(add(embedded, positions), 3), weights, epsilon);
  },
};

export const GEMMA4_TOWERS = [tower, unified];
