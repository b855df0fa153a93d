import type { NodeOf } from "@plumbline/ir";
import type { OpWith } from "@plumbline/ir/internal";
import type { Pipeline } from "@plumbline/vocab";
import { type Bounded, unknown } from "../bounded.js";
import { type ReferenceOp, rowByRow, type WeightRows } from "../op.js";
import { matmul, matmulBound } from "./matmul.js";

type ExpertMatmul = NodeOf<OpWith<"routed">>;

/** One route of an expert matmul as a plain matmul: its node, its weights, and which values of the input it takes. */
function routeOf(node: ExpertMatmul, route: number, expert: number, weights: WeightRows) {
  const { columns } = node.weight;
  const rows = node.weight.rows / node.experts;
  const start = node.perRoute ? route * columns : 0;
  const plain: NodeOf<"linear"> = { ...node, op: "linear:down", weight: { ...node.weight, rows }, width: rows };
  const own: WeightRows = (weight, row) =>
    weight === node.bias ? weights(weight, 0).subarray(expert * rows) : weights(node.weight, expert * rows + row);
  return { plain, own, start, end: start + columns };
}

function expertMatmul(
  node: ExpertMatmul,
  pipeline: Pipeline,
  x: Float32Array,
  routes: Float32Array,
  weights: WeightRows,
): Float32Array {
  const out = new Float32Array(node.width);
  for (let route = 0; route < node.used; route++) {
    if (routes[route] === node.experts) continue;
    const { plain, own, start, end } = routeOf(node, route, routes[route], weights);
    out.set(matmul(plain, pipeline, [x.subarray(start, end)], own)[0], route * plain.width);
  }
  return out;
}

/** `chosen` gives the columns to evaluate within each route. */
function expertMatmulBound(
  node: ExpertMatmul,
  pipeline: Pipeline,
  [x, routes]: readonly Bounded[],
  weights: WeightRows,
  chosen?: (plain: NodeOf<"linear">) => readonly number[],
): Bounded {
  const out = unknown(node.width);
  for (let route = 0; route < node.used; route++) {
    if (routes.values[route] === node.experts) continue;
    const { plain, own, start, end } = routeOf(node, route, routes.values[route], weights);
    const input = { values: x.values.subarray(start, end), errors: x.errors.subarray(start, end) };
    const [{ values, errors }] = matmulBound(plain, pipeline, [input], own, chosen?.(plain));
    out.values.set(values, route * plain.width);
    out.errors.set(routes.errors[route] === 0 ? errors : errors.fill(Infinity), route * plain.width);
  }
  return out;
}

export const expertMatmulOp: ReferenceOp<OpWith<"routed">> = {
  compute: rowByRow((node, [x, routes], { weights }) => expertMatmul(node, node.pipeline, x, routes, weights)),
  bound: rowByRow((node, inputs, { weights, chosen }) =>
    expertMatmulBound(node, node.pipeline, inputs, weights, chosen),
  ),
};
