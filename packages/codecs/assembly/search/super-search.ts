// Finds the super scale and super offset that a run of groups share, and each group's multiples of them.

import { add, all, first, greatestOf, leastOf, mul, sumOf } from "../lanes";
import { nearestFloat, offsetGrid, scaleGrid } from "./grid";
import { forgetBest, polish, refit, sweep } from "./group-search";
import { hasOffset, highestMultiple, lowestMultiple, smallestNormal, trials } from "./job";
import { measure, quadAt } from "./quad";

/** Units tried for the scales, and as many for the offsets. */
const UNIT_TRIALS = 8;

function extremeOf(least: v128, greatest: v128): f32 {
  return greatestOf(greatest) > -leastOf(least) ? greatestOf(greatest) : leastOf(least);
}

/** A unit of which the outermost multiple reaches `extreme`. Later trials put it on multiples further in. */
function unitFor(extreme: f32, trial: i32): f32 {
  const inward = <f32>trial * 0.5;
  const unit = extreme / (lowestMultiple < 0 ? lowestMultiple + inward : highestMultiple - inward);
  // Subnormals are far apart: rounding down to one would put the extreme out of reach.
  const margin: f32 = unit !== 0 && abs(unit) < smallestNormal ? copysign<f32>(smallestNormal / 2048, unit) : 0;
  return first(nearestFloat(all(unit + margin)));
}

/** Gives each group the best multiples for its levels as last measured. Returns the error of them all. */
function fitMultiples(quads: i32, scaleUnit: f32, offsetUnit: f32): f32 {
  scaleGrid.useMultiplesOf(scaleUnit);
  offsetGrid.useMultiplesOf(offsetUnit);
  let total = all(0);
  for (let index = 0; index < quads; index++) {
    const quad = quadAt(index);
    forgetBest(quad);
    refit(quad);
    total = add(total, mul(quad.error, mul(quad.magnitude, quad.magnitude)));
  }
  return sumOf(total);
}

/** Sets the grids to the units whose multiples lie closest to what the groups have found by themselves. */
function chooseUnits(quads: i32): void {
  let leastScale = all(0),
    greatestScale = all(0),
    leastOffset = all(0),
    greatestOffset = all(0);
  for (let index = 0; index < quads; index++) {
    const quad = quadAt(index);
    measure(quad, quad.scale, quad.offset);
    leastScale = f32x4.pmin(leastScale, quad.scale);
    greatestScale = f32x4.pmax(greatestScale, quad.scale);
    leastOffset = f32x4.pmin(leastOffset, quad.offset);
    greatestOffset = f32x4.pmax(greatestOffset, quad.offset);
  }
  const extremeScale = extremeOf(leastScale, greatestScale);
  const extremeOffset = extremeOf(leastOffset, greatestOffset);

  const offsetTrials = hasOffset ? UNIT_TRIALS : 1;
  let bestScaleUnit = unitFor(extremeScale, 0);
  let bestOffsetUnit = unitFor(extremeOffset, 0);
  let leastError: f32 = Infinity;
  for (let scaleTrial = 0; scaleTrial < UNIT_TRIALS; scaleTrial++) {
    const scaleUnit = unitFor(extremeScale, scaleTrial);
    for (let offsetTrial = 0; offsetTrial < offsetTrials; offsetTrial++) {
      const offsetUnit = unitFor(extremeOffset, offsetTrial);
      const error = fitMultiples(quads, scaleUnit, offsetUnit);
      if (error >= leastError) continue;
      leastError = error;
      bestScaleUnit = scaleUnit;
      bestOffsetUnit = offsetUnit;
    }
  }
  fitMultiples(quads, bestScaleUnit, bestOffsetUnit);
}

/** Moves the units to their least-squares values for the present multiples and levels, if that lowers the error. */
function refitUnits(quads: i32): void {
  // Normal equations for changes of the two units: s stands for a scale's multiple times a level, o for an offset's.
  let ss = all(0),
    so = all(0),
    oo = all(0),
    sr = all(0),
    or = all(0);
  for (let index = 0; index < quads; index++) {
    const quad = quadAt(index);
    measure(quad, quad.scale, quad.offset);
    const s = scaleGrid.multipleFor(quad.scale);
    const o = offsetGrid.multipleFor(quad.offset);
    ss = add(ss, mul(mul(s, s), quad.ll));
    so = add(so, mul(mul(s, o), quad.l));
    oo = add(oo, mul(mul(o, o), quad.totalWeight));
    sr = add(sr, mul(mul(s, quad.step), quad.lr));
    or = add(or, mul(mul(o, quad.step), quad.r));
  }
  const sumSS: f64 = sumOf(ss),
    sumSO: f64 = sumOf(so),
    sumOO: f64 = sumOf(oo);
  const sumSR: f64 = sumOf(sr),
    sumOR: f64 = sumOf(or);
  const determinant = sumSS * sumOO - sumSO * sumSO;
  let wanted: f64 = 0;
  if (determinant > 1e-5 * sumSS * sumOO) wanted = (sumSR * sumOO - sumOR * sumSO) / determinant;
  else if (sumSS > 0) wanted = sumSR / sumSS;
  const scaleUnit = first(nearestFloat(all(scaleGrid.unit + <f32>wanted)));
  const stretch: f64 = scaleUnit - scaleGrid.unit;
  // As for one group, the offset makes up for the rounding of the scale.
  const unexplained = sumOR - stretch * sumSO;
  const offsetUnit = first(nearestFloat(all(offsetGrid.unit + <f32>(sumOO > 0 ? unexplained / sumOO : 0))));
  const shift: f64 = offsetUnit - offsetGrid.unit;
  const change = stretch * (stretch * sumSS - 2 * sumSR) + shift * (shift * sumOO - 2 * unexplained);
  if (!(change < 0)) return;

  for (let index = 0; index < quads; index++) {
    const quad = quadAt(index);
    quad.scale = mul(scaleGrid.multipleFor(quad.scale), all(scaleUnit));
    quad.offset = mul(offsetGrid.multipleFor(quad.offset), all(offsetUnit));
  }
  scaleGrid.useMultiplesOf(scaleUnit);
  offsetGrid.useMultiplesOf(offsetUnit);
}

/** Leaves the units in the grids, from a search of each group by itself with `count` aims. */
export function searchUnits(quads: i32, count: i32): void {
  scaleGrid.useAnyValue();
  offsetGrid.useAnyValue();
  for (let index = 0; index < quads; index++) {
    forgetBest(quadAt(index));
    sweep(quadAt(index), count);
  }
  chooseUnits(quads);
}

/** Leaves the units in the grids, and each group's choice in its quad. */
export function searchSuperGroup(quads: i32): void {
  searchUnits(quads, trials);
  for (let index = 0; index < quads; index++) {
    sweep(quadAt(index), trials >> 1);
    polish(quadAt(index));
  }
  refitUnits(quads);
}
