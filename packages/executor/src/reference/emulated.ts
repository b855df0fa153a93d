// `act_quant` to a format that is kept as f32. Each step is rounded to f32, as in the libraries that define them.
import type { NodeOf } from "@plumbline/ir";
import { E4M3, type Emulation, type Grid } from "../backend/emulation.js";
import type { WeightRows } from "./ops.js";
import { exponentOf, largestMagnitude, roundHalfToEven } from "./rounding.js";

export function nearestOn({ mantissaBits, smallestNormal, largest }: Grid, x: number): number {
  const size = Math.min(Math.abs(x), largest);
  if (size === 0) return 0;
  const spacing = 2 ** (exponentOf(Math.max(size, smallestNormal)) - mantissaBits);
  return Math.sign(x) * roundHalfToEven(size / spacing) * spacing;
}

/** The scale of a run as a whole, from its greatest magnitude. */
export function runScaleOf({ grid }: Emulation, greatest: number): number {
  return Math.fround(greatest / (grid.largest * E4M3.largest));
}

/** `runScale` is what an `e4m3` scale multiplies; or a checkpoint's, which takes the place of an `f32` one. */
export function groupScaleOf({ grid, scale }: Emulation, greatest: number, runScale: number | undefined): number {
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

/** For each run of the result: where it starts there and in the input, and any scale that the checkpoint gives it. */
export function runsOf(
  { width, length, scales, share }: NodeOf<"act_quant">,
  routes: Float32Array | undefined,
  weights: WeightRows,
): { to: number; from: number; calibrated: number | undefined }[] {
  return Array.from({ length: width / length }, (_, run) => ({
    to: run * length,
    from: share ? 0 : run * length,
    calibrated: scales && weights(scales, 0)[routes?.[run] ?? 0],
  }));
}

export function emulate(
  node: NodeOf<"act_quant">,
  emulation: Emulation,
  [x, routes]: readonly Float32Array[],
  weights: WeightRows,
): Float32Array {
  const out = new Float32Array(node.width);
  for (const { to, from, calibrated } of runsOf(node, routes, weights)) {
    out.set(emulateRun(emulation, x.subarray(from, from + node.length), calibrated), to);
  }
  return out;
}
