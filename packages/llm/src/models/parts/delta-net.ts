// What Qwen3.5 and Qwen4 share: Gated DeltaNet layers, and gated attention in every few.
import {
  channelsOf,
  concat,
  gatedRmsNorm,
  gdnGates,
  gdnRecurrence,
  headsState,
  l2Norm,
  linear,
  qkNorm,
  type RecurrentHeads,
  sigmoidGateMul,
  split,
  type Value,
} from "@plumbline/ir";
import type { MetadataValues } from "../../formats/gguf/writer.js";
import type { Settings } from "../../formats/settings.js";
import { divisibleInto, recomputed, type Tensor, type Tensors, tensorBytes } from "../../formats/tensor.js";
import { attendHeads, type Heads, normHeads } from "./blocks.js";
import { type LayerSpec, layerOf, MAX_HEAD_DIM, type ModelConfig } from "./config.js";
import { attentionBiases, DECODER, QK_NORM_MODULES } from "./decoder.js";
import type { TransformersDialect } from "./family.js";
import { unfused } from "./fused.js";
import { MIXTURE_MODULES } from "./mixture.js";
import { asVector, convolution, MAX_KEY_DIM, type RecurrentConfig, withRates } from "./recurrent.js";
import type { Weights } from "./weights.js";

/** The head of transformers' that a GGUF has in this place: there heads that share a key are neighbours. */
function sourceHead(head: number, { heads, keyHeads }: RecurrentHeads): number {
  return (head % keyHeads) * (heads / keyHeads) + Math.floor(head / keyHeads);
}

/** Reorders the last rows of a matrix, which are `size` for each head. */
function withRowsTiled(stored: Tensor, size: number, shape: RecurrentHeads): Tensor {
  const first = stored.rows - size * shape.heads;
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(tensorBytes({ ...stored, rows: rowCount }));
    for (let row = firstRow, end = firstRow + rowCount; row < end; ) {
      const inHead = (row - first) % size;
      const count = Math.min(end - row, row < first ? first - row : size - inHead);
      const from = row < first ? row : first + size * sourceHead(Math.floor((row - first) / size), shape) + inHead;
      bytes.set(await stored.read(from, count), tensorBytes({ ...stored, rows: row - firstRow }));
      row += count;
    }
    return bytes;
  }
  return { ...stored, read };
}

function withColumnsTiled(tensor: Tensor, shape: RecurrentHeads): Tensor {
  const stored = divisibleInto(tensor, tensor.columns / shape.heads);
  const headBytes = tensorBytes({ ...stored, rows: 1 }) / shape.heads;
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const source = await stored.read(firstRow, rowCount);
    const bytes = new Uint8Array(source.length);
    for (let run = 0; run < rowCount * shape.heads; run++) {
      const head = run % shape.heads;
      const from = (run - head + sourceHead(head, shape)) * headBytes;
      bytes.set(source.subarray(from, from + headBytes), run * headBytes);
    }
    return bytes;
  }
  return { ...stored, read };
}

/** Norms scale by 1 + w, but for the gated one. Value heads are tiled, so that head h takes key h mod the keys. */
function convert(stored: Tensor, { recurrent: shape }: RecurrentConfig): Tensor {
  const { name } = stored;
  if (/((?<!ssm)_|\.[eh])norm\.weight$/.test(name)) return recomputed(stored, (values) => values.map((w) => 1 + w));
  const tensor = withRates(stored);
  if (shape.heads === shape.keyHeads) return tensor;
  if (/\.(attn_qkv|attn_gate|ssm_conv1d)\.weight$/.test(name)) return withRowsTiled(tensor, shape.valueDim, shape);
  if (/\.ssm_(alpha|beta)\.weight$/.test(name)) return withRowsTiled(tensor, 1, shape);
  return /\.ssm_(a|dt\.bias|out\.weight)$/.test(name) ? withColumnsTiled(tensor, shape) : tensor;
}

export function readDeltaNet(config: Settings, usual: ModelConfig): RecurrentConfig {
  const recurrent = {
    heads: config.count("linear_num_value_heads"),
    keyHeads: config.count("linear_num_key_heads"),
    keyDim: config.count("linear_key_head_dim", undefined, MAX_KEY_DIM),
    valueDim: config.count("linear_value_head_dim", undefined, MAX_HEAD_DIM),
  };
  return { ...usual, recurrent };
}

export const DELTA_NET = {
  defaults: {
    hidden_size: 4096,
    num_hidden_layers: 32,
    num_attention_heads: 16,
    num_key_value_heads: 4,
    head_dim: 256,
    max_position_embeddings: 32768,
    rms_norm_eps: 1e-6,
    partial_rotary_factor: 0.25,
    linear_key_head_dim: 128,
    linear_value_head_dim: 128,
    linear_num_key_heads: 16,
    linear_num_value_heads: 32,
  },
  only: { hidden_act: ["silu", "swish"], attn_output_gate: [true] },
  layerTypes: ["linear_attention", "full_attention"],
  read: readDeltaNet,
  modules: {
    ...DECODER.modules,
    ...QK_NORM_MODULES,
    "layers.#.post_attention_layernorm": "blk.#.post_attention_norm",
    "layers.#.linear_attn.in_proj_qkv": "blk.#.attn_qkv",
    "layers.#.linear_attn.in_proj_z": "blk.#.attn_gate",
    "layers.#.linear_attn.in_proj_b": "blk.#.ssm_beta",
    "layers.#.linear_attn.in_proj_a": "blk.#.ssm_alpha",
    "layers.#.linear_attn.conv1d": "blk.#.ssm_conv1d",
    "layers.#.linear_attn.norm": "blk.#.ssm_norm",
    "layers.#.linear_attn.out_proj": "blk.#.ssm_out",
  },
  parameters: { "layers.#.linear_attn.A_log": "blk.#.ssm_a", "layers.#.linear_attn.dt_bias": "blk.#.ssm_dt.bias" },
  ignored: /^(model\.)?(visual|mtp)\.|rotary_emb\.(original_)?inv_freq$/,
  biased: (config) => ["ssm_dt", ...attentionBiases(config)],
  convert,
} satisfies TransformersDialect<RecurrentConfig>;

export const DELTA_NET_MIXTURE_MODULES = {
  ...MIXTURE_MODULES,
  "layers.#.mlp.shared_expert.gate_proj": "blk.#.ffn_gate_shexp",
  "layers.#.mlp.shared_expert.up_proj": "blk.#.ffn_up_shexp",
  "layers.#.mlp.shared_expert.down_proj": "blk.#.ffn_down_shexp",
  "layers.#.mlp.shared_expert_gate": "blk.#.ffn_gate_inp_shexp",
};

export function ropeSectionKeys({ layers }: ModelConfig): MetadataValues {
  return { "rope.dimension_sections": Int32Array.of(...(layers[0].rope?.sections ?? []), 0) };
}

/** A recurrent layer's `attn_qkv` is read whole. */
export function unpackDeltaNet(tensor: Tensor, config: ModelConfig, stored: Tensors): Tensor[] {
  return stored.has(`blk.${layerOf(tensor)}.ssm_out.weight`) ? [asVector(tensor)] : unfused(tensor, config, 2);
}

/** Fixed in transformers, whatever the other norms take. */
const L2_EPSILON = 1e-6;

export function gatedDeltaNet(x: Value, layer: Weights, shape: RecurrentHeads, gate: "silu" | "sigmoid"): Value {
  const { heads, keyHeads, keyDim, valueDim } = shape;
  const channels = channelsOf(shape);
  const convolve = convolution(x, layer, "ssm_conv1d", channels);
  const state = headsState(x.graph, shape).named("state");

  const mixed = linear(x, layer.projection("attn_qkv", channels), "qkvz").named("qkv");
  const z = linear(x, layer.projection("attn_gate", heads * valueDim), "qkvz").named("z");
  const b = linear(x, layer.projection("ssm_beta", heads), "ba").named("b");
  const a = linear(x, layer.projection("ssm_alpha", heads), "ba").named("a");
  const qkv = l2Norm(convolve(mixed), 2 * keyHeads, keyDim, L2_EPSILON);
  const gates = gdnGates(concat(b, a), { rates: layer.get("ssm_a"), bias: layer.get("ssm_dt.bias") });
  const recalled = gdnRecurrence(qkv, gates, state, shape);
  const norm = layer.norm("ssm_norm", valueDim);
  const normed =
    gate === "silu"
      ? gatedRmsNorm(recalled, z, { ...norm, size: valueDim, gateFirst: false })
      : sigmoidGateMul(qkNorm(recalled, norm), z);
  return linear(normed, layer.projection("ssm_out"), "gdn_out");
}

/** Each head of the query projection has the query, and then a gate for that head's result. */
export function gatedAttention(
  x: Value,
  layer: Weights,
  spec: LayerSpec,
  attend = (heads: Heads) => attendHeads(heads, spec),
): Value {
  const { heads, kvHeads, headDim } = spec;
  const gated = linear(x, layer.projection("attn_q", 2 * heads * headDim), "q");
  const k = linear(x, layer.projection("attn_k", kvHeads * headDim), "k");
  const v = linear(x, layer.projection("attn_v", kvHeads * headDim), "v");
  const q = split(gated, 0, headDim, 2 * headDim).named("queries");
  const attended = attend(normHeads({ q, k, v }, layer, spec));
  const gate = split(gated, headDim, headDim, 2 * headDim).named("attn_gate");
  return linear(sigmoidGateMul(attended, gate), layer.projection("attn_output"), "o");
}
