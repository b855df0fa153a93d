// The arithmetic that the two int8 matmuls share, which makes their results the same to the bit.
//
// A *narrow* matmul multiplies bytes and sums in 16 bits, which takes relaxed SIMD and small levels. Where levels pass
// 32, it widens each product before adding it. A *wide* one multiplies 16-bit levels and sums in 32 bits, at half the
// speed. A *run* is the values summed before they are scaled.
import { LANE_SUMS_AT, NARROW_BYTES, TOTALS_AT, WIDE_BYTES } from "./quantize";
import { BLOCK_VALUES } from "./records";
import { madd } from "./simd";

/* @inline */ export function isNarrow<L>(layout: L): bool {
  return ASC_FEATURE_RELAXED_SIMD && layout.isTuned && layout.hasSmallLevels;
}

/* @inline */ function hasShortSums<L>(layout: L): bool {
  return isNarrow<L>(layout) && layout.largestLevel <= 32;
}

/* @inline */ function widened(pairs: v128): v128 {
  return i32x4.dot_i16x8_s(pairs, i16x8.splat(1));
}

/* @inline */ export function runValues<L>(layout: L): usize {
  // A 16-bit lane takes every other pair of a run's products.
  const overflows = hasShortSums<L>(layout) && layout.largestLevel * 127 * 16 > i16.MAX_VALUE;
  return layout.scaledRun === 16 || overflows ? 16 : BLOCK_VALUES;
}

/** The bytes of a block's activations, without their summary. */
/* @inline */ export function valueBytes<L>(layout: L): usize {
  return isNarrow<L>(layout) ? BLOCK_VALUES : 2 * BLOCK_VALUES;
}

/** Where in a row of activations this layout's kind of blocks start. */
/* @inline */ export function firstBlockAt<L>(layout: L, columns: usize): usize {
  return isNarrow<L>(layout) ? 0 : (columns / BLOCK_VALUES) * NARROW_BYTES;
}

/* @inline */ export function activationRowBytes(columns: usize): usize {
  return (columns / BLOCK_VALUES) * (NARROW_BYTES + WIDE_BYTES);
}

/** Which of a summary's three words belongs to a block's first (0) or second (1) run. */
/* @inline */ export function summaryWord<L>(layout: L, run: i32): usize {
  return runValues<L>(layout) === 16 ? 4 * run : 8;
}

/** Narrow sums are of raised levels, so they start at −zero·Σx. They may wrap on the way, and still end right. */
/* @inline */ export function startingSums<L>(layout: L, word: usize): v128 {
  if (!isNarrow<L>(layout) || layout.zero === 0) return i32x4.splat(0);
  const laneSums = v128.load32_splat(word, LANE_SUMS_AT);
  if (hasShortSums<L>(layout)) return i16x8.shl(laneSums, ctz(layout.zero));
  return i32x4.dot_i16x8_s(laneSums, i16x8.splat(<i16>layout.zero));
}

/* @inline */ export function addDot<L>(layout: L, sums: v128, activations: v128, weights: v128): v128 {
  if (ASC_FEATURE_RELAXED_SIMD) {
    if (isNarrow<L>(layout)) {
      const pairs = i16x8.relaxed_dot_i8x16_i7x16_s(activations, weights);
      return hasShortSums<L>(layout) ? i16x8.add(sums, pairs) : i32x4.add(sums, widened(pairs));
    }
  }
  return i32x4.add(sums, i32x4.dot_i16x8_s(activations, weights));
}

/* @inline */ export function evenLevels(levels: v128): v128 {
  return i16x8.shr_s(i16x8.shl(levels, 8), 8);
}

/* @inline */ export function oddLevels(levels: v128): v128 {
  return i16x8.shr_s(levels, 8);
}

/** Adds a run's share to four rows' totals. `scale` is the weights' times the activations'. */
/* @inline */ export function addRun<L>(
  layout: L,
  totals: v128,
  sums: v128,
  scale: v128,
  offset: v128,
  xTotal: v128,
): v128 {
  const words = hasShortSums<L>(layout) ? widened(sums) : sums;
  const scaled = madd(f32x4.convert_i32x4_s(words), scale, totals);
  return layout.offset ? madd(offset, xTotal, scaled) : scaled;
}

/** The sum of a run's activations, which the weights' offset multiplies. */
/* @inline */ export function activationTotal<L>(layout: L, word: usize): v128 {
  return layout.offset ? v128.load32_splat(word, TOTALS_AT) : f32x4.splat(0);
}
