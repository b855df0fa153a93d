// Finds a scale and an offset for each group, among those that the grids allow.

import { add, all, div, mul, sub, where } from "../lanes";
import { offsetGrid, scaleGrid } from "./grid";
import { AIMS, hasOffset, highestLevel, lowestLevel } from "./job";
import { measure, Quad } from "./quad";

/** `squares` is the weighted sum of squared residuals, in steps of the last measurement. NaN never wins. */
/* @inline */ function keepIfBetter(quad: Quad, scale: v128, offset: v128, squares: v128): void {
  const step = div(quad.step, quad.magnitude);
  const error = mul(mul(step, step), squares);
  const better = f32x4.lt(error, quad.error);
  quad.scale = where(better, scale, quad.scale);
  quad.offset = where(better, offset, quad.offset);
  quad.error = where(better, error, quad.error);
  quad.bestStep = where(better, quad.step, quad.bestStep);
  quad.bestOrigin = where(better, quad.origin, quad.bestOrigin);
}

/** Zero where all levels are equal, and say nothing of the scale. */
/* @inline */ function slope(covariance: v128, variance: v128): v128 {
  return v128.and(div(covariance, variance), f32x4.gt(variance, all(0)));
}

/** The least-squares scale for the levels just measured. Rounding the values afresh can only lower its error. */
/* @inline */ function refitScale(quad: Quad): void {
  const step = quad.step;
  const wanted = add(step, mul(step, slope(quad.lr, quad.ll)));
  // Error feedback can ask for a negative scale, which formats of mirrored levels may lack.
  const scale = scaleGrid.nearest(lowestLevel === -highestLevel ? f32x4.pmax(all(0), wanted) : wanted);
  const stretch = div(sub(scale, step), step);
  const change = mul(stretch, sub(mul(stretch, quad.ll), add(quad.lr, quad.lr)));
  keepIfBetter(quad, scale, all(0), addChange(quad.rr, change));
}

/** The same with an offset, which is fitted last so that it makes up for the rounding of the scale. */
/* @inline */ function refitBoth(quad: Quad): void {
  const step = quad.step;
  const weight = quad.totalWeight;
  const covariance = sub(mul(weight, quad.lr), mul(quad.l, quad.r));
  const variance = sub(mul(weight, quad.ll), mul(quad.l, quad.l));
  const scale = scaleGrid.nearest(add(step, mul(step, slope(covariance, variance))));
  const stretch = div(sub(scale, step), step);
  const unexplained = sub(quad.r, mul(stretch, quad.l));
  const offset = offsetGrid.nearest(add(quad.origin, mul(step, div(unexplained, weight))));
  const shift = div(sub(offset, quad.origin), step);
  const byStretch = mul(stretch, sub(mul(stretch, quad.ll), add(quad.lr, quad.lr)));
  const byShift = mul(shift, sub(mul(shift, weight), add(unexplained, unexplained)));
  keepIfBetter(quad, scale, offset, addChange(quad.rr, add(byStretch, byShift)));
}

/** A predicted error, held above what cancellation may have taken from it: a false zero would end the search. */
/* @inline */ function addChange(squares: v128, change: v128): v128 {
  return add(mul(squares, all(1.00001)), change);
}

/** Tries the best choice on the grids for the levels last measured. It makes no pass over the values. */
/* @inline */ export function refit(quad: Quad): void {
  if (hasOffset) refitBoth(quad);
  else refitScale(quad);
}

/** Tries a scale and an offset from the grids, and then the best ones for the levels that they give. */
function consider(quad: Quad, scale: v128, offset: v128): void {
  measure(quad, scale, offset);
  keepIfBetter(quad, scale, offset, quad.rr);
  refit(quad);
}

export function forgetBest(quad: Quad): void {
  quad.scale = all(0);
  quad.offset = all(0);
  quad.error = all(Infinity);
  quad.bestStep = all(0);
  quad.bestOrigin = all(0);
}

/**
 * Tries the first `count` aims. With an offset, an aim is the pair of levels on which a group's least and greatest
 * values land. Without, it is the level on which the value of greatest magnitude lands.
 */
export function sweep(quad: Quad, count: i32): void {
  const least = quad.least;
  const greatest = quad.greatest;
  let extreme = where(f32x4.gt(greatest, f32x4.neg(least)), greatest, least);
  // Levels that mirror each other need no negative scale, and some formats have none.
  if (lowestLevel === -highestLevel) extreme = f32x4.abs(extreme);

  for (let aim = AIMS, end = aim + 8 * count; aim < end; aim += 8) {
    const bottom = v128.load32_splat(aim);
    const top = v128.load32_splat(aim, 4);
    if (hasOffset) {
      const wanted = div(sub(greatest, least), sub(top, bottom));
      const offset = offsetGrid.nearest(sub(least, mul(bottom, wanted)));
      consider(quad, scaleGrid.nearest(div(sub(greatest, offset), top)), offset);
    } else {
      consider(quad, scaleGrid.nearest(div(extreme, top)), all(0));
    }
  }
}

/** Tries the best choice again, and the choices one multiple away from it. */
export function polish(quad: Quad): void {
  const scale = quad.scale;
  const offset = quad.offset;
  const reach = hasOffset ? 1 : 0;
  for (let scaleSteps = -1; scaleSteps <= 1; scaleSteps++) {
    const nearScale = scaleGrid.nearest(add(scale, mul(all(<f32>scaleSteps), scaleGrid.units)));
    for (let offsetSteps = -reach; offsetSteps <= reach; offsetSteps++) {
      consider(quad, nearScale, offsetGrid.nearest(add(offset, mul(all(<f32>offsetSteps), offsetGrid.units))));
    }
  }
}
