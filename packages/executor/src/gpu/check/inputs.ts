// Seeded inputs on which a right kernel's error bound is tight, and a wrong one's mistake is large.
import type { Sampling } from "../../backend/backend.js";
import { times } from "../../base/counting.js";
import { drawBits, drawKey, gumbelOf, mix } from "../../base/gumbel.js";
import { BLOCK } from "../packing.js";

/** Every activation is an int8 code times this, so f32, f16 and `int8/g32` all hold it exactly. */
export const CODE_SCALE = 2 ** -6;
/** An input's rows repeat after this many, so that the reference computes a few and every row can be compared. */
export const PATTERNS = 3;
const CONTENDERS = 48;
/** The logit of every other token: too low to be drawn, which spares the reference a sort of the vocabulary. */
const LOW_LOGIT = -1000;

/** From 0.5 to 2 in size, so that no term is lost among the rest, and attention's scores spread over several units. */
function activation(bits: number): number {
  return (bits & 1 ? -CODE_SCALE : CODE_SCALE) * (32 + ((bits >>> 1) % 96));
}

export function denseRow(width: number, seed: number): Float32Array {
  const row = new Float32Array(width);
  for (let i = 0; i < width; i++) row[i] = activation(mix(seed + i));
  return row;
}

/** A dense row with four significant bits to a value, which the one-byte formats hold exactly. */
export function coarseRow(width: number, seed: number): Float32Array {
  const words = new Uint32Array(denseRow(width, seed).buffer);
  return new Float32Array(words.map((word) => word & 0xfff00000).buffer);
}

/** Scales that differ, so that reading the wrong one shows. A coarse row is exact under each. */
export function coarseScale(seed: number): number {
  return CODE_SCALE * 2 ** (mix(seed) % 3);
}

/**
 * One value in each block, at a place that moves from block to block, and in the row's last column. A bound grows
 * with the square of the number of terms: on a dense row it would pass f16 sums. Alone in its block, a value has
 * the code ±127 however a norm has scaled it, so quantizing leaves no doubt.
 */
export function sparseRow(width: number, seed: number): Float32Array {
  const row = new Float32Array(width);
  for (let start = 0; start < width; start += BLOCK) {
    const place = start + BLOCK < width ? start + ((seed + (5 * start) / BLOCK) % BLOCK) : width - 1;
    row[place] = activation(mix(seed + start));
  }
  return row;
}

/**
 * A few contenders from all over the vocabulary. For a greedy choice, two tie for the lead. For a draw, each logit all
 * but cancels its token's noise, so the least likely token that the filters keep wins, and only by a little.
 */
export function logitsRow(
  width: number,
  seed: number,
  { temperature, seed: drawSeed }: Sampling,
  position: number,
): Float32Array {
  const row = new Float32Array(width).fill(LOW_LOGIT);
  const key = drawKey(drawSeed, position);
  const contenders = [width - 1, ...times(CONTENDERS, (i) => mix(seed + i) % width)];
  for (const [index, token] of contenders.entries()) {
    if (temperature > 0) row[token] = -0.95 * temperature * gumbelOf(drawBits(key, token));
    else row[token] = index < 2 ? 2 : activation(mix(seed - index));
  }
  return row;
}

/** Routes spread from the first expert to the last, so that each part of a large weight is read. */
export function routesRow(experts: number, used: number, shift: number): Float32Array {
  const row = denseRow(2 * used, shift);
  for (let route = 0; route < used; route++)
    row[route] = (Math.floor((route * experts) / used) + shift * (experts - 1)) % experts;
  return row;
}

/** A router's logits that choose the experts of `routesRow`, the last first. */
export function routerRow(experts: number, used: number, shift: number): Float32Array {
  const row = denseRow(experts, shift);
  const highest = Math.max(...row);
  for (const [route, expert] of routesRow(experts, used, shift).subarray(0, used).entries())
    row[expert] = highest + (1 + route) / 8;
  return row;
}

/** Blocks spread evenly over those that end at or before a position. */
export function selectionRow({ block, count }: { block: number; count: number }, position: number): Float32Array {
  const whole = Math.floor((position + 1) / block);
  const listed = Math.min(whole, count);
  return new Float32Array(count).map((_, i) => (i < listed ? Math.floor((i * whole) / listed) : 0));
}
