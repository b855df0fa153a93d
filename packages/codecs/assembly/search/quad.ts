import { add, addShare, all, clamp, div, interleave, mul, sub, where } from "../lanes";
import {
  groupSize,
  hasOffset,
  hasTable,
  highestLevel,
  isWeighted,
  lowestLevel,
  NEAREST_LEVELS,
  smallestNormal,
} from "./job";
import { lookUp } from "./table";

export const MAX_GROUP: usize = 256;

/** Four groups, one in each lane, so that no step of a search has to add across lanes or branch on a value. */
@unmanaged
export class Quad {
  least: v128;
  greatest: v128;
  /** Errors are counted in squares of this, so that they neither overflow nor vanish. */
  magnitude: v128;
  totalWeight: v128;

  // The best choice so far.
  scale: v128;
  offset: v128;
  error: v128;
  /** The measurement whose levels it goes with. */
  bestStep: v128;
  bestOrigin: v128;

  // The last measurement: its scale and offset, and weighted sums over the levels l and the residuals r, in steps.
  step: v128;
  origin: v128;
  l: v128;
  r: v128;
  ll: v128;
  lr: v128;
  rr: v128;

  @inline get values(): usize {
    return changetype<usize>(this) + offsetof<Quad>();
  }

  @inline get weights(): usize {
    return this.values + 16 * MAX_GROUP;
  }
}

const QUAD_BYTES = offsetof<Quad>() + 2 * 16 * MAX_GROUP;
/** A super-group has at most 16 groups. */
const QUADS = memory.data(4 * <i32>QUAD_BYTES, 16);

export function quadAt(index: i32): Quad {
  return changetype<Quad>(QUADS + QUAD_BYTES * index);
}

export function findExtremes(quad: Quad): void {
  const bytes = <usize>groupSize * 16;
  let least = v128.load(quad.values);
  let greatest = least;
  for (let at = quad.values, end = at + bytes; at < end; at += 32) {
    const even = v128.load(at);
    const odd = v128.load(at, 16);
    least = f32x4.pmin(least, f32x4.pmin(even, odd));
    greatest = f32x4.pmax(greatest, f32x4.pmax(even, odd));
  }
  quad.least = least;
  quad.greatest = greatest;
  quad.magnitude = f32x4.pmax(all(smallestNormal), f32x4.pmax(greatest, f32x4.neg(least)));
}

export function loadQuad(quad: Quad, values: usize, weights: usize): void {
  const bytes = <usize>groupSize * 16;
  interleave(values, quad.values, groupSize);
  findExtremes(quad);

  quad.totalWeight = all(<f32>groupSize);
  if (!isWeighted) return;
  interleave(weights, quad.weights, groupSize);
  let total = all(0);
  for (let at = quad.weights, end = at + bytes; at < end; at += 16) total = add(total, v128.load(at));
  quad.totalWeight = total;
}

/** The inner loop of every search. Its flags are constants wherever it is inlined, so each use gets its own code. */
/* @inline */ function sumResiduals(quad: Quad, offset: v128, table: bool, shifted: bool, weighted: bool): void {
  const inverse = div(all(1), quad.step);
  const lowest = all(lowestLevel);
  const highest = all(highestLevel);
  let l = all(0),
    r = all(0),
    ll = all(0),
    lr = all(0),
    rr = all(0);
  for (let at = quad.values, end = at + 16 * groupSize; at < end; at += 16) {
    const position = mul(shifted ? sub(v128.load(at), offset) : v128.load(at), inverse);
    const within = f32x4.pmin(f32x4.pmax(position, lowest), highest);
    const level = table ? lookUp(NEAREST_LEVELS, within) : f32x4.nearest(within);
    const residual = sub(position, level);
    const weightedLevel = weighted ? mul(level, v128.load(at, 16 * MAX_GROUP)) : level;
    const weightedResidual = weighted ? mul(residual, v128.load(at, 16 * MAX_GROUP)) : residual;
    ll = add(ll, mul(weightedLevel, level));
    lr = add(lr, mul(weightedLevel, residual));
    rr = add(rr, mul(weightedResidual, residual));
    if (shifted) {
      l = add(l, weightedLevel);
      r = add(r, weightedResidual);
    }
  }
  quad.l = l;
  quad.r = r;
  quad.ll = ll;
  quad.lr = lr;
  quad.rr = rr;
}

/**
 * With error feedback, a column's error counts together with a share of each earlier column's. `coupling` has those
 * shares for the group, a line for each earlier column, and is 0 without feedback.
 */
let coupling: usize = 0;
export const COUPLING_LINE: usize = 4 * MAX_GROUP;
/** For each column: its value, and a 1, each with those shares of the earlier ones added. */
export const COUPLED_VALUES: usize = memory.data(16 * <i32>MAX_GROUP, 16);
export const COUPLED_ONES: usize = memory.data(16 * <i32>MAX_GROUP, 16);
/** The levels of the last measurement with feedback. */
export const LEVELS: usize = memory.data(16 * <i32>MAX_GROUP, 16);

export function useCoupling(shares: usize): void {
  coupling = shares;
}

/** Rounds the column at byte `at`, given its shares of the earlier levels, and adds it to the sums. */
/* @inline */ function roundCoupled(quad: Quad, at: usize, carried: v128, inverse: v128): v128 {
  const one = v128.load(COUPLED_ONES + at);
  const position = sub(mul(sub(v128.load(COUPLED_VALUES + at), mul(quad.origin, one)), inverse), carried);
  const within = clamp(position, all(lowestLevel), all(highestLevel));
  const level = hasTable ? lookUp(NEAREST_LEVELS, within) : f32x4.nearest(within);
  v128.store(LEVELS + at, level);
  const weight = v128.load(quad.weights + at);
  const residual = sub(position, level);
  const coupled = add(level, carried);
  const weightedLevel = mul(coupled, weight);
  const weightedResidual = mul(residual, weight);
  quad.ll = add(quad.ll, mul(weightedLevel, coupled));
  quad.lr = add(quad.lr, mul(weightedLevel, residual));
  quad.rr = add(quad.rr, mul(weightedResidual, residual));
  if (hasOffset) {
    quad.l = add(quad.l, mul(weightedLevel, one));
    quad.r = add(quad.r, mul(weightedResidual, one));
  }
  return level;
}

/** `sumResiduals` with feedback, so that a scale is judged, and refitted, by the error that is left in the end. */
function sumCoupledResiduals(quad: Quad): void {
  const inverse = div(all(1), quad.step);
  quad.l = quad.r = quad.ll = quad.lr = quad.rr = all(0);
  for (let at: usize = 0, end = <usize>groupSize * 16; at < end; at += 64) {
    let a = all(0),
      b = all(0),
      c = all(0),
      d = all(0);
    let line = coupling + at / 4;
    for (let earlier: usize = 0; earlier < at; earlier += 16, line += COUPLING_LINE) {
      const level = v128.load(LEVELS + earlier);
      a = addShare(a, line, level);
      b = addShare(b, line + 4, level);
      c = addShare(c, line + 8, level);
      d = addShare(d, line + 12, level);
    }
    let level = roundCoupled(quad, at, a, inverse);
    c = addShare(c, line + 8, level);
    d = addShare(d, line + 12, level);
    level = roundCoupled(quad, at + 16, addShare(b, line + 4, level), inverse);
    d = addShare(d, line + COUPLING_LINE + 12, level);
    level = roundCoupled(quad, at + 32, addShare(c, line + COUPLING_LINE + 8, level), inverse);
    roundCoupled(quad, at + 48, addShare(d, line + 2 * COUPLING_LINE + 12, level), inverse);
  }
}

/**
 * Rounds each value to its nearest level, and keeps the sums that give the error of this choice and of any nearby one.
 * They are sums of residuals, since the error is too small a part of the values' own squares to survive in f32.
 */
export function measure(quad: Quad, scale: v128, offset: v128): void {
  // A scale of zero is measured as a very small one.
  const almostZero = f32x4.pmax(mul(quad.magnitude, all(1e-9)), all(f32.MIN_NORMAL_VALUE));
  quad.step = where(f32x4.eq(scale, all(0)), almostZero, scale);
  quad.origin = offset;
  if (coupling) {
    sumCoupledResiduals(quad);
  } else if (isWeighted) {
    if (hasTable) sumResiduals(quad, offset, true, false, true);
    else if (hasOffset) sumResiduals(quad, offset, false, true, true);
    else sumResiduals(quad, offset, false, false, true);
  } else {
    if (hasTable) sumResiduals(quad, offset, true, false, false);
    else if (hasOffset) sumResiduals(quad, offset, false, true, false);
    else sumResiduals(quad, offset, false, false, false);
  }
}
