// to += sign·aᵀ·b, for matrices of up to DEPTH lines. Strides count bytes. Widths are multiples of 8.

import { add, addShare, all, div, mul } from "../lanes";

export const DEPTH: i32 = 256;
export const MAX_WIDTH: i32 = 1024;
/** The largest integer of which DEPTH squares fit an i32. */
const LARGEST: f32 = 2896;

/** An operand in strips of 8 columns, each whole: a line of 8 floats, or of 8 pairs of i16, after another. */
const STRIP_BYTES: usize = 32 * DEPTH;
const LEFT: usize = memory.data(4 * DEPTH * MAX_WIDTH, 64);
const RIGHT: usize = memory.data(4 * DEPTH * MAX_WIDTH, 64);
/** What each column's packed values are to be multiplied by. */
const LEFT_UNITS: usize = memory.data(4 * MAX_WIDTH, 16);
const RIGHT_UNITS: usize = memory.data(4 * MAX_WIDTH, 16);

function packFloats(to: usize, units: usize, from: usize, stride: usize, depth: usize, width: usize): void {
  for (let at: usize = 0; at < 4 * width; at += 16) v128.store(units + at, all(1));
  for (const end = to + 32 * depth; to < end; to += 32, from += stride) {
    for (let at: usize = 0, strip = to; at < 4 * width; at += 32, strip += STRIP_BYTES) {
      v128.store(strip, v128.load(from + at));
      v128.store(strip, v128.load(from + at, 16), 16);
    }
  }
}

/** Two lines' values as the halves of a word. Adding 1.5·2²³ leaves the nearest integer in the low bits. */
/* @inline */ function pairOf(even: v128, odd: v128, inverse: v128, rounder: v128): v128 {
  const low = add(mul(even, inverse), rounder);
  const high = add(mul(odd, inverse), rounder);
  return i16x8.shuffle(low, i32x4.shl(high, 16), 0, 9, 2, 11, 4, 13, 6, 15);
}

/** Each column is scaled by itself, so that an outlier costs the others nothing. */
function packIntegers(to: usize, units: usize, from: usize, stride: usize, depth: usize, width: usize): void {
  const bytes: usize = 4 * width;
  const rounder = all(12582912);
  for (let at: usize = 0; at < bytes; at += 16) v128.store(units + at, all(1e-30));
  for (let line = from, end = from + depth * stride; line < end; line += stride) {
    for (let at: usize = 0; at < bytes; at += 16) {
      v128.store(units + at, f32x4.pmax(v128.load(units + at), f32x4.abs(v128.load(line + at))));
    }
  }
  for (let at: usize = 0; at < bytes; at += 16) v128.store(units + at, div(all(LARGEST), v128.load(units + at)));
  for (let line: usize = 0; line < depth; line += 2, to += 32, from += 2 * stride) {
    const hasOdd = line + 1 < depth;
    for (let at: usize = 0; at < bytes; at += 16) {
      const odd = hasOdd ? v128.load(from + stride + at) : all(0);
      const pair = pairOf(v128.load(from + at), odd, v128.load(units + at), rounder);
      v128.store(to + (at / 32) * STRIP_BYTES + (at & 16), pair);
    }
  }
  for (let at: usize = 0; at < bytes; at += 16) v128.store(units + at, div(all(1), v128.load(units + at)));
}

/* @inline */ function accumulate(sum: v128, left: v128, right: v128, coarse: bool): v128 {
  return coarse ? i32x4.add(sum, i32x4.dot_i16x8_s(left, right)) : add(sum, mul(left, right));
}

/* @inline */ function addLine(
  to: usize,
  unit: usize,
  low: v128,
  high: v128,
  units: usize,
  sign: v128,
  coarse: bool,
): void {
  const first = mul(coarse ? f32x4.convert_i32x4_s(low) : low, mul(sign, v128.load(units)));
  const second = mul(coarse ? f32x4.convert_i32x4_s(high) : high, mul(sign, v128.load(units, 16)));
  v128.store(to, addShare(v128.load(to), unit, first));
  v128.store(to, addShare(v128.load(to, 16), unit, second), 16);
}

/** Four rows by eight columns of the result, held in registers. `Item` is what the operands are packed as. */
function addTile<Item>(to: usize, stride: usize, row: usize, column: usize, lines: usize, sign: f32): void {
  const coarse = isInteger<Item>();
  let a0 = all(0),
    a1 = a0,
    b0 = a0,
    b1 = a0,
    c0 = a0,
    c1 = a0,
    d0 = a0,
    d1 = a0;
  let left = LEFT + (row / 8) * STRIP_BYTES + 4 * (row & 4);
  let right = RIGHT + (column / 8) * STRIP_BYTES;
  const end = right + 32 * lines;
  do {
    const low = v128.load(right);
    const high = v128.load(right, 16);
    let value = v128.load32_splat(left);
    a0 = accumulate(a0, value, low, coarse);
    a1 = accumulate(a1, value, high, coarse);
    value = v128.load32_splat(left, 4);
    b0 = accumulate(b0, value, low, coarse);
    b1 = accumulate(b1, value, high, coarse);
    value = v128.load32_splat(left, 8);
    c0 = accumulate(c0, value, low, coarse);
    c1 = accumulate(c1, value, high, coarse);
    value = v128.load32_splat(left, 12);
    d0 = accumulate(d0, value, low, coarse);
    d1 = accumulate(d1, value, high, coarse);
    left += 32;
    right += 32;
  } while (right !== end);
  to += row * stride + 4 * column;
  const unit = LEFT_UNITS + 4 * row;
  const units = RIGHT_UNITS + 4 * column;
  addLine(to, unit, a0, a1, units, all(sign), coarse);
  addLine(to + stride, unit + 4, b0, b1, units, all(sign), coarse);
  addLine(to + 2 * stride, unit + 8, c0, c1, units, all(sign), coarse);
  addLine(to + 3 * stride, unit + 12, d0, d1, units, all(sign), coarse);
}

/** `coarse` rounds the operands to 12 bits, for twice the speed. `upper` leaves out what is below the diagonal. */
export function addProduct(
  to: usize,
  toStride: usize,
  a: usize,
  aStride: usize,
  b: usize,
  bStride: usize,
  depth: usize,
  rows: usize,
  columns: usize,
  sign: f32,
  coarse: bool,
  upper: bool,
): void {
  if (coarse) {
    packIntegers(LEFT, LEFT_UNITS, a, aStride, depth, rows);
    packIntegers(RIGHT, RIGHT_UNITS, b, bStride, depth, columns);
  } else {
    packFloats(LEFT, LEFT_UNITS, a, aStride, depth, rows);
    packFloats(RIGHT, RIGHT_UNITS, b, bStride, depth, columns);
  }
  for (let row: usize = 0; row < rows; row += 4) {
    for (let column: usize = upper ? row & ~7 : 0; column < columns; column += 8) {
      if (coarse) addTile<i16>(to, toStride, row, column, (depth + 1) / 2, sign);
      else addTile<f32>(to, toStride, row, column, depth, sign);
    }
  }
}
