// Rounding to a format that is kept as f32. Each step is rounded to f32, as in the libraries that define them.

import { E4M3, type Emulation, type Grid } from "../backend/emulation.js";
import { type Bounded, bounded, DIVISION, reach, roundings, slice, TINY, unknown } from "./bounded.js";
import { exponentOf, largestMagnitude, roundHalfToEven } from "./rounding.js";

export function nearestOn({ mantissaBits, smallestNormal, largest }: Grid, x: number): number {
  const size = Math.min(Math.abs(x), largest);
  if (size === 0) return 0;
  const spacing = 2 ** (exponentOf(Math.max(size, smallestNormal)) - mantissaBits);
  return Math.sign(x) * roundHalfToEven(size / spacing) * spacing;
}

/** The scale of a run as a whole, from its greatest magnitude. */
function runScaleOf({ grid }: Emulation, greatest: number): number {
  return Math.fround(greatest / (grid.largest * E4M3.largest));
}

/** `runScale` is what an `e4m3` scale multiplies; or a checkpoint's, which takes the place of an `f32` one. */
function groupScaleOf({ grid, scale }: Emulation, greatest: number, runScale: number | undefined): number {
  const fitting = Math.fround(greatest / grid.largest);
  if (scale === "none") return 1;
  if (scale === "e8m0") return 2 ** Math.max(exponentOf(greatest) - exponentOf(grid.largest), -127);
  if (scale === "f32") return runScale ?? fitting;
  return runScale ? Math.fround(nearestOn(E4M3, Math.fround(fitting / runScale)) * runScale) : 0;
}

export function emulateRun(emulation: Emulation, run: Float32Array, calibrated: number | undefined): Float32Array {
  const isTwoLevel = emulation.scale === "e4m3";
  const runScale = calibrated ?? (isTwoLevel ? runScaleOf(emulation, largestMagnitude(run)) : undefined);
  const out = new Float32Array(run.length);
  for (let start = 0; start < run.length; start += emulation.group) {
    const group = run.subarray(start, start + emulation.group);
    const scale = groupScaleOf(emulation, largestMagnitude(group), runScale);
    if (scale === 0) continue;
    out.set(
      group.map((value) => nearestOn(emulation.grid, Math.fround(value / scale)) * scale),
      start,
    );
  }
  return out;
}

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

/** Scales and codes never fall as what they come from grows, so the ends of the inputs' ranges give theirs. */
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

/** E4M3 codes that all share one f32 scale. */
function fp8Of({ length }: Float32Array): Emulation {
  return { grid: E4M3, scale: "f32", group: length };
}

export function roundToFp8(run: Float32Array): Float32Array {
  return emulateRun(fp8Of(run), run, undefined);
}

export function asFp8(x: Bounded): Bounded {
  return boundedRun(fp8Of(x.values), x, undefined);
}
