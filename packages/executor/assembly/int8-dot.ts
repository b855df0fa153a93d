// The arithmetic that the int8 matmuls share, which makes their results the same to the bit.
//
// `dots` is one of the classes that scripts/specialise.ts generates: `layout.dots`. Its getters are the weights' `zero`,
// whether they have an `offset`, and `runValues`. A *run* is the values summed before they are scaled. Unless it extends
// `Narrow`, it is *wide*: it multiplies 16-bit levels and sums in 32 bits, at half the speed.
// If it defines `twoLevels`, a run's scale is an integer: see int8-supers.ts.
import { LANE_SUMS_AT, NARROW_BYTES, WIDE_BYTES } from "./quantize";
import { BLOCK_VALUES, levelsOf, raisedLevelsOf } from "./records";
import { after, madd } from "./simd";

/** Multiplies bytes, which takes relaxed SIMD. By itself it takes small levels, and widens each product before adding it. */
@unmanaged
export class Narrow {}

/** Sums in 16 bits, which takes levels of 32 at most. */
@unmanaged
export class ShortSums extends Narrow {}

/** Adds four products to a lane in one instruction, which only the build with `HAS_QUAD_DOT` does. */
@unmanaged
export class Quads extends Narrow {}

/** Has levels of up to eight bits. They are raised only if the instruction takes them as unsigned. */
@unmanaged
export class FullBytes extends Quads {}

export function takesFullBytes(): bool {
  return HAS_QUAD_DOT !== 0;
}

/** What full bytes are raised by. The memory's size is there so that no compiler can fold the instruction. */
function findRaise(): i32 {
  if (!HAS_QUAD_DOT) return 0;
  const high = i8x16.splat(<i8>(memory.size() | 128));
  const sums = i32x4.relaxed_dot_i8x16_i7x16_add_s(i8x16.splat(1), high, i32x4.splat(0));
  return i32x4.extract_lane(sums, 0) > 0 ? 128 : 0;
}

const BYTE_RAISE = i8x16.splat(<i8>findRaise());
const PAIR_RAISE = i16x8.splat(<i16>findRaise());

/** The weights' operand of a narrow dot product. */
/* @inline */ export function narrowLevelsOf<L>(layout: L, block: usize, quad: i32, half: i32): v128 {
  if (layout.dots instanceof FullBytes) return v128.xor(levelsOf<L>(layout, block, quad, half), BYTE_RAISE);
  else return raisedLevelsOf<L>(layout, block, quad, half);
}

/* @inline */ function widened(pairs: v128): v128 {
  return i32x4.dot_i16x8_s(pairs, i16x8.splat(1));
}

/** The bytes of a block's activations, without their summary. */
/* @inline */ export function valueBytes<D>(dots: D): usize {
  return dots instanceof Narrow ? BLOCK_VALUES : 2 * BLOCK_VALUES;
}

/** Where in a row of activations this kind of blocks start. */
/* @inline */ export function firstBlockAt<D>(dots: D, columns: usize): usize {
  return dots instanceof Narrow ? 0 : (columns / BLOCK_VALUES) * NARROW_BYTES;
}

/* @inline */ export function activationRowBytes(columns: usize): usize {
  return (columns / BLOCK_VALUES) * (NARROW_BYTES + WIDE_BYTES);
}

/** Which of a summary's three words belongs to a block's first (0) or second (1) run. */
/* @inline */ export function summaryWord<D>(dots: D, run: i32): usize {
  return dots.runValues === 16 ? 4 * run : 8;
}

/** Narrow sums are of raised levels, so they start at −zero·Σx. They may wrap on the way, and still end right. */
/* @inline */ export function startingSums<D>(dots: D, word: usize): v128 {
  if (dots instanceof FullBytes) return i32x4.dot_i16x8_s(v128.load32_splat(word, LANE_SUMS_AT), PAIR_RAISE);
  if (dots.zero === 0) return i32x4.splat(0);
  const laneSums = v128.load32_splat(word, LANE_SUMS_AT);
  if (dots instanceof ShortSums) return i16x8.shl(laneSums, ctz(dots.zero));
  else return i32x4.dot_i16x8_s(laneSums, i16x8.splat(<i16>dots.zero));
}

/* @inline */ function dot<D>(dots: D, activations: v128, weights: v128): v128 {
  if (dots instanceof ShortSums) return i16x8.relaxed_dot_i8x16_i7x16_s(activations, weights);
  else if (dots instanceof Narrow) return widened(i16x8.relaxed_dot_i8x16_i7x16_s(activations, weights));
  else return i32x4.dot_i16x8_s(activations, weights);
}

/** Adds a dot product to `sums`, once `earlier` is computed. At the start of a run, they are `startingSums`. */
/* @inline */ export function addDot<D>(
  dots: D,
  startsRun: bool,
  earlier: v128,
  sums: v128,
  activations: v128,
  weights: v128,
): v128 {
  if (dots instanceof Quads) return after(earlier, i32x4.relaxed_dot_i8x16_i7x16_add_s(activations, weights, sums));
  const products = after(earlier, dot<D>(dots, activations, weights));
  if (startsRun && dots.zero === 0) return products;
  return dots instanceof ShortSums ? i16x8.add(sums, products) : i32x4.add(sums, products);
}

/**
 * A run's sums in 32 bits, one for each of four rows. With two levels, they are times `scale`; and unless they were short
 * they are then floats, which hold them exactly and which Intel's processors multiply twice as fast.
 */
/* @inline */ export function integersOf<D>(dots: D, sums: v128, scale: v128): v128 {
  if (!isDefined(dots.twoLevels)) return dots instanceof ShortSums ? widened(sums) : sums;
  else if (dots instanceof ShortSums) return i32x4.dot_i16x8_s(sums, scale);
  else return f32x4.mul(f32x4.convert_i32x4_s(sums), f32x4.convert_i32x4_s(i32x4.shr_s(scale, 16)));
}

/** Whether a block has two runs whose integers are in one unit. Those are added before they are scaled. */
/* @inline */ export function joinsRuns<D>(dots: D): bool {
  return isDefined(dots.twoLevels) && dots.runValues < BLOCK_VALUES;
}

/** A run's integers as f32, with those of the `first` if the two are joined. */
/* @inline */ export function floatsOf<D>(dots: D, integers: v128, first: v128): v128 {
  if (isDefined(dots.twoLevels) && !(dots instanceof ShortSums))
    return joinsRuns<D>(dots) ? f32x4.add(integers, first) : integers;
  return f32x4.convert_i32x4_s(joinsRuns<D>(dots) ? i32x4.add(integers, first) : integers);
}

/** Adds a run's share to four rows' totals. `floats` are its sums, `scale` is the weights' and `xScale` the activations'. */
/* @inline */ export function addRun<D>(dots: D, totals: v128, floats: v128, scale: v128, xScale: v128): v128 {
  return madd(floats, isDefined(dots.twoLevels) ? xScale : f32x4.mul(scale, xScale), totals);
}
