// The error bounds of a mixture's ops. Where rounding could change a route, nothing is known of what follows it.
import type { NodeOf } from "@plumbline/ir";
import type { Pipeline } from "@plumbline/vocab";
import { type Bounded, bounded, DIVISION, expError, reach, roundings, TINY, unknown } from "./bounds-arithmetic.js";
import { product } from "./bounds-ops.js";
import * as experts from "./experts.js";
import { sigmoid, type WeightRows } from "./ops.js";

/** The relative error of σ(x), whose logarithm is never steeper than 1. */
function sigmoidError({ values, errors }: Bounded, index: number): number {
  return Math.expm1(errors[index]) + expError(values[index]) + roundings(DIVISION + 2);
}

export function topK(node: NodeOf<"top_k">, logits: Bounded, weights: WeightRows): Bounded {
  const merit = experts.merits(node, logits.values, weights);
  const doubt = merit.map((value, i) =>
    node.bias ? sigmoidError(logits, i) + roundings(2) * Math.abs(value) : logits.errors[i],
  );
  const order = experts.ranking(merit);
  const beats = (a: number, b: number): boolean =>
    doubt[a] + doubt[b] === 0 || merit[a] - doubt[a] > merit[b] + doubt[b];
  const certain = order.slice(0, node.used).every((a, rank) => order.slice(rank + 1).every((b) => beats(a, b)));

  // The weight and the total that divides it each suffer the worst of the experts' errors.
  const spread = Math.max(...logits.values) - Math.min(...logits.values);
  const worst = Math.max(...order.map((i) => 2 * sigmoidError(logits, i))) + 2 * expError(spread);
  const relative = Math.expm1(2 * worst) + roundings(order.length + DIVISION + 3);
  // Odds may be flushed to zero before they are scaled. Only renormalized sigmoids can have a total under 1.
  const flushed = TINY * (1 + node.scale * (node.renormalize && node.scoring === "sigmoid" ? 1e20 : 1));
  const out = experts.topK(node, logits.values, weights);
  return bounded(out, (i) => (!certain ? Infinity : i < node.used ? 0 : relative * Math.abs(out[i]) + flushed));
}

/** `chosen` gives the columns to evaluate within each route. */
export function expertProduct(
  node: experts.ExpertProduct,
  pipeline: Pipeline,
  [x, routes]: readonly Bounded[],
  weights: WeightRows,
  chosen?: (plain: NodeOf<"linear">) => readonly number[],
): Bounded {
  const out = unknown(node.width);
  for (let route = 0; route < node.used; route++) {
    if (routes.values[route] === node.experts) continue;
    const { plain, own, start, end } = experts.routeOf(node, route, routes.values[route], weights);
    const input = { values: x.values.subarray(start, end), errors: x.errors.subarray(start, end) };
    const [{ values, errors }] = product(plain, pipeline, [input], own, chosen?.(plain));
    out.values.set(values, route * plain.width);
    out.errors.set(routes.errors[route] === 0 ? errors : errors.fill(Infinity), route * plain.width);
  }
  return out;
}

export function blend(node: NodeOf<"blend">, inputs: readonly Bounded[]): Bounded {
  const { used, width } = node;
  const [results, routes, shared, gate] = inputs;
  const share = gate ? sigmoid(gate.values[0]) : 1;
  const shareError = gate ? share * sigmoidError(gate, 0) + TINY : 0;
  const rounding = roundings(used + 3);
  const termError = (weight: number, weightError: number, x: Bounded, i: number): number =>
    Math.abs(weight) * x.errors[i] + (weightError + rounding * (Math.abs(weight) + weightError)) * reach(x, i) + TINY;
  const values = inputs.map((input) => input.values);
  return bounded(experts.blend(node, values), (i) => {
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
