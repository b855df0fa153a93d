import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, DIVISION, roundings, TINY } from "../bounded.js";
import { dot } from "../math.js";
import { type ReferenceOp, rowByRow, type WeightRows } from "../op.js";

/** A square root (4.5 in WGSL), a division, the weight, and the reference's own. */
const NORM_ROUNDINGS = 5 + DIVISION + 2;

export function rmsNorm(
  node: NodeOf<"rms_norm" | "final_norm" | "qk_norm">,
  x: Float32Array,
  weights: WeightRows,
): Float32Array {
  const w = weights(node.weight, 0);
  const out = new Float32Array(x.length);
  for (let start = 0; start < x.length; start += w.length) {
    const run = x.subarray(start, start + w.length);
    const root = Math.sqrt(dot(run, run) / w.length + node.epsilon);
    for (let i = 0; i < w.length; i++) out[start + i] = (run[i] / root) * w[i];
  }
  return out;
}

/** The error of N(x)·w over one run. */
export function normErrors(x: ArrayLike<number>, errors: Float64Array, w: Float32Array, epsilon: number): Float64Array {
  let squares = 0;
  let highest = 0;
  let count = 0;
  for (let i = 0; i < w.length; i++) {
    const most = Math.abs(x[i]) + errors[i];
    squares += x[i] ** 2;
    highest += most ** 2;
    if (most > 0) count++;
  }
  const mean = squares / w.length + epsilon;
  const meanError = (highest - squares) / w.length + roundings(count + DIVISION + 2) * (highest / w.length + epsilon);
  const factor = mean ** -0.5;
  const relative = Math.sqrt(mean / (mean - meanError - TINY)) * (1 + roundings(NORM_ROUNDINGS)) - 1;
  return errors.map((error, i) => {
    const most = Math.abs(x[i]) + error;
    if (most === 0) return 0;
    return Math.abs(w[i]) * factor * (error + most * relative) + TINY * (1 + factor + Math.abs(w[i]));
  });
}

export function rmsNormBound(
  node: NodeOf<"rms_norm" | "final_norm" | "qk_norm">,
  x: Bounded,
  weights: WeightRows,
): Bounded {
  const w = weights(node.weight, 0);
  const errors = new Float64Array(x.values.length);
  for (let start = 0; start < errors.length; start += w.length) {
    const end = start + w.length;
    errors.set(normErrors(x.values.subarray(start, end), x.errors.subarray(start, end), w, node.epsilon), start);
  }
  return bounded(rmsNorm(node, x.values, weights), (i) => errors[i]);
}

export const rmsNormOp: ReferenceOp<"rms_norm" | "final_norm" | "qk_norm"> = {
  compute: rowByRow((node, [x], { weights }) => rmsNorm(node, x, weights)),
  bound: rowByRow((node, [x], { weights }) => rmsNormBound(node, x, weights)),
};
