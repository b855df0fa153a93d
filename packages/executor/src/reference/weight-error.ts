// How far a kernel's copy of a weight can be from the reference's.

import type { Weight } from "@plumbline/ir";
import { BLOCK_FORMATS, DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import { hasOffsets, layoutOfWeight } from "../backend/weight-bytes.js";
import { F16_TINY, TINY, ULP } from "./bounded.js";
import { largestMagnitude, roundToF16 } from "./rounding.js";

/** In these, a code times its scales fits an f32. */
const EXACT: ReadonlySet<string> = new Set(["f32", "f16", "bf16", ...BLOCK_FORMATS, ...DECODE_ONLY_FORMATS]);

/** In a format with offsets, a weight is two parts that can cancel. An offset is taken to lie within its row's range. */
export function offsetReach(weight: Weight, row: Float32Array): number {
  return hasOffsets(layoutOfWeight(weight)) ? 2 * largestMagnitude(row) : 0;
}

/** As an f16 operand, a weight is the nearest one. */
export function weightError(weight: Weight, value: number, offset: number, inF16: boolean): number {
  const size = Math.abs(value);
  const flushed = size < (inF16 || weight.format === "f16" ? F16_TINY : TINY) ? size : 0;
  // A code times a 16-bit scale is exact; times an f32 one, it is rounded, after the scales' own product.
  const isInexact = offset > 0 || !EXACT.has(weight.format);
  const decoding = isInexact ? (offset > 0 ? 2 : 3) * ULP * (size + offset) : 0;
  if (!inF16) return flushed + decoding;
  return (flushed > 0 ? roundToF16(size) : 0) + roundToF16(size + decoding) - roundToF16(size - decoding);
}
