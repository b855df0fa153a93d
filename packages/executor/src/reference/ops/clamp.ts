import { bounded, TINY } from "../bounded.js";
import { type ReferenceOp, rowByRow } from "../op.js";

function clamped(x: Float32Array, [least, most]: Float32Array): Float32Array {
  return x.map((value) => Math.min(Math.max(value, least), most));
}

export const clampOp: ReferenceOp<"clamp"> = {
  compute: rowByRow((node, [x], { weights }) => clamped(x, weights(node.limits, 0))),
  // It rounds nothing, and brings no two values further apart. A subnormal may be flushed.
  bound: rowByRow((node, [x], { weights }) =>
    bounded(clamped(x.values, weights(node.limits, 0)), (i) => x.errors[i] + TINY),
  ),
};
