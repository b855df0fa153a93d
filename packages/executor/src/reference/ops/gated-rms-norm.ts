import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, slice } from "../bounded.js";
import { sigmoid, sumOfSquares } from "../math.js";
import { type ReferenceOp, rowByRow, type WeightRows } from "../op.js";
import { gatedBound } from "./elementwise.js";
import { normErrors } from "./rms-norm.js";

function gatedRmsNorm(
  { weight, epsilon, size, gateFirst }: NodeOf<"gated_rms_norm">,
  x: Float32Array,
  z: Float32Array,
  weights: WeightRows,
): Float32Array {
  const w = weights(weight, 0);
  const gated = Array.from(x, (value, i) => value * z[i] * sigmoid(z[i]));
  const out = new Float32Array(x.length);
  for (let start = 0; start < x.length; start += size) {
    const root = Math.sqrt(sumOfSquares((gateFirst ? gated : x).slice(start, start + size)) / size + epsilon);
    for (let i = start; i < start + size; i++) out[i] = (gated[i] / root) * w[i % w.length];
  }
  return out;
}

function gatedRmsNormBound(node: NodeOf<"gated_rms_norm">, x: Bounded, z: Bounded, weights: WeightRows): Bounded {
  const { size, epsilon, gateFirst } = node;
  const w = weights(node.weight, 0);
  const errors = new Float64Array(node.width);
  for (let start = 0; start < node.width; start += size) {
    const [run, gate] = [x, z].map((each) => slice(each, start, size));
    const scales = w.subarray(start % w.length, (start % w.length) + size);
    const input = gateFirst ? gatedBound("silu", gate, run) : run;
    const root = Math.sqrt(input.values.reduce((sum, value) => sum + value ** 2, 0) / size + epsilon);
    const normed = {
      values: input.values.map((value, i) => (value / root) * scales[i]),
      errors: normErrors(input.values, input.errors, scales, epsilon),
    };
    errors.set((gateFirst ? normed : gatedBound("silu", gate, normed)).errors, start);
  }
  return bounded(gatedRmsNorm(node, x.values, z.values, weights), (i) => errors[i]);
}

export const gatedRmsNormOp: ReferenceOp<"gated_rms_norm"> = {
  compute: rowByRow((node, [x, z], { weights }) => gatedRmsNorm(node, x, z, weights)),
  bound: rowByRow((node, [x, z], { weights }) => gatedRmsNormBound(node, x, z, weights)),
};
