import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded } from "../bounded.js";
import { decayOf, sigmoid, sigmoidOf, softplus, softplusOf } from "../math.js";
import { type ReferenceOp, rowByRow, type WeightRows } from "../op.js";

function gdnGates(node: NodeOf<"gdn_gates">, ba: Float32Array, weights: WeightRows): Float32Array {
  const rates = weights(node.rates, 0);
  const bias = weights(node.bias, 0);
  return ba.map((value, i) => {
    const head = i - rates.length;
    return head < 0 ? sigmoid(value) : Math.exp(rates[head] * softplus(value + bias[head]));
  });
}

function gdnGatesBound(node: NodeOf<"gdn_gates">, { values, errors }: Bounded, weights: WeightRows): Bounded {
  const rates = weights(node.rates, 0);
  const bias = weights(node.bias, 0);
  return bounded(gdnGates(node, values, weights), (i) => {
    const head = i - rates.length;
    if (head < 0) return sigmoidOf(values[i], errors[i]).error;
    return decayOf(rates[head], softplusOf(values[i], errors[i], bias[head])).error;
  });
}

export const gdnGatesOp: ReferenceOp<"gdn_gates"> = {
  compute: rowByRow((node, [ba], { weights }) => gdnGates(node, ba, weights)),
  bound: rowByRow((node, [ba], { weights }) => gdnGatesBound(node, ba, weights)),
};
