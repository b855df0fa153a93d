// Turns chosen scales into codes, and codes into the planes of the execution layout.

import { add, all, div, mul, sub, where } from "../lanes";
import {
  CODES,
  groupSize,
  HIGH_PLANE,
  hasTable,
  highBits,
  highestLevel,
  LOW_PLANE,
  lowBits,
  lowestLevel,
  NEAREST_CODES,
  zero,
} from "./job";
import { Quad } from "./quad";
import { lookUp } from "./table";

/** Adding this leaves a small number, rounded, in the low bits of the sum. */
const INTEGER_IN_LOW_BITS: f32 = 12582912;

/* @inline */ function positionOf(value: v128, offset: v128, inverse: v128, lowest: v128, highest: v128): v128 {
  return f32x4.pmin(f32x4.pmax(mul(sub(value, offset), inverse), lowest), highest);
}

/* @inline */ function codeInTable(position: v128): v128 {
  return lookUp(NEAREST_CODES, position);
}

/** The codes in the low bits of four vectors' lanes, as one word a lane. */
/* @inline */ function joinCodes(a: v128, b: v128, c: v128, d: v128, mask: v128): v128 {
  const front = v128.or(v128.and(a, mask), i32x4.shl(v128.and(b, mask), 8));
  return v128.or(front, v128.or(i32x4.shl(v128.and(c, mask), 16), i32x4.shl(d, 24)));
}

/** Writes the codes of a quad whose first value is the call's value number `start`. */
export function writeCodes(quad: Quad, start: i32): void {
  const size = <usize>groupSize;
  const inverse = where(f32x4.eq(quad.scale, all(0)), all(0), div(all(1), quad.scale));
  const offset = quad.offset;
  const lowest = all(lowestLevel);
  const highest = all(highestLevel);
  const toCode = all(INTEGER_IN_LOW_BITS + <f32>zero);
  const mask = i32x4.splat((1 << (lowBits + highBits)) - 1);
  for (let from = quad.values, to = CODES + start, end = to + size; to < end; from += 64, to += 4) {
    const a = positionOf(v128.load(from), offset, inverse, lowest, highest);
    const b = positionOf(v128.load(from, 16), offset, inverse, lowest, highest);
    const c = positionOf(v128.load(from, 32), offset, inverse, lowest, highest);
    const d = positionOf(v128.load(from, 48), offset, inverse, lowest, highest);
    const words = hasTable
      ? joinCodes(codeInTable(a), codeInTable(b), codeInTable(c), codeInTable(d), mask)
      : joinCodes(add(a, toCode), add(b, toCode), add(c, toCode), add(d, toCode), mask);
    store<i32>(to, i32x4.extract_lane(words, 0));
    store<i32>(to + size, i32x4.extract_lane(words, 1));
    store<i32>(to + size * 2, i32x4.extract_lane(words, 2));
    store<i32>(to + size * 3, i32x4.extract_lane(words, 3));
  }
}

/** Fills a plane with `bits` bits of each code, from bit `shift` up, by folding eight words in half until they fit. */
function writePlane(plane: usize, count: i32, bits: i32, shift: i32): void {
  if (bits === 8) {
    memory.copy(plane, CODES, count);
    return;
  }
  const mask = i32x4.splat(0x01010101 * ((1 << bits) - 1));
  for (let from = CODES, end = from + count; from < end; from += 32, plane += 4 * bits) {
    const front = v128.and(i32x4.shr_u(v128.load(from), shift), mask);
    const back = v128.and(i32x4.shr_u(v128.load(from, 16), shift), mask);
    const four = v128.or(front, i32x4.shl(back, 4));
    const two = v128.or(four, i32x4.shl(i32x4.shuffle(four, four, 2, 3, 2, 3), 2));
    if (bits === 4) v128.store(plane, four);
    else if (bits === 2) v128.store64_lane(plane, two, 0);
    else store<i32>(plane, i32x4.extract_lane(two, 0) | (i32x4.extract_lane(two, 1) << 1));
  }
}

/** Packs the first `count` codes. */
export function writePlanes(count: i32): void {
  writePlane(LOW_PLANE, count, lowBits, 0);
  if (highBits > 0) writePlane(HIGH_PLANE, count, highBits, lowBits);
}
