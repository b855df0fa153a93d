import { bounded, reach, roundings, TINY } from "../bounded.js";
import { type ReferenceOp, rowByRow } from "../op.js";

function scaled(x: Float32Array, [factor]: Float32Array): Float32Array {
  return x.map((value) => value * factor);
}

export const scaleOp: ReferenceOp<"scale"> = {
  compute: rowByRow((node, [x], { weights }) => scaled(x, weights(node.weight, 0))),
  bound: rowByRow((node, [x], { weights }) => {
    const weight = weights(node.weight, 0);
    const size = Math.abs(weight[0]);
    return bounded(scaled(x.values, weight), (i) => size * (x.errors[i] + roundings(2) * reach(x, i)) + TINY);
  }),
};
