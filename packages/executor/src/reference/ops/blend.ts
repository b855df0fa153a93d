import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, reach, roundings, TINY } from "../bounded.js";
import { sigmoid } from "../math.js";
import { type ReferenceOp, rowByRow } from "../op.js";
import { sigmoidError } from "./top-k.js";

function blend(
  { used, width }: NodeOf<"blend">,
  [results, routes, shared, gate]: readonly Float32Array[],
): Float32Array {
  return Float32Array.from({ length: width }, (_, i) => {
    let sum = shared ? shared[i] * (gate ? sigmoid(gate[0]) : 1) : 0;
    for (let route = 0; route < used; route++) sum += routes[used + route] * results[route * width + i];
    return sum;
  });
}

function blendBound(node: NodeOf<"blend">, inputs: readonly Bounded[]): Bounded {
  const { used, width } = node;
  const [results, routes, shared, gate] = inputs;
  const share = gate ? sigmoid(gate.values[0]) : 1;
  const shareError = gate ? share * sigmoidError(gate, 0) + TINY : 0;
  const rounding = roundings(used + 3);
  const termError = (weight: number, weightError: number, x: Bounded, i: number): number =>
    Math.abs(weight) * x.errors[i] + (weightError + rounding * (Math.abs(weight) + weightError)) * reach(x, i) + TINY;
  const values = inputs.map((input) => input.values);
  return bounded(blend(node, values), (i) => {
    let error = shared ? termError(share, shareError, shared, i) : 0;
    for (let route = 0; route < used; route++) {
      const weight = used + route;
      // Whatever a route to an expert held elsewhere gives, it is finite.
      if (routes.values[weight] === 0 && routes.errors[weight] === 0) continue;
      error += termError(routes.values[weight], routes.errors[weight], results, route * width + i);
    }
    return error;
  });
}

export const blendOp: ReferenceOp<"blend"> = {
  compute: rowByRow(blend),
  bound: rowByRow(blendBound),
};
