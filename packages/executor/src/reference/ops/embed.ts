import type { NodeOf } from "@plumbline/ir";
import { embeddingAt } from "../../backend/rows.js";
import { type Bounded, bounded, exact, roundings } from "../bounded.js";
import { type ReferenceOp, type Row, rowByRow, type WeightRows } from "../op.js";
import { offsetReach, weightError } from "../weight-error.js";

/** The row of its table that an `embed` reads. */
export function tableRow({ by }: NodeOf<"embed">, { token, position, span }: Row<unknown>): number {
  return { token, position, adapter: span.adapter ?? 0, part: position < (span.secondPart ?? 0) ? 0 : 1, first: 0 }[by];
}

function embed({ weight, scale = 1 }: NodeOf<"embed">, index: number, weights: WeightRows): Float32Array {
  return weights(weight, index).map((value) => value * scale);
}

function embedBound(node: NodeOf<"embed">, index: number, weights: WeightRows): Bounded {
  const { weight, scale = 1 } = node;
  const row = weights(weight, index);
  const offset = offsetReach(weight, row);
  const scaling = scale === 1 ? 0 : roundings(3);
  return bounded(embed(node, index, weights), (i) => {
    const error = weightError(weight, row[i], offset, false);
    return Math.abs(scale) * (error + scaling * (Math.abs(row[i]) + error));
  });
}

export const embedOp: ReferenceOp<"embed"> = {
  compute: rowByRow(
    (node, _, { weights }, row) =>
      embeddingAt(node, row.span, row.position) ?? embed(node, tableRow(node, row), weights),
  ),
  bound: rowByRow((node, _, { weights }, row) => {
    const supplied = embeddingAt(node, row.span, row.position);
    return supplied ? exact(supplied) : embedBound(node, tableRow(node, row), weights);
  }),
};
