// Turns a model that transformers saved into the keys and tensors of a GGUF.
import type { StoredModel } from "../checkpoint/checkpoint.js";
import { type MetadataValues, plainValue, type ShapedTensor } from "../formats/gguf/writer.js";
import { inexpressible, Settings } from "../formats/settings.js";
import { type Tensor, vectorOf } from "../formats/tensor.js";
import { hasMtpHead, type LayerSpec, layerOf } from "../models/parts/config.js";
import { expertKeys, expertsShape } from "../models/parts/experts.js";
import { epsilonKeyOf, ROPE_TENSORS, type RopeTensors, readGgufConfig } from "../models/parts/from-gguf.js";
import { reorderedPairs } from "../models/parts/pairs.js";
import { type RopeSettings, ropeOf, yarnMagnitude } from "../models/parts/rope.js";

export function arranged(tensor: Tensor, { family, config }: StoredModel): Tensor {
  return family.rope?.pairing === "adjacent" ? reorderedPairs(tensor, config, true) : tensor;
}

export function asGguf(stored: StoredModel): { metadata: MetadataValues; tensors: ShapedTensor[] } {
  const { family, config, tensors } = stored;
  const { architecture, layers } = config;
  const { holds = ["linear", "yarn"] } = family.gguf;
  // The usual keys describe the layers that attend to the whole context.
  const turning = layers.filter(({ rope }) => rope);
  const { heads, kvHeads, headDim, rope } = turning.find(({ window }) => !window) ?? turning[0] ?? layers[0];
  const scaling = rope?.long ? "longrope" : rope?.scaling?.type;
  if (scaling && !holds.includes(scaling))
    throw inexpressible(`This ${architecture} model has ${scaling} rope scaling`);

  const all = [...tensors.values()].sort((a, b) => layerOf(a) - layerOf(b));
  const hasHead = hasMtpHead(tensors, config);
  const own: MetadataValues = {
    block_count: layers.length + Number(hasHead),
    nextn_predict_layers: hasHead ? 1 : undefined,
    context_length: config.maxContext,
    embedding_length: config.hidden,
    feed_forward_length: all.find(({ name }) => name.endsWith(".ffn_down.weight"))?.columns,
    vocab_size: tensors.get("token_embd.weight")?.rows,
    "attention.head_count": heads,
    "attention.head_count_kv": kvHeads,
    "attention.key_length": headDim,
    "attention.value_length": headDim,
    "attention.sliding_window": holds.includes("window") ? layers.find(({ window }) => window)?.window : undefined,
    [epsilonKeyOf(family)]: { f32: config.epsilon },
    ...(rope && ropeKeys(rope, holds.includes("yarn_truncate"))),
    ...(config.routing && expertKeys(config.routing, all)),
    ...family.gguf.write?.(config, tensors),
  };
  const divisors = new Map(rope && ropeTensors(rope));
  expectReadBack(stored, own, divisors);

  const shaped = all.map((tensor) => {
    const shape = expertsShape(tensor, config) ?? family.gguf.shape?.(tensor, config);
    return { ...arranged(tensor, stored), shape };
  });
  const prefixed = Object.entries(own).map(([key, value]) => [`${architecture}.${key}`, value]);
  return {
    metadata: { "general.architecture": architecture, "general.type": "model", ...Object.fromEntries(prefixed) },
    tensors: [...Array.from(divisors, ([name, values]) => vectorOf(name, values)), ...shaped],
  };
}

const TRAITS: Readonly<Record<string, (spec: LayerSpec) => readonly number[]>> = {
  "sliding window": ({ window = 0 }) => [window],
  "size of head": ({ headDim }) => [headDim],
  "scale of attention": ({ scale, headDim }) => [scale ?? headDim ** -0.5],
  temperature: ({ temperature }) => [temperature?.scale ?? 0, temperature?.length ?? 0],
  rope: ({ rope }) => (rope ? [rope.magnitude, ...ropeOf(rope).frequencies] : [0]),
};

/** A GGUF leaves much to be assumed from the architecture's name, so this checks that the assumptions hold. */
function expectReadBack({ family, config }: StoredModel, keys: MetadataValues, divisors: RopeTensors): void {
  const { layers } = readGgufConfig(
    new Settings("the new GGUF", (key) => plainValue(keys[key])),
    family,
    config,
    divisors,
  );
  for (const [trait, numbersOf] of Object.entries(TRAITS)) {
    const layer = config.layers.findIndex((spec, index) => {
      const read = numbersOf(layers[index]);
      return !numbersOf(spec).every((number, at) => Math.abs(number - read[at]) <= 1e-6 * number);
    });
    if (layer >= 0) throw inexpressible(`Layer ${layer} has an unusual ${trait} for a ${config.architecture} model`);
  }
}

function ropeKeys({ rotated, base, scaling, magnitude, long }: RopeSettings, holdsTruncate: boolean): MetadataValues {
  const plain = { "rope.dimension_count": rotated, "rope.freq_base": { f32: base } };
  const extended = (original: number, factor: number): MetadataValues => ({
    "rope.scaling.original_context_length": original,
    "rope.scaling.attn_factor": { f32: factor },
  });
  if (long) return { ...plain, ...extended(long.past, magnitude) };
  if (!scaling || scaling.type === "llama3") return plain;
  const scaled = { ...plain, "rope.scaling.type": scaling.type, "rope.scaling.factor": { f32: scaling.factor } };
  if (scaling.type === "linear") return scaled;
  if (scaling.betaFast !== 32 || scaling.betaSlow !== 1 || !(scaling.truncate || holdsTruncate)) {
    throw inexpressible("The model's YaRN has its own beta_fast, beta_slow or truncate");
  }
  return {
    ...scaled,
    ...extended(scaling.originalContext, magnitude / yarnMagnitude(scaling.factor)),
    "rope.scaling.yarn_truncate": holdsTruncate ? scaling.truncate : undefined,
  };
}

function ropeTensors(rope: RopeSettings): [string, Float32Array][] {
  const { divisors: short, long } = rope;
  if (short && long)
    return [
      [ROPE_TENSORS.short, short],
      [ROPE_TENSORS.long, long.divisors],
    ];
  if (short) return [[ROPE_TENSORS.llama3, short]];
  if (rope.scaling?.type !== "llama3") return [];
  const { frequencies: scaled } = ropeOf(rope);
  const { frequencies: plain } = ropeOf({ ...rope, scaling: undefined });
  return [[ROPE_TENSORS.llama3, Float32Array.from(plain, (frequency, pair) => frequency / scaled[pair])]];
}
