// A mixture's ops on one row, as `ops.ts` has the others.
import type { NodeOf } from "@plumbline/ir";
import type { Pipeline } from "@plumbline/vocab";
import { product, sigmoid, type WeightRows } from "./ops.js";

export type ExpertProduct = NodeOf<"expert_gate_up" | "expert_down">;

/** What the experts are ranked by. A softmax keeps its logits' order. */
export function merits(node: NodeOf<"top_k">, logits: Float32Array, weights: WeightRows): number[] {
  const bias = node.bias && weights(node.bias, 0);
  return Array.from(logits, (logit, expert) => (bias ? sigmoid(logit) + bias[expert] : logit));
}

export function ranking(merit: readonly number[]): number[] {
  return [...merit.keys()].sort((a, b) => merit[b] - merit[a] || a - b);
}

export function topK(node: NodeOf<"top_k">, logits: Float32Array, weights: WeightRows): Float32Array {
  const chosen = ranking(merits(node, logits, weights)).slice(0, node.used);
  const highest = Math.max(...logits);
  const odds = Array.from(logits, (logit) => (node.scoring === "softmax" ? Math.exp(logit - highest) : sigmoid(logit)));
  const sumOver = (experts: Iterable<number>): number => [...experts].reduce((sum, expert) => sum + odds[expert], 0);
  const whole = node.scoring === "softmax" ? sumOver(odds.keys()) : 1;
  const total = node.renormalize ? sumOver(chosen) + 1e-20 : whole;
  return Float32Array.of(...chosen, ...chosen.map((expert) => (node.scale * odds[expert]) / total));
}

/** One route of an expert product as a plain product: its node, its weights, and which values of the input it takes. */
export function routeOf(node: ExpertProduct, route: number, expert: number, weights: WeightRows) {
  const { columns } = node.weight;
  const rows = node.weight.rows / node.experts;
  const start = node.perRoute ? route * columns : 0;
  const plain: NodeOf<"linear"> = { ...node, op: "linear:down", weight: { ...node.weight, rows }, width: rows };
  const own: WeightRows = (_weight, row) => weights(node.weight, expert * rows + row);
  return { plain, own, start, end: start + columns };
}

export function expertProduct(
  node: ExpertProduct,
  pipeline: Pipeline,
  x: Float32Array,
  routes: Float32Array,
  weights: WeightRows,
): Float32Array {
  const out = new Float32Array(node.width);
  for (let route = 0; route < node.used; route++) {
    if (routes[route] === node.experts) continue;
    const { plain, own, start, end } = routeOf(node, route, routes[route], weights);
    out.set(product(plain, pipeline, [x.subarray(start, end)], own)[0], route * plain.width);
  }
  return out;
}

export function blend(
  { used, width }: NodeOf<"blend">,
  [results, routes, shared, gate]: readonly Float32Array[],
): Float32Array {
  return Float32Array.from({ length: width }, (_, i) => {
    let sum = shared ? shared[i] * (gate ? sigmoid(gate[0]) : 1) : 0;
    for (let route = 0; route < used; route++) sum += routes[used + route] * results[route * width + i];
    return sum;
  });
}
