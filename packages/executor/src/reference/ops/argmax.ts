import type { Bounded } from "../bounded.js";
import { type ReferenceOp, rowByRow } from "../op.js";

export function argmax(values: Float32Array): number {
  let best = 0;
  for (const [index, value] of values.entries()) {
    if (value > values[best] || (Number.isNaN(values[best]) && !Number.isNaN(value))) best = index;
  }
  return best;
}

/** Certain unless the errors could let another value reach the greatest. Exact values may tie. */
function argmaxBound({ values, errors }: Bounded): Bounded {
  const best = argmax(values);
  const isRival = (value: number, i: number): boolean =>
    i !== best && errors[i] + errors[best] > 0 && value + errors[i] >= values[best] - errors[best];
  return { values: Float32Array.of(best), errors: Float64Array.of(values.some(isRival) ? Infinity : 0) };
}

export const argmaxOp: ReferenceOp<"argmax"> = {
  compute: rowByRow((_, [logits]) => Float32Array.of(argmax(logits))),
  bound: rowByRow((_, [logits]) => argmaxBound(logits)),
};
