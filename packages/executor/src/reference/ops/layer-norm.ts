import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, DIVISION, reach, roundings, TINY, ULP } from "../bounded.js";
import { nonZeros } from "../math.js";
import { type ReferenceOp, rowByRow, type WeightRows } from "../op.js";
import { normErrors } from "./rms-norm.js";

function layerNorm(node: NodeOf<"layer_norm">, x: Float32Array, weights: WeightRows): Float32Array {
  const w = weights(node.weight, 0);
  const bias = node.bias && weights(node.bias, 0);
  const mean = x.reduce((sum, value) => sum + value, 0) / x.length;
  const variance = x.reduce((sum, value) => sum + (value - mean) ** 2, 0) / x.length;
  const root = Math.sqrt(variance + node.epsilon);
  return x.map((value, i) => ((value - mean) / root) * w[i] + (bias?.[i] ?? 0));
}

export function layerNormBound(node: NodeOf<"layer_norm">, x: Bounded, weights: WeightRows): Bounded {
  const { length } = x.values;
  const meanOf = (term: (i: number) => number): number => x.values.reduce((sum, _, i) => sum + term(i), 0) / length;
  const mean = meanOf((i) => x.values[i]);
  const count = nonZeros(x).length;
  const meanError = meanOf((i) => x.errors[i] + roundings(count + DIVISION) * reach(x, i)) + TINY;
  const centred = Float64Array.from(x.values, (value) => value - mean);
  const centredErrors = x.errors.map((error, i) => (error + meanError) * (1 + ULP) + ULP * Math.abs(centred[i]));
  const errors = normErrors(centred, centredErrors, weights(node.weight, 0), node.epsilon);
  const out = layerNorm(node, x.values, weights);
  return bounded(out, (i) => errors[i] + roundings(2) * (Math.abs(out[i]) + errors[i]) + TINY);
}

export const layerNormOp: ReferenceOp<"layer_norm"> = {
  compute: rowByRow((node, [x], { weights }) => layerNorm(node, x, weights)),
  bound: rowByRow((node, [x], { weights }) => layerNormBound(node, x, weights)),
};
