// The search behind every block format's encoder. It knows layouts, not formats.

import { all } from "../lanes";
import { offsetGrid, scaleGrid } from "./grid";
import { forgetBest, sweep } from "./group-search";
import {
  groupSize,
  highestMultiple,
  OFFSETS,
  SCALES,
  SUPER_OFFSETS,
  SUPER_SCALES,
  trials,
  VALUES,
  WEIGHTS,
} from "./job";
import { writeCodes, writePlanes } from "./pack";
import { loadQuad, quadAt } from "./quad";
import { searchSuperGroup } from "./super-search";

export * from "./job";

const SUPER_GROUP = 256;

function encodeGroups(count: i32): void {
  const quad = quadAt(0);
  scaleGrid.useFloats();
  offsetGrid.useFloats();
  for (let start = 0, group = 0; start < count; start += 4 * groupSize, group += 4) {
    loadQuad(quad, VALUES + 4 * start, WEIGHTS + 4 * start);
    forgetBest(quad);
    sweep(quad, trials);
    writeCodes(quad, start);
    v128.store(SCALES + 4 * group, quad.scale);
    v128.store(OFFSETS + 4 * group, quad.offset);
  }
}

function encodeSuperGroups(count: i32): void {
  const quadSize = 4 * groupSize;
  const quads = SUPER_GROUP / quadSize;
  for (let start = 0, group = 0; start < count; start += SUPER_GROUP) {
    for (let index = 0; index < quads; index++) {
      const byte = 4 * (start + index * quadSize);
      loadQuad(quadAt(index), VALUES + byte, WEIGHTS + byte);
    }
    searchSuperGroup(quads);
    store<f32>(SUPER_SCALES + 4 * (start / SUPER_GROUP), scaleGrid.unit);
    store<f32>(SUPER_OFFSETS + 4 * (start / SUPER_GROUP), offsetGrid.unit);
    for (let index = 0; index < quads; index++, group += 4) {
      const quad = quadAt(index);
      writeCodes(quad, start + index * quadSize);
      v128.store(SCALES + 4 * group, scaleGrid.multipleFor(quad.scale));
      v128.store(OFFSETS + 4 * group, offsetGrid.multipleFor(quad.offset));
    }
  }
}

/** Whether the first `count` values all lie from `least` to `greatest`. NaN does not. */
export function allWithin(count: i32, least: f32, greatest: f32): bool {
  const low = all(least);
  const high = all(greatest);
  let within = i32x4.splat(-1);
  for (let at = VALUES, end = at + 4 * count; at < end; at += 32) {
    const even = v128.load(at);
    const odd = v128.load(at, 16);
    // `pmin` and `pmax` keep a NaN only from their first operand, so each half is first once.
    const fits = v128.and(f32x4.ge(f32x4.pmin(even, odd), low), f32x4.le(f32x4.pmax(odd, even), high));
    within = v128.and(within, fits);
  }
  return i32x4.all_true(within);
}

/** Encodes the first `count` values. Lanes past the last group work on stale values, which nothing reads. */
export function encode(count: i32): void {
  if (highestMultiple === 0) encodeGroups(count);
  else encodeSuperGroups(count);
  writePlanes(count);
}
