import { encodeValues } from "@plumbline/codecs";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import { expertKeys, expertsShape, withStackedExperts } from "../checkpoint/experts.js";
import { FAMILIES } from "../checkpoint/families/index.js";
import { type RopeSettings, ropeOf, yarnMagnitude } from "../checkpoint/rope.js";
import { unsupported } from "../checkpoint/settings.js";
import { ROPE_TENSORS } from "../formats/gguf/config.js";
import { readGgufHeader } from "../formats/gguf/header.js";
import type { MetadataValues, ShapedTensor } from "../formats/gguf/writer.js";
import { readRopeSettings, readTransformersConfig } from "../formats/safetensors/config.js";
import { type StoredModel, type Tensor, tensorBytes } from "../formats/tensor.js";
import { CONFIG } from "../hub/choose.js";
import { readText } from "../text/read.js";
import { layerOf } from "./assign.js";
import { textMetadata } from "./vocabulary.js";

/** A model as a GGUF holds it, with each tensor still in its stored format. */
export interface Contents {
  readonly metadata: MetadataValues;
  readonly tensors: readonly ShapedTensor[];
}

/** What was true only of the files that are read. */
const STALE_KEYS = /^(split\.|quantize\.|general\.alignment$)/;

export function contentsOf(stored: StoredModel, warn: (message: string) => void): Promise<Contents> {
  return stored.container === "gguf" ? copied(stored) : converted(stored, warn);
}

/** Goes back to the headers, so that what the reader has no use for is kept too. */
async function copied({ files }: StoredModel): Promise<Contents> {
  const headers = await Promise.all(files.map(readGgufHeader));
  const [{ metadata }] = headers;
  const keys = metadata.keys().filter((key) => !STALE_KEYS.test(key));
  return {
    metadata: Object.fromEntries(keys.map((key) => [key, { stored: metadata.stored(key) }])),
    tensors: headers.flatMap(({ tensors, shapes }) =>
      tensors().map((each) => ({ ...each, shape: shapes.get(each.name) })),
    ),
  };
}

async function converted(
  { config, tensors: stored, text }: StoredModel,
  warn: (message: string) => void,
): Promise<Contents> {
  const family = FAMILIES[config.family];
  const json = text.kind === "files" ? await text.readJson(CONFIG) : undefined;
  const { settings } = readTransformersConfig(CONFIG, json ?? {});
  const rope = config.rope && readRopeSettings(settings, config.headDim, settings.count("max_position_embeddings"));
  if (config.attentionScale !== undefined) throw inexpressible("The model scales attention in a way of its own");
  if (config.slidingWindow?.layers && config.family !== "gemma3")
    throw inexpressible("Only some layers have a sliding window");

  const all = withStackedExperts([...stored.values()], config).toSorted((a, b) => layerOf(a) - layerOf(b));
  const tensors = new Map(all.map((tensor) => [tensor.name, tensor]));
  const { rows: vocabulary } = tensors.get("token_embd.weight") as Tensor;
  const own: MetadataValues = {
    block_count: config.layers,
    context_length: config.maxContext,
    embedding_length: config.hidden,
    feed_forward_length: all.find(({ name }) => name.endsWith(".ffn_down.weight"))?.columns,
    vocab_size: vocabulary,
    "attention.head_count": config.heads,
    "attention.head_count_kv": config.kvHeads,
    "attention.key_length": config.headDim,
    "attention.value_length": config.headDim,
    "attention.sliding_window": config.slidingWindow?.size,
    [family.ggufEpsilon]: { f32: config.epsilon },
    ...(rope && ropeMetadata(rope, config)),
    ...(config.routing && expertKeys(config.routing, all)),
    ...family.ggufKeys?.(config, tensors),
  };
  const pairUp = (tensor: Tensor): Tensor =>
    rope && family.ggufPairing === "adjacent" && /\.attn_[qk]\./.test(tensor.name)
      ? withPairsAdjacent(tensor, rope)
      : tensor;
  const shaped = (tensor: Tensor): ShapedTensor => ({
    ...tensor,
    shape: expertsShape(tensor, config) ?? family.ggufShape?.(tensor, config),
  });
  return {
    metadata: {
      "general.architecture": family.name,
      "general.type": "model",
      ...Object.fromEntries(Object.entries(own).map(([key, value]) => [`${family.name}.${key}`, value])),
      ...textMetadata(await readText(text, true), vocabulary, warn),
    },
    tensors: [...(rope ? ropeTensors(rope) : []), ...all.map(pairUp).map(shaped)],
  };
}

function inexpressible(what: string): Error {
  return unsupported(`${what}, which llama.cpp cannot be told.`, "run it from its safetensors, quantized as it loads.");
}

function ropeMetadata(
  { rotated, base, scaling, magnitude, long }: RopeSettings,
  { family }: ModelConfig,
): MetadataValues {
  const plain = { "rope.dimension_count": rotated, "rope.freq_base": { f32: base } };
  if (long && family !== "phi3") throw inexpressible(`This ${family} model has LongRoPE`);
  if (family === "phi3" && scaling) throw inexpressible(`This phi3 model has ${scaling.type} rope scaling`);
  if (long)
    return {
      ...plain,
      "rope.scaling.original_context_length": long.past,
      "rope.scaling.attn_factor": { f32: magnitude },
    };
  if (scaling?.type === "llama3" && family !== "llama")
    throw inexpressible(`This ${family} model has llama3 rope scaling`);
  if (!scaling || scaling.type === "llama3") return plain;
  const scaled = { ...plain, "rope.scaling.type": scaling.type, "rope.scaling.factor": { f32: scaling.factor } };
  if (scaling.type === "linear") return scaled;
  if (scaling.betaFast !== 32 || scaling.betaSlow !== 1 || !scaling.truncate) {
    throw inexpressible("The model's YaRN has its own beta_fast, beta_slow or truncate");
  }
  return {
    ...scaled,
    "rope.scaling.original_context_length": scaling.originalContext,
    "rope.scaling.attn_factor": { f32: magnitude / yarnMagnitude(scaling.factor) },
  };
}

function divisorTensor(name: string, divisors: Float32Array): Tensor {
  return { name, format: "f32", rows: 1, columns: divisors.length, read: async () => encodeValues("f32", divisors) };
}

function ropeTensors(rope: RopeSettings): Tensor[] {
  const { divisors: short, long } = rope;
  if (short && long) return [divisorTensor(ROPE_TENSORS.short, short), divisorTensor(ROPE_TENSORS.long, long.divisors)];
  if (rope.scaling?.type !== "llama3") return [];
  const { frequencies: scaled } = ropeOf(rope);
  const { frequencies: plain } = ropeOf({ ...rope, scaling: undefined });
  const divisors = Float32Array.from(plain, (frequency, pair) => frequency / scaled[pair]);
  return [divisorTensor(ROPE_TENSORS.llama3, divisors)];
}

/** Reorders each head's outputs, which are rows of a matrix or values of a bias, so that those that turn together meet. */
function withPairsAdjacent(source: Tensor, { headDim, rotated }: RopeSettings): Tensor {
  const isBias = source.rows === 1;
  const outputBytes = tensorBytes({ ...source, rows: 1, columns: isBias ? 1 : source.columns });
  const reordered = (heads: Uint8Array): Uint8Array => {
    const result = heads.slice();
    for (let head = 0; head * outputBytes < heads.length; head += headDim) {
      for (let output = 0; output < rotated; output++) {
        const from = (head + (output >> 1) + (output % 2) * (rotated / 2)) * outputBytes;
        result.set(heads.subarray(from, from + outputBytes), (head + output) * outputBytes);
      }
    }
    return result;
  };
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    if (isBias) return reordered(await source.read(0, 1));
    const skipped = firstRow % headDim;
    const heads = await source.read(firstRow - skipped, Math.ceil((skipped + rowCount) / headDim) * headDim);
    return reordered(heads).subarray(skipped * outputBytes, (skipped + rowCount) * outputBytes);
  }
  return { ...source, read };
}
