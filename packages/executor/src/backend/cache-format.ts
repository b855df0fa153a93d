import { isOp, type Node, type NodeOf } from "@plumbline/ir";
import { type Pipeline, stepValue } from "@plumbline/vocab";
import type { CacheFormat } from "@plumbline/vocab/internal";
import type { PlannedNode } from "../plan/plan.js";

/**
 * `q8_0` and `fp8` keep a byte for each value, and one word of scales for each run of this many within a head: two
 * f16 scales, as q8_0 has one for every 32 values, or fp8's one f32.
 */
export const SCALED_RUN = 64;

export const CODE_BYTES: Readonly<Record<CacheFormat, number>> = { f32: 4, f16: 2, q8_0: 1, fp8: 1 };

/** A node that writes a KV cache, or reads the one that is its second operand. */
export type CacheUser = NodeOf<"kv_write" | "paged_attention" | "index_scores"> & PlannedNode;

export function readsCache<N extends Node>(node: N): node is N & NodeOf<"paged_attention" | "index_scores"> {
  return isOp(node, "paged_attention", "index_scores");
}

/** The size of the values in a node's cache. Latent attention finds its own in the keys. */
export function storedValueDim(node: CacheUser): number {
  return node.op === "paged_attention" && node.latent ? 0 : node.valueDim;
}

/** The format of a planned `CacheUser`. */
export function cacheFormatOf({ pipeline }: { readonly pipeline: Pipeline }): CacheFormat {
  return stepValue(pipeline, "cache")?.format as CacheFormat;
}

export function isScaled(format: CacheFormat): format is "q8_0" | "fp8" {
  return CODE_BYTES[format] === 1;
}

/** The words of scales in one head's key, or its value. */
export function scaleWords(format: CacheFormat, headDim: number): number {
  return isScaled(format) ? Math.ceil(headDim / SCALED_RUN) : 0;
}

/** The size of one head's key, or its value. */
export function cachedBytes(format: CacheFormat, headDim: number): number {
  return headDim * CODE_BYTES[format] + 4 * scaleWords(format, headDim);
}

/** The size of one position's keys and values in a cache. */
export function positionBytes(node: NodeOf<"kv_write"> & PlannedNode): number {
  const format = cacheFormatOf(node);
  return node.heads * (cachedBytes(format, node.headDim) + cachedBytes(format, node.valueDim));
}
