// A row of int8/g32 activations is stored twice over, once for each kind of dot product: first every block with its
// values as bytes, then every block with them as 16-bit integers, each four in the order 0, 2, 1, 3.
// After its values a block has a summary: all that a product needs besides.
import { BLOCK_VALUES } from "./records";
import { flagNonFinite, swapHalves, swapNeighbours } from "./simd";

export const SUMMARY_BYTES: usize = 32;
export const NARROW_BYTES: usize = BLOCK_VALUES + SUMMARY_BYTES;
export const WIDE_BYTES: usize = 2 * BLOCK_VALUES + SUMMARY_BYTES;

// The summary starts with the scale. Each of these has three words: for values 0 to 15, 16 to 31, and all of them.
/** Two 16-bit integers: minus the sum of the first two values of each four, and of the last two. */
export const LANE_SUMS_AT: usize = 4;
/** The scale times the sum of the values. */
export const TOTALS_AT: usize = 16;
/** Only in a row's first summary. */
const HEAVIEST_LANE_AT: usize = BLOCK_VALUES + 28;

/** The most that the magnitudes of a lane's eight codes add up to, in any sixteen of the row. */
/* @inline */ export function heaviestLane(row: usize): i32 {
  return load<i32>(row, HEAVIEST_LANE_AT);
}

/* @inline */ function magnitudeBits(from: usize): v128 {
  const first = i32x4.max_s(f32x4.abs(v128.load(from)), f32x4.abs(v128.load(from, 16)));
  return i32x4.max_s(first, i32x4.max_s(f32x4.abs(v128.load(from, 32)), f32x4.abs(v128.load(from, 48))));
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

/* @inline */ function storeWide(to: usize, codes: v128): void {
  const ordered = i8x16.shuffle(codes, codes, 0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
  v128.store(to, i16x8.extend_low_i8x16_s(ordered));
  v128.store(to, i16x8.extend_high_i8x16_s(ordered), 16);
}

/** The two lane sums of sixteen codes, in every word. */
/* @inline */ function laneSums(codes: v128): v128 {
  const pairs = i16x8.extadd_pairwise_i8x16_s(codes);
  const folded = i16x8.add(pairs, swapHalves(pairs));
  return i16x8.add(folded, swapNeighbours(folded));
}

/* @inline */ function storeSummary(to: usize, scale: f32, sums: v128, totals: v128): void {
  store<f32>(to, scale);
  v128.store(to, sums, LANE_SUMS_AT, 4);
  v128.store(to, totals, TOTALS_AT);
}

export function quantizeRow(to: usize, from: usize, width: usize): void {
  const end = from + 4 * width;
  const row = to;
  let heaviest = i16x8.splat(0);
  let wide = to + (width / BLOCK_VALUES) * NARROW_BYTES;
  do {
    // Compared as integers, a NaN is the largest magnitude of all, so it cannot hide.
    let largest = i32x4.max_s(magnitudeBits(from), magnitudeBits(from + 64));
    largest = i32x4.max_s(largest, swapHalves(largest));
    largest = i32x4.max_s(largest, swapNeighbours(largest));
    if (i32x4.extract_lane(largest, 0) >= 0x7f800000) flagNonFinite();
    const scale = f32x4.extract_lane(largest, 0) / 127;
    const divisor = f32x4.splat(scale > 0 ? scale : 1);

    const first = sixteenCodes(from, divisor);
    const last = sixteenCodes(from + 64, divisor);
    v128.store(to, first);
    v128.store(to, last, 16);
    storeWide(wide, first);
    storeWide(wide + 32, last);

    heaviest = i16x8.max_s(heaviest, i16x8.max_s(laneSums(i8x16.abs(first)), laneSums(i8x16.abs(last))));
    const firstSums = laneSums(first);
    const lastSums = laneSums(last);
    const halves = i32x4.shuffle(firstSums, lastSums, 0, 4, 1, 5);
    const sums = i64x2.shuffle(halves, i16x8.add(firstSums, lastSums), 0, 2);
    const totals = f32x4.mul(f32x4.convert_i32x4_s(i32x4.extadd_pairwise_i16x8_s(sums)), f32x4.splat(scale));
    storeSummary(to + BLOCK_VALUES, scale, i16x8.neg(sums), totals);
    storeSummary(wide + 2 * BLOCK_VALUES, scale, i16x8.neg(sums), totals);

    from += 4 * BLOCK_VALUES;
    to += NARROW_BYTES;
    wide += WIDE_BYTES;
  } while (from < end);
  store<i32>(row, max<i32>(i16x8.extract_lane_s(heaviest, 0), i16x8.extract_lane_s(heaviest, 1)), HEAVIEST_LANE_AT);
}
