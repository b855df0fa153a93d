import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, slice } from "../bounded.js";
import { sumOfSquares } from "../math.js";
import { type ReferenceOp, rowByRow } from "../op.js";
import { normErrors } from "./rms-norm.js";

function l2Norm({ heads, headDim, epsilon }: NodeOf<"l2_norm">, x: Float32Array): Float32Array {
  const out = x.slice();
  for (let start = 0; start < heads * headDim; start += headDim) {
    const root = Math.sqrt(sumOfSquares(x.subarray(start, start + headDim)) + epsilon);
    for (let i = start; i < start + headDim; i++) out[i] = x[i] / root;
  }
  return out;
}

/** It is an RMS norm whose weights are all 1/√headDim. */
function l2NormBound(node: NodeOf<"l2_norm">, x: Bounded): Bounded {
  const { heads, headDim, epsilon } = node;
  const weights = new Float32Array(headDim).fill(headDim ** -0.5);
  const errors = x.errors.slice();
  for (let start = 0; start < heads * headDim; start += headDim) {
    const head = slice(x, start, headDim);
    errors.set(normErrors(head.values, head.errors, weights, epsilon / headDim), start);
  }
  return bounded(l2Norm(node, x.values), (i) => errors[i]);
}

export const l2NormOp: ReferenceOp<"l2_norm"> = {
  compute: rowByRow((node, [x]) => l2Norm(node, x)),
  bound: rowByRow((node, [x]) => l2NormBound(node, x)),
};
