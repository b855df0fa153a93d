// The int8 matmuls' way with *two levels* of scales: a float for a record of 256 values, and a small integer for each run.
// The integer goes into the multiplication that widens a run's sums, at no cost. A record's runs add up to its *part*,
// and its float scale and its offsets are applied once, at its end. Rows and panels do that in the same order.
import { NARROW_BYTES, TOTALS_AT } from "./quantize";
import { BLOCK_VALUES, superOffsetOf, superScaleOf, Type } from "./records";
import { after, madd, pick, storeEight, TILE_BYTES, TILE_ROWS } from "./simd";

export const RECORD_BLOCKS: usize = 8;
/** A record's share of a row of activations. */
const RECORD_X_BYTES: usize = RECORD_BLOCKS * NARROW_BYTES;
/** Where a block of activations has its scale times its sum. */
const X_TOTAL_AT: usize = BLOCK_VALUES + TOTALS_AT + 8;

// A panel's *head* has four rows' parts, then room for the integers of a block's first run. Each record's runs have a
// *tail*: the super scales, then any super offsets and each block's offsets.
const PANEL_PARTS_BYTES: usize = 4 * TILE_BYTES;
export const PANEL_HEAD_BYTES: usize = 2 * PANEL_PARTS_BYTES;
const SUPER_OFFSETS_AT: usize = TILE_BYTES;
const OFFSETS_AT: usize = 2 * TILE_BYTES;

/* @inline */ export function tailBytes(hasOffsets: bool): usize {
  return hasOffsets ? OFFSETS_AT + RECORD_BLOCKS * TILE_BYTES : TILE_BYTES;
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
  storeEight(tail, recordScale<L>(layout, record, 0), recordScale<L>(layout, record, 1));
  if (layout.offset) {
    storeEight(tail + SUPER_OFFSETS_AT, superOffsetOf<L>(layout, record, 0), superOffsetOf<L>(layout, record, 1));
    for (let block: usize = 0; block < RECORD_BLOCKS; block++) {
      const offsets = groupOffsetsOf<L>(layout, record, block * BLOCK_VALUES);
      storeEight(tail + OFFSETS_AT + block * TILE_BYTES, offsetsAsFloats(offsets, 0), offsetsAsFloats(offsets, 1));
    }
  }
}

/* @inline */ function withRecord(totals: v128, part: v128, scale: v128, offsetSums: v128, superOffset: v128): v128 {
  return madd(offsetSums, superOffset, madd(part, scale, totals));
}

/** As `finishRecord`, for a panel's four rows, whose blocks of the record end at `a`, `b`, `c` and `d`. Their parts follow their totals. */
/* @inline */ export function finishTail(
  hasOffsets: bool,
  to: usize,
  tail: usize,
  a: usize,
  b: usize,
  c: usize,
  d: usize,
): void {
  const none = f32x4.splat(0);
  if (hasOffsets) {
    let total = none,
      a0 = none,
      a1 = none,
      b0 = none,
      b1 = none,
      c0 = none,
      c1 = none,
      d0 = none,
      d1 = none;
    /* @unroll */ for (let block = 0; block < 8; block++) {
      const first = v128.load(tail, OFFSETS_AT + 32 * block);
      const last = v128.load(tail, OFFSETS_AT + 32 * block + 16);
      const back = RECORD_X_BYTES - X_TOTAL_AT - NARROW_BYTES * <usize>block;
      total = after(after(d0, d1), v128.load32_splat(a - back));
      a0 = madd(first, total, a0);
      a1 = madd(last, total, a1);
      total = after(after(a0, a1), v128.load32_splat(b - back));
      b0 = madd(first, total, b0);
      b1 = madd(last, total, b1);
      total = after(after(b0, b1), v128.load32_splat(c - back));
      c0 = madd(first, total, c0);
      c1 = madd(last, total, c1);
      total = after(after(c0, c1), v128.load32_splat(d - back));
      d0 = madd(first, total, d0);
      d1 = madd(last, total, d1);
    }
    let scale = after(after(d0, d1), v128.load(tail));
    let superOffset = v128.load(tail, SUPER_OFFSETS_AT);
    v128.store(to, withRecord(v128.load(to), v128.load(to, PANEL_PARTS_BYTES), scale, a0, superOffset));
    v128.store(to, withRecord(v128.load(to, 32), v128.load(to, PANEL_PARTS_BYTES + 32), scale, b0, superOffset), 32);
    v128.store(to, withRecord(v128.load(to, 64), v128.load(to, PANEL_PARTS_BYTES + 64), scale, c0, superOffset), 64);
    v128.store(to, withRecord(v128.load(to, 96), v128.load(to, PANEL_PARTS_BYTES + 96), scale, d0, superOffset), 96);
    scale = v128.load(tail, 16);
    superOffset = v128.load(tail, SUPER_OFFSETS_AT + 16);
    v128.store(to, withRecord(v128.load(to, 16), v128.load(to, PANEL_PARTS_BYTES + 16), scale, a1, superOffset), 16);
    v128.store(to, withRecord(v128.load(to, 48), v128.load(to, PANEL_PARTS_BYTES + 48), scale, b1, superOffset), 48);
    v128.store(to, withRecord(v128.load(to, 80), v128.load(to, PANEL_PARTS_BYTES + 80), scale, c1, superOffset), 80);
    v128.store(to, withRecord(v128.load(to, 112), v128.load(to, PANEL_PARTS_BYTES + 112), scale, d1, superOffset), 112);
  }
  /* @unroll */ for (let vector = 0; vector < 8; vector++) {
    const at = 16 * vector;
    if (!hasOffsets)
      v128.store(to, madd(v128.load(to, PANEL_PARTS_BYTES + at), v128.load(tail, at & 16), v128.load(to, at)), at);
    v128.store(to, none, PANEL_PARTS_BYTES + at);
  }
}
