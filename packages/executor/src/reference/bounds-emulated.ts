// Scales and codes never fall as what they come from grows, so the ends of the inputs' ranges give theirs.
import type { NodeOf } from "@plumbline/ir";
import { E4M3, type Emulation } from "../backend/emulation.js";
import { type Bounded, bounded, DIVISION, reach, roundings, slice, TINY, unknown } from "./bounds-arithmetic.js";
import { emulateRun, groupScaleOf, nearestOn, runScaleOf, runsOf } from "./emulated.js";
import type { WeightRows } from "./ops.js";

type Range = readonly [least: number, most: number];

/** A division, the reference's own rounding of it, and a multiplication on either side. */
const SLACK = roundings(DIVISION + 3);

export function widened([least, most]: Range): Range {
  return [least * (1 - SLACK), most * (1 + SLACK)];
}

export function greatestOf(x: Bounded): Range {
  let [least, most] = [0, 0];
  for (let i = 0; i < x.values.length; i++) {
    least = Math.max(least, Math.abs(x.values[i]) - x.errors[i]);
    most = Math.max(most, reach(x, i));
  }
  return [least, most];
}

function scaleRange(emulation: Emulation, greatest: Range, runScale: Range | undefined): Range {
  const scaleAt = (end: 0 | 1): number => groupScaleOf(emulation, greatest[end], runScale?.[end]);
  if (emulation.scale === "none" || emulation.scale === "e8m0") return [scaleAt(0), scaleAt(1)];
  if (emulation.scale === "f32" || !runScale) return widened([scaleAt(0), scaleAt(1)]);
  const [least, most] = widened(widened(greatest)).map((size) => size / emulation.grid.largest);
  const [low, high] = [least / runScale[1], most / runScale[0]].map((ratio) => nearestOn(E4M3, ratio));
  return widened([low * runScale[0], high * runScale[1]]);
}

export function boundedRun(emulation: Emulation, x: Bounded, calibrated: number | undefined): Bounded {
  const { grid, group } = emulation;
  const own = greatestOf(x);
  if (own[1] === Infinity) return unknown(x.values.length);
  const dynamic =
    emulation.scale === "e4m3" ? widened([runScaleOf(emulation, own[0]), runScaleOf(emulation, own[1])]) : undefined;
  const runScale: Range | undefined = calibrated === undefined ? dynamic : [calibrated, calibrated];
  const groups = Array.from({ length: Math.ceil(x.values.length / group) }, (_, index) => {
    const greatest = greatestOf(slice(x, index * group, group));
    return { greatest, scales: scaleRange(emulation, greatest, runScale) };
  });

  const rounded = emulateRun(emulation, x.values, calibrated);
  return bounded(rounded, (i) => {
    const { greatest, scales } = groups[Math.floor(i / group)];
    const [least, most] = scales;
    const size = Math.abs(rounded[i]);
    if (reach(x, i) === 0 || (most === 0 && greatest[1] < (runScale?.[0] ?? 0))) return 0;
    // A scale that may be zero, or flushed, leaves only this: no value rounds to more than twice its size.
    if (!(least >= TINY) || (runScale?.[0] ?? 1) < TINY) return size + 2 * reach(x, i);
    const smallest = Math.abs(x.values[i]) - x.errors[i];
    const lowCode = nearestOn(grid, smallest / (smallest < 0 ? least * (1 - SLACK) : most * (1 + SLACK)));
    const highCode = nearestOn(grid, (reach(x, i) / least) * (1 + SLACK));
    return Math.max(size - lowCode * (lowCode < 0 ? most : least), highCode * most - size);
  });
}

export function emulate(
  node: NodeOf<"act_quant">,
  emulation: Emulation,
  [x, routes]: readonly Bounded[],
  weights: WeightRows,
): Bounded {
  const out = unknown(node.width);
  for (const [run, { to, from, calibrated }] of runsOf(node, routes?.values, weights).entries()) {
    const { values, errors } = boundedRun(emulation, slice(x, from, node.length), calibrated);
    out.values.set(values, to);
    if (!routes?.errors[run]) out.errors.set(errors, to);
  }
  return out;
}
