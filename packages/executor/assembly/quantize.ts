// A row of int8/g32 activations is stored twice over, once for each kind of dot product: first every block with its
// values as bytes, then every block with them as 16-bit integers, each four in the order 0, 2, 1, 3.
// After its values a block has a summary: all that a product needs besides.
import { BLOCK_VALUES } from "./records";
import { evenBytes, flagNonFinite, oddBytes, storeEight, swapHalves, swapNeighbours } from "./simd";

export const SUMMARY_BYTES: usize = 32;
export const NARROW_BYTES: usize = BLOCK_VALUES + SUMMARY_BYTES;
export const WIDE_BYTES: usize = 2 * BLOCK_VALUES + SUMMARY_BYTES;

// The summary starts with the scale. Each of these has three words: for values 0 to 15, 16 to 31, and all of them.
/** Two 16-bit integers: minus the sum of the first two values of each four, and of the last two. */
export const LANE_SUMS_AT: usize = 4;
/** The scale times the sum of the values. */
export const TOTALS_AT: usize = 16;
/**
 * A summary's last word, after bytes, is for int8-signs.ts: a bit for each pair of codes whose signs differ, then minus
 * the sum of those pairs' first codes.
 */
export const FLIPS_AT: usize = BLOCK_VALUES + 28;

/** It has that word of the first block of 16-bit integers. */
/* @inline */ function heaviestLaneAt(row: usize, width: usize): usize {
  return row + (width / BLOCK_VALUES) * NARROW_BYTES + (WIDE_BYTES - 4);
}

/** The most that the magnitudes of a lane's eight codes add up to, in any sixteen of the row. */
/* @inline */ export function heaviestLane(row: usize, width: usize): i32 {
  return load<i32>(heaviestLaneAt(row, width));
}

/** Whether the row is not one of int15/g32's, whose bytes hold only part of each code. */
/* @inline */ export function fitsBytes(row: usize, width: usize): bool {
  return heaviestLane(row, width) <= 8 * 127;
}

/* @inline */ function magnitudeBits(from: usize): v128 {
  const mask = i32x4.splat(0x7fffffff);
  const first = i32x4.max_s(v128.and(v128.load(from), mask), v128.and(v128.load(from, 16), mask));
  return i32x4.max_s(first, i32x4.max_s(v128.and(v128.load(from, 32), mask), v128.and(v128.load(from, 48), mask)));
}

/* @inline */ export function nearestIntegers(values: v128, divisor: v128): v128 {
  // Adding 1.5·2²³ leaves the nearest integer in the low bits; a saturating conversion takes far longer.
  const rounder = f32x4.splat(12582912);
  return i32x4.sub(f32x4.add(f32x4.div(values, divisor), rounder), rounder);
}

/* @inline */ function sixteenCodes(from: usize, divisor: v128): v128 {
  const first = i16x8.narrow_i32x4_s(
    nearestIntegers(v128.load(from), divisor),
    nearestIntegers(v128.load(from, 16), divisor),
  );
  const last = i16x8.narrow_i32x4_s(
    nearestIntegers(v128.load(from, 32), divisor),
    nearestIntegers(v128.load(from, 48), divisor),
  );
  // A subnormal scale is coarse enough for a quotient to pass 127.
  return i8x16.max_s(i8x16.narrow_i16x8_s(first, last), i8x16.splat(-127));
}

/* @inline */ function storeWide(to: usize, even: v128, odd: v128): void {
  storeEight(to, i32x4.shuffle(even, odd, 0, 4, 1, 5), i32x4.shuffle(even, odd, 2, 6, 3, 7));
}

/** From the sums of a block's first eight pairs and of its last, the two lane sums of each, in words 0 and 1 and again in 2 and 3. */
/* @inline */ function laneSums(first: v128, last: v128): v128 {
  const folded = i16x8.add(i32x4.shuffle(first, last, 0, 4, 1, 5), i32x4.shuffle(first, last, 2, 6, 3, 7));
  return i16x8.add(folded, swapHalves(folded));
}

/* @inline */ function storeSummary(to: usize, scale: v128, sums: v128, totals: v128): void {
  v128.store(to, scale);
  v128.store(to, sums, LANE_SUMS_AT, 4);
  v128.store(to, totals, TOTALS_AT);
}

/* @inline */ function storeFlips(block: usize, even0: v128, odd0: v128, even1: v128, odd1: v128): void {
  const flips0 = i16x8.shr_s(v128.xor(even0, odd0), 15);
  const flips1 = i16x8.shr_s(v128.xor(even1, odd1), 15);
  let sums = i32x4.dot_i16x8_s(i16x8.add(v128.and(even0, flips0), v128.and(even1, flips1)), i16x8.splat(-1));
  sums = i32x4.add(sums, swapHalves(sums));
  const flips = i8x16.bitmask(i8x16.narrow_i16x8_s(flips0, flips1));
  store<i32>(block, flips | (i32x4.extract_lane(i32x4.add(sums, swapNeighbours(sums)), 0) << 16), FLIPS_AT);
}

/** All else waits for a block's scale, so those are found first. */
/* @inline */ function storeScales(block: usize, from: usize, end: usize): void {
  let largestOfAll = i32x4.splat(0);
  do {
    // Compared as integers, a NaN is the largest magnitude of all, so it cannot hide.
    let largest = i32x4.max_s(magnitudeBits(from), magnitudeBits(from + 64));
    largest = i32x4.max_s(largest, swapHalves(largest));
    largest = i32x4.max_s(largest, swapNeighbours(largest));
    largestOfAll = i32x4.max_s(largestOfAll, largest);
    v128.store(block, f32x4.div(largest, f32x4.splat(127)), BLOCK_VALUES);
    from += 4 * BLOCK_VALUES;
    block += NARROW_BYTES;
  } while (from < end);
  if (i32x4.extract_lane(largestOfAll, 0) >= 0x7f800000) flagNonFinite();
}

export function quantizeRow(to: usize, from: usize, width: usize): void {
  const end = from + 4 * width;
  const row = to;
  let heaviest = i16x8.splat(0);
  let wide = to + (width / BLOCK_VALUES) * NARROW_BYTES;
  storeScales(to, from, end);
  do {
    const scale = v128.load(to, BLOCK_VALUES);
    const divisor = v128.or(scale, v128.and(f32x4.eq(scale, f32x4.splat(0)), f32x4.splat(1)));
    const first = sixteenCodes(from, divisor);
    const last = sixteenCodes(from + 64, divisor);
    storeEight(to, first, last);
    const even0 = evenBytes(first);
    const odd0 = oddBytes(first);
    const even1 = evenBytes(last);
    const odd1 = oddBytes(last);
    storeWide(wide, even0, odd0);
    storeWide(wide + 32, even1, odd1);

    const sizes0 = i16x8.add(i16x8.abs(even0), i16x8.abs(odd0));
    heaviest = i16x8.max_s(heaviest, laneSums(sizes0, i16x8.add(i16x8.abs(even1), i16x8.abs(odd1))));
    const halves = laneSums(i16x8.add(even0, odd0), i16x8.add(even1, odd1));
    const sums = i64x2.shuffle(halves, i16x8.add(halves, swapNeighbours(halves)), 0, 2);
    const totals = f32x4.mul(f32x4.convert_i32x4_s(i32x4.dot_i16x8_s(sums, i16x8.splat(1))), scale);
    const negated = i16x8.sub(i16x8.splat(0), sums);
    storeSummary(to + BLOCK_VALUES, scale, negated, totals);
    storeSummary(wide + 2 * BLOCK_VALUES, scale, negated, totals);
    storeFlips(to, even0, odd0, even1, odd1);

    from += 4 * BLOCK_VALUES;
    to += NARROW_BYTES;
    wide += WIDE_BYTES;
  } while (from < end);
  heaviest = i16x8.max_s(heaviest, swapNeighbours(heaviest));
  const most = max<i32>(i16x8.extract_lane_s(heaviest, 0), i16x8.extract_lane_s(heaviest, 1));
  store<i32>(heaviestLaneAt(row, width), most);
}
