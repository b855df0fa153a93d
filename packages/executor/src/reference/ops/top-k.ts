// Where rounding could change a route, nothing is known of what follows it.

import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, DIVISION, expError, roundings, TINY } from "../bounded.js";
import { sigmoid } from "../math.js";
import { type ReferenceOp, rowByRow, type WeightRows } from "../op.js";

/** What the experts are ranked by. A softmax keeps its logits' order. */
function merits(node: NodeOf<"top_k">, logits: Float32Array, weights: WeightRows): number[] {
  const bias = node.bias && weights(node.bias, 0);
  return Array.from(logits, (logit, expert) => (bias ? sigmoid(logit) + bias[expert] : logit));
}

function ranking(merit: readonly number[]): number[] {
  return [...merit.keys()].sort((a, b) => merit[b] - merit[a] || a - b);
}

function topK(node: NodeOf<"top_k">, logits: Float32Array, weights: WeightRows): Float32Array {
  const chosen = ranking(merits(node, logits, weights)).slice(0, node.used);
  const highest = Math.max(...logits);
  const odds = Array.from(logits, (logit) => (node.scoring === "softmax" ? Math.exp(logit - highest) : sigmoid(logit)));
  const sumOver = (experts: Iterable<number>): number => [...experts].reduce((sum, expert) => sum + odds[expert], 0);
  const whole = node.scoring === "softmax" ? sumOver(odds.keys()) : 1;
  const total = node.renormalize ? sumOver(chosen) + 1e-20 : whole;
  const scaleOf = (expert: number): number => node.scale * (node.scales ? weights(node.scales, 0)[expert] : 1);
  return Float32Array.of(...chosen, ...chosen.map((expert) => (scaleOf(expert) * odds[expert]) / total));
}

/** The relative error of σ(x), whose logarithm is never steeper than 1. */
export function sigmoidError({ values, errors }: Bounded, index: number): number {
  return Math.expm1(errors[index]) + expError(values[index]) + roundings(DIVISION + 2);
}

function topKBound(node: NodeOf<"top_k">, logits: Bounded, weights: WeightRows): Bounded {
  const merit = merits(node, logits.values, weights);
  const doubt = merit.map((value, i) =>
    node.bias ? sigmoidError(logits, i) + roundings(2) * Math.abs(value) : logits.errors[i],
  );
  const order = ranking(merit);
  const beats = (a: number, b: number): boolean =>
    doubt[a] + doubt[b] === 0 || merit[a] - doubt[a] > merit[b] + doubt[b];
  const certain = order.slice(0, node.used).every((a, rank) => order.slice(rank + 1).every((b) => beats(a, b)));

  // The weight and the total that divides it each suffer the worst of the experts' errors.
  const spread = Math.max(...logits.values) - Math.min(...logits.values);
  const worst = Math.max(...order.map((i) => 2 * sigmoidError(logits, i))) + 2 * expError(spread);
  const relative = Math.expm1(2 * worst) + roundings(order.length + DIVISION + (node.scales ? 4 : 3));
  const largest = node.scale * (node.scales ? Math.max(1, ...weights(node.scales, 0).map(Math.abs)) : 1);
  // Odds may be flushed to zero before they are scaled. Only renormalized sigmoids can have a total under 1.
  const flushed = TINY * (1 + largest * (node.renormalize && node.scoring === "sigmoid" ? 1e20 : 1));
  const out = topK(node, logits.values, weights);
  return bounded(out, (i) => (!certain ? Infinity : i < node.used ? 0 : relative * Math.abs(out[i]) + flushed));
}

export const topKOp: ReferenceOp<"top_k"> = {
  compute: rowByRow((node, [logits], { weights }) => topK(node, logits, weights)),
  bound: rowByRow((node, [logits], { weights }) => topKBound(node, logits, weights)),
};
