// GGUF files with a published model's shape and random weights: speed does not depend on what a model has learnt.
import { randomFillSync } from "node:crypto";
import { closeSync, existsSync, openSync, renameSync, writeSync } from "node:fs";
import { join } from "node:path";
import { OWN_SHAPES } from "./shapes.mjs";
import { vocabularyKeys } from "./vocabulary.mjs";

const QWEN = { family: "qwen3", heads: 16, kvHeads: 8, headDim: 128, vocabulary: 151_936, tied: true };
const LLAMA = { family: "llama", heads: 32, kvHeads: 8, vocabulary: 128_256 };

const QWEN35 = { ...QWEN, family: "qwen35", headDim: 256, vocabulary: 248_320 };
const SMALL_QWEN35 = { ...QWEN35, layers: 24, hidden: 1024, ffn: 3584, heads: 8, kvHeads: 2, deltaHeads: 16 };

export const SHAPES = {
  "qwen3-0.6b": { ...QWEN, layers: 28, hidden: 1024, ffn: 3072 },
  "llama-3.2-1b": { ...LLAMA, layers: 16, hidden: 2048, ffn: 8192, headDim: 64, tied: true },
  "llama-3.1-8b": { ...LLAMA, layers: 32, hidden: 4096, ffn: 14_336, headDim: 128 },
  "qwen3.5-0.8b": SMALL_QWEN35,
  "qwen3.5-0.8b-mtp": { ...SMALL_QWEN35, mtp: 1 },
  // It has twice as many key heads as the published model.
  "qwen3.5-9b-mtp": {
    ...QWEN35,
    layers: 32,
    hidden: 4096,
    ffn: 12_288,
    kvHeads: 4,
    deltaHeads: 32,
    tied: false,
    mtp: 1,
  },
  // Qwen3-30B-A3B with 8 of its 48 layers.
  "qwen3-moe-8l": {
    ...QWEN,
    family: "qwen3moe",
    layers: 8,
    hidden: 2048,
    ffn: 768,
    heads: 32,
    kvHeads: 4,
    experts: 128,
    tied: false,
  },
  ...OWN_SHAPES,
};

/** `scales` are the bits of the f16 values that each block has at its start, or `at` a byte. */
const TYPES = {
  f32: { id: 0, values: 1, bytes: 4 },
  f16: { id: 1, values: 1, bytes: 2 },
  q4_0: { id: 2, values: 32, bytes: 18, scales: [0x1c19] },
  q8_0: { id: 8, values: 32, bytes: 34, scales: [0x0c19] },
  q4_k: { id: 12, values: 256, bytes: 144, scales: [0x068e, 0x1225] },
  q6_k: { id: 14, values: 256, bytes: 210, scales: [0x00e0], at: 208 },
  iq2_xs: { id: 17, values: 256, bytes: 74, scales: [0x1019] },
  iq3_s: { id: 21, values: 256, bytes: 110, scales: [0x04ea] },
  // Its scale is one byte, and the next holds two codes.
  mxfp4: { id: 39, values: 32, bytes: 17, scales: [0x9178] },
};

/** Of a gated delta net's keys and values. Every fourth layer of such a model attends instead. */
const DELTA_DIM = 128;
const ATTENDS_EVERY = 4;

const ALIGNMENT = 32;
/** Blocks that are made at once: a whole number of alignments, and far below the limit on a write. */
const RUN_BLOCKS = 2 ** 20;
const u32 = (value) => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const text = (value) => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);
const padding = (length) => Buffer.alloc(-length & (ALIGNMENT - 1));

function entry([key, value]) {
  if (typeof value === "string") return [text(key), u32(8), text(value)];
  if (Array.isArray(value)) {
    const [type, encode] = { string: [8, text], number: [5, u32], boolean: [7, (flag) => Buffer.of(flag)] }[
      typeof value[0]
    ];
    return [text(key), u32(9), u32(type), u64(value.length), Buffer.concat(value.map(encode))];
  }
  if (value === true) return [text(key), u32(7), Buffer.of(1)];
  if (value.float) return [text(key), u32(6), Buffer.from(Float32Array.of(value.float).buffer)];
  return [text(key), u32(4), u32(value)];
}

function deltaMetadata(heads) {
  return {
    "ssm.conv_kernel": 4,
    "ssm.state_size": DELTA_DIM,
    "ssm.group_count": heads,
    "ssm.time_step_rank": heads,
    "ssm.inner_size": heads * DELTA_DIM,
    full_attention_interval: ATTENDS_EVERY,
    "rope.dimension_count": 64,
    "rope.dimension_sections": [11, 11, 10, 0],
  };
}

function deltaDimensions(hidden, heads) {
  const inner = heads * DELTA_DIM;
  return {
    attn_qkv: [hidden, 3 * inner],
    attn_gate: [hidden, inner],
    ssm_alpha: [hidden, heads],
    ssm_beta: [hidden, heads],
    ssm_conv1d: [4, 3 * inner],
    ssm_a: [heads],
    "ssm_dt.bias": [heads],
    ssm_norm: [DELTA_DIM],
    ssm_out: [inner, hidden],
  };
}

function metadataOf({
  markers,
  family,
  layers,
  hidden,
  ffn,
  heads,
  kvHeads,
  headDim,
  vocabulary,
  experts,
  deltaHeads,
  mtp = 0,
  keys,
}) {
  const own = {
    vocab_size: vocabulary,
    block_count: layers + mtp,
    ...(mtp && { nextn_predict_layers: mtp }),
    context_length: 40_960,
    embedding_length: hidden,
    feed_forward_length: ffn,
    "attention.head_count": heads,
    "attention.head_count_kv": kvHeads,
    "attention.key_length": headDim,
    "attention.value_length": headDim,
    "attention.layer_norm_rms_epsilon": { float: 1e-5 },
    "rope.freq_base": { float: 500_000 },
    ...(experts && { expert_count: experts, expert_used_count: 8, expert_feed_forward_length: ffn }),
    ...(deltaHeads && deltaMetadata(deltaHeads)),
    ...keys,
  };
  const prefixed = Object.entries(own).map(([key, value]) => [`${family}.${key}`, value]);
  return [["general.architecture", family], ...prefixed, ...vocabularyKeys(vocabulary, markers)];
}

/** Each tensor's dimensions, innermost first. */
function dimensionsOf({
  family,
  layers,
  hidden,
  ffn,
  heads,
  kvHeads,
  headDim,
  vocabulary,
  tied,
  experts,
  deltaHeads,
  mtp = 0,
}) {
  const dense = { ffn_gate: [hidden, ffn], ffn_up: [hidden, ffn], ffn_down: [ffn, hidden] };
  const mixture = Object.entries(dense).map(([name, dimensions]) => [`${name}_exps`, [...dimensions, experts]]);
  const attention = {
    attn_q: [hidden, (deltaHeads ? 2 : 1) * heads * headDim],
    attn_k: [hidden, kvHeads * headDim],
    attn_v: [hidden, kvHeads * headDim],
    attn_output: [heads * headDim, hidden],
    ...(family !== "llama" && { attn_q_norm: [headDim], attn_k_norm: [headDim] }),
  };
  const head = { "nextn.eh_proj": [2 * hidden, hidden], "nextn.enorm": [hidden], "nextn.hnorm": [hidden] };
  const layer = (index) => ({
    ...(index === layers && head),
    attn_norm: [hidden],
    ...(deltaHeads && index < layers && (index + 1) % ATTENDS_EVERY ? deltaDimensions(hidden, deltaHeads) : attention),
    [deltaHeads ? "post_attention_norm" : "ffn_norm"]: [hidden],
    ...(experts ? { ffn_gate_inp: [hidden, experts], ...Object.fromEntries(mixture) } : dense),
  });
  const top = {
    token_embd: [hidden, vocabulary],
    output_norm: [hidden],
    ...(!tied && { output: [hidden, vocabulary] }),
  };
  const inLayer = (_, index) =>
    Object.entries(layer(index)).map(([name, dimensions]) => [`blk.${index}.${name}`, dimensions]);
  return [...Object.entries(top), ...Array.from({ length: layers + mtp }, inLayer).flat()];
}

function dataOf({ tensor, dimensions, type, bytes }) {
  if (type === TYPES.f32) {
    const fill =
      dimensions.length === 1 ? () => (tensor.endsWith("ssm_a") ? -0.1 : 1) : () => (Math.random() - 0.5) / 8;
    return new Uint8Array(Float32Array.from({ length: bytes / 4 }, fill).buffer);
  }
  const data = randomFillSync(Buffer.allocUnsafe(bytes));
  // Either sign, and from 1/64 to 1/32.
  if (type === TYPES.f16) return data.map((byte, index) => (index % 2 ? (byte & 0x83) | 0x24 : byte));
  for (let block = 0; block < bytes; block += type.bytes) {
    for (let i = 0; i < type.scales.length; i++) data.writeUInt16LE(type.scales[i], block + (type.at ?? 0) + 2 * i);
  }
  return data;
}

/** `q4_k_m` is llama.cpp's usual mix: `q6_k` for the head, and for v and down in half of the layers. */
function typeIn(format, tensor, { layers, tied }) {
  if (format !== "q4_k_m") return format;
  const layer = Number(/^blk\.(\d+)\.(attn_v|ffn_down)/.exec(tensor)?.[1]);
  const eighth = Math.floor(layers / 8);
  const isFiner = layer < eighth || layer >= Math.floor((7 * layers) / 8) || (layer - eighth) % 3 === 2;
  return isFiner || tensor === (tied ? "token_embd" : "output") ? "q6_k" : "q4_k";
}

/** The path of a model such as `qwen3-0.6b:q4_0`, which is written if `folder` lacks it. */
export function syntheticModel(name, folder) {
  const [shape, format] = name.split(":");
  const formats = [...Object.keys(TYPES).slice(2), "q4_k_m"];
  if (!SHAPES[shape] || !formats.includes(format)) {
    throw new Error(`${name} is not SHAPE:TYPE; shapes are ${Object.keys(SHAPES)}, and types ${formats}.`);
  }
  return writeShape(join(folder, `${shape}-${format}.gguf`), SHAPES[shape], format);
}

/** A shape may list its own `tensors` and `metadata`. A file that is there already is kept. */
export function writeShape(path, shape, format) {
  if (existsSync(path)) return path;

  let end = 0;
  const { tensors: listed = dimensionsOf(shape), expertType = format } = shape;
  const tensors = listed.map(([tensor, dimensions]) => {
    const isFloat = dimensions.length === 1 || /(gate_inp|conv1d|bias|(patch|position)_embd)$/.test(tensor);
    const type = TYPES[isFloat ? "f32" : typeIn(tensor.endsWith("_exps") ? expertType : format, tensor, shape)];
    if (dimensions[0] % type.values)
      throw new Error(`${tensor} has rows of ${dimensions[0]}, which ${format} does not divide.`);
    const bytes = (dimensions.reduce((a, b) => a * b) / type.values) * type.bytes;
    const stored = /(ssm_a|bias)$/.test(tensor) ? tensor : `${tensor}.weight`;
    const info = [text(stored), u32(dimensions.length), ...dimensions.map(u64), u32(type.id), u64(end)];
    end += bytes + padding(bytes).length;
    return { tensor, dimensions, type, bytes, info };
  });
  const metadata = shape.metadata ?? metadataOf(shape);
  const counts = [Buffer.from("GGUF"), u32(3), u64(tensors.length), u64(metadata.length)];
  const file = openSync(`${path}.part`, "w");
  const write = (data) => [data, padding(data.length)].map((bytes) => writeSync(file, bytes));
  write(Buffer.concat([...counts, ...metadata.flatMap(entry), ...tensors.flatMap(({ info }) => info)]));
  for (const tensor of tensors) {
    const run = RUN_BLOCKS * tensor.type.bytes;
    for (let left = tensor.bytes; left > 0; left -= run) write(dataOf({ ...tensor, bytes: Math.min(left, run) }));
  }
  closeSync(file);
  renameSync(`${path}.part`, path);
  return path;
}
