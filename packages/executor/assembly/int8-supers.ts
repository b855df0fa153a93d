// The int8 matmuls' way with *two levels* of scales: a float for a record of 256 values, and a small integer for each run.
// The integer goes into the multiplication that widens a run's sums, at no cost. A record's runs add up to its *part*,
// and its float scale and its offsets are applied once, at its end. Rows and panels do that in the same order.
import { NARROW_BYTES, TOTALS_AT } from "./quantize";
import { BLOCK_VALUES, superOffsetOf, superScaleOf, Type } from "./records";
import { after, clear, madd, pick, storeEight, TILE_BYTES, TILE_ROWS } from "./simd";

const RECORD_BLOCKS: usize = 8;
/** A record's share of a row of activations. */
export const RECORD_X_BYTES: usize = RECORD_BLOCKS * NARROW_BYTES;
/** Where a block of activations has its scale times its sum. */
const X_TOTAL_AT: usize = BLOCK_VALUES + TOTALS_AT + 8;

// A panel ends with a *tail* for each record: four rows' parts, the super scales and offsets, and each block's offsets.
const SCALES_AT: usize = 4 * TILE_BYTES;
const SUPER_OFFSETS_AT: usize = 5 * TILE_BYTES;
const OFFSETS_AT: usize = 6 * TILE_BYTES;
export const TAIL_BYTES: usize = 16 * TILE_BYTES;

/* @inline */ export function tailsOf(panel: usize, columns: usize): usize {
  return panel + 16 * columns;
}

/** The eight rows' integer scales of a block's first (0) or second (1) run, in 16 bits each. */
/* @inline */ export function groupScalesOf<L>(layout: L, record: usize, column: usize, run: i32): v128 {
  const plane = record + layout.groupScalesAt;
  const block = column / BLOCK_VALUES;
  const isHalved = layout.groupScalesGroup === 16;
  if (layout.groupScalesType === Type.I8)
    return v128.load8x8_s(plane + (isHalved ? 2 * block + run : block) * TILE_ROWS);
  const pairs = v128.load8x8_u(plane + (isHalved ? block : block / 2) * TILE_ROWS);
  const doubled = i16x8.shr_u(i16x8.add(pairs, pairs), 4 * (isHalved ? run : <i32>block % 2));
  return v128.or(v128.and(doubled, i16x8.splat(30)), i16x8.splat(1));
}

/** Those of four rows, each in both halves of a word. */
/* @inline */ export function scalesAsPairs(scales: v128, half: i32): v128 {
  if (half === 0) return pick(scales, i8x16(0, 1, 0, 1, 4, 5, 4, 5, 8, 9, 8, 9, 12, 13, 12, 13));
  return pick(scales, i8x16(2, 3, 2, 3, 6, 7, 6, 7, 10, 11, 10, 11, 14, 15, 14, 15));
}

/** It starts with the eight rows' offsets of a block, a byte each. */
/* @inline */ function groupOffsetsOf<L>(layout: L, record: usize, column: usize): v128 {
  return v128.load(record + layout.groupOffsetsAt + (column / BLOCK_VALUES) * TILE_ROWS);
}

/* @inline */ function offsetsAsFloats(offsets: v128, half: i32): v128 {
  const places = half === 0 ? i32x4(-256, -254, -252, -250) : i32x4(-255, -253, -251, -249);
  return f32x4.convert_i32x4_s(pick(offsets, places));
}

/* @inline */ function recordScale<L>(layout: L, record: usize, half: i32): v128 {
  const scale = superScaleOf<L>(layout, record, half);
  return layout.factor === 1 ? scale : f32x4.mul(scale, f32x4.splat(layout.factor));
}

/** Adds eight floats times their scales to the totals at `to`. */
/* @inline */ function addScaled(to: usize, first: v128, last: v128, scale0: v128, scale1: v128): void {
  storeEight(to, madd(first, scale0, v128.load(to)), madd(last, scale1, v128.load(to, 16)));
}

/* @inline */ function takePart(to: usize, part: usize, scale0: v128, scale1: v128): void {
  addScaled(to, v128.load(part), v128.load(part, 16), scale0, scale1);
  storeEight(part, f32x4.splat(0), f32x4.splat(0));
}

/** Where one or two rows keep their parts, and their sums of offsets, after their totals. */
export const PARTS_AT: usize = 2 * TILE_BYTES;
const OFFSET_SUMS_AT: usize = 4 * TILE_BYTES;
export const ROWS_BYTES: usize = 6 * TILE_BYTES;

/** Adds the offsets of a record's block to the sums of one row or two, whose blocks are at `a` and `b`. */
/* @inline */ export function addOffsets<L>(
  layout: L,
  twoRows: bool,
  to: usize,
  record: usize,
  column: usize,
  a: usize,
  b: usize,
): void {
  const offsets = groupOffsetsOf<L>(layout, record, column);
  const first = offsetsAsFloats(offsets, 0);
  const last = offsetsAsFloats(offsets, 1);
  let total = v128.load32_splat(a + X_TOTAL_AT);
  addScaled(to + OFFSET_SUMS_AT, first, last, total, total);
  if (twoRows) {
    total = v128.load32_splat(b + X_TOTAL_AT);
    addScaled(to + OFFSET_SUMS_AT + TILE_BYTES, first, last, total, total);
  }
}

/** Moves the parts and the offsets of one row, or of two, into their totals. */
/* @inline */ export function finishRecord<L>(layout: L, twoRows: bool, to: usize, record: usize): void {
  let first = recordScale<L>(layout, record, 0);
  let last = recordScale<L>(layout, record, 1);
  takePart(to, to + PARTS_AT, first, last);
  if (twoRows) takePart(to + TILE_BYTES, to + PARTS_AT + TILE_BYTES, first, last);
  if (layout.offset) {
    first = superOffsetOf<L>(layout, record, 0);
    last = superOffsetOf<L>(layout, record, 1);
    takePart(to, to + OFFSET_SUMS_AT, first, last);
    if (twoRows) takePart(to + TILE_BYTES, to + OFFSET_SUMS_AT + TILE_BYTES, first, last);
  }
}

/* @inline */ export function unpackTail<L>(layout: L, tail: usize, record: usize): void {
  clear(tail, SCALES_AT);
  storeEight(tail + SCALES_AT, recordScale<L>(layout, record, 0), recordScale<L>(layout, record, 1));
  if (layout.offset) {
    storeEight(tail + SUPER_OFFSETS_AT, superOffsetOf<L>(layout, record, 0), superOffsetOf<L>(layout, record, 1));
    for (let block: usize = 0; block < RECORD_BLOCKS; block++) {
      const offsets = groupOffsetsOf<L>(layout, record, block * BLOCK_VALUES);
      storeEight(tail + OFFSETS_AT + block * TILE_BYTES, offsetsAsFloats(offsets, 0), offsetsAsFloats(offsets, 1));
    }
  }
}

/** As `finishRecord`, for each record of a panel and its four rows. */
export function finishTails(
  to: usize,
  tail: usize,
  columns: usize,
  hasOffsets: bool,
  a: usize,
  b: usize,
  c: usize,
  d: usize,
): void {
  for (let at = X_TOTAL_AT; at < (columns / BLOCK_VALUES) * NARROW_BYTES; tail += TAIL_BYTES) {
    let first = v128.load(tail, SCALES_AT);
    let last = v128.load(tail, SCALES_AT + 16);
    /* @unroll */ for (let row = 0; row < 4; row++) {
      takePart(to + row * TILE_BYTES, tail + row * TILE_BYTES, first, last);
    }
    const end = at + RECORD_X_BYTES;
    if (hasOffsets) {
      let total = f32x4.splat(0),
        a0 = total,
        a1 = total,
        b0 = total,
        b1 = total,
        c0 = total,
        c1 = total,
        d0 = total,
        d1 = total;
      let offsets = tail;
      do {
        first = v128.load(offsets, OFFSETS_AT);
        last = v128.load(offsets, OFFSETS_AT + 16);
        total = v128.load32_splat(a + at);
        a0 = madd(first, total, a0);
        a1 = madd(last, total, a1);
        total = after(a1, v128.load32_splat(b + at));
        b0 = madd(first, total, b0);
        b1 = madd(last, total, b1);
        total = after(b1, v128.load32_splat(c + at));
        c0 = madd(first, total, c0);
        c1 = madd(last, total, c1);
        total = after(c1, v128.load32_splat(d + at));
        d0 = madd(first, total, d0);
        d1 = madd(last, total, d1);
        offsets += TILE_BYTES;
        at += NARROW_BYTES;
      } while (at !== end);
      first = v128.load(tail, SUPER_OFFSETS_AT);
      last = v128.load(tail, SUPER_OFFSETS_AT + 16);
      addScaled(to, a0, a1, first, last);
      addScaled(to + TILE_BYTES, b0, b1, first, last);
      addScaled(to + 2 * TILE_BYTES, c0, c1, first, last);
      addScaled(to + 3 * TILE_BYTES, d0, d1, first, last);
    }
    at = end;
  }
}
