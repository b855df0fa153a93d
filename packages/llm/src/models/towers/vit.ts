// What vision transformers share.
import { add, kvWrite, layerNorm, linear, pagedAttention, type Rope, rope, type Value } from "@plumbline/ir";
import type { Settings } from "../../formats/settings.js";
import type { Tensor } from "../../formats/tensor.js";
import { corrupt } from "../../hub/files.js";
import { geluFeedForward, projectHeads } from "../parts/blocks.js";
import { MAX_LAYERS } from "../parts/config.js";
import type { TowerConfig } from "../parts/tower.js";
import type { Weights } from "../parts/weights.js";

export const PATCH_KERNEL = "v.patch_embd.weight";
export const MOST_PATCH_PIXELS = 256;

/** The keys that every projector has. */
export function readProjector(keys: Settings, merge: number): TowerConfig {
  return {
    layers: keys.count("vision.block_count", undefined, MAX_LAYERS),
    heads: keys.count("vision.attention.head_count"),
    hidden: keys.count("vision.embedding_length"),
    epsilon: keys.positive("vision.attention.layer_norm_epsilon"),
    patch: keys.count("vision.patch_size", undefined, MOST_PATCH_PIXELS),
    merge,
  };
}

/** Without this key, llama.cpp takes another activation. */
export function expectGelu(keys: Settings): void {
  if (!keys.flag("use_gelu")) throw keys.unsupported("use_gelu", [true]);
}

/** A convolution's kernel as a matrix, with a row for each output. */
export function flattened(kernel: Tensor, { hidden }: TowerConfig): Tensor {
  const each = kernel.rows / hidden;
  if (!Number.isInteger(each)) throw corrupt({ label: kernel.name }, `does not have ${hidden} outputs.`);
  const read: Tensor["read"] = (firstRow, rowCount) => kernel.read(firstRow * each, rowCount * each);
  return { ...kernel, rows: hidden, columns: each * kernel.columns, read };
}

/** MLX stores a kernel with its colours last. */
export function hasColoursLast({ columns }: Tensor): boolean {
  return columns === 3;
}

/** Half of a head's pairs turn with one of a patch's coordinates, and half with the other. Its row is axis 0. */
export function axialRope(headDim: number, base: number, axes: readonly [number, number]): Rope {
  const half = Array.from({ length: headDim / 4 }, (_, pair) => Math.fround(base ** ((-4 * pair) / headDim)));
  return {
    headDim,
    pairing: "half",
    frequencies: [...half, ...half],
    axes: axes.flatMap((axis) => half.map(() => axis)),
    magnitude: 1,
  };
}

export function layersOf(
  input: Value,
  weights: Weights,
  { layers }: TowerConfig,
  block: (x: Value, layer: Weights) => Value,
): Value {
  const scopes = Array.from({ length: layers }, (_, index) => `blk.${index}`);
  return scopes.reduce(
    (x, scope) => x.graph.scope(scope, () => block(x, weights.within(`v.${scope}`)).named("out")),
    input,
  );
}

/** The patches' embedding, blocks with layer norms and GELU, and a last norm. */
export function visionTransformer(
  patches: Value,
  positions: Value,
  weights: Weights,
  config: TowerConfig,
  turning?: Rope,
): Value {
  const { heads, hidden } = config;
  const headDim = hidden / heads;
  const turned = (x: Value): Value => (turning ? rope(x, turning) : x);
  const embedded = add(linear(patches, weights.projection("v.patch_embd", hidden)), positions);
  const last = layersOf(embedded, weights, config, (x, layer) => {
    const { q, k, v } = projectHeads(layerNorm(x, layer.biasedNorm("ln1")), layer, { heads, kvHeads: heads, headDim });
    const mixed = pagedAttention(turned(q), kvWrite(turned(k), v, headDim), undefined, "bidirectional");
    const attended = add(x, linear(mixed, layer.projection("attn_out"), "o"));
    return add(attended, geluFeedForward(layerNorm(attended, layer.biasedNorm("ln2")), layer, "tanh"));
  });
  return layerNorm(last, weights.biasedNorm("v.post_ln"));
}
