import type { NodeOf } from "@plumbline/ir";
import { type ReferenceOp, type Row, rowByRow } from "../op.js";
import { pool, poolBound } from "./pool.js";

/** The input rows that an output row is made of. */
function runOf<Value>({ count, inputs: [x] }: NodeOf<"merge">, { span, position, spanValues }: Row<Value>): Value[] {
  const runsFromEnd = span.position + span.tokens.length - position;
  const first = span.tokens.length - runsFromEnd * count;
  return Array.from({ length: count }, (_, index) => spanValues[Math.max(0, first + index)].get(x) as Value);
}

export const mergeOp: ReferenceOp<"merge"> = {
  compute: rowByRow((node, _inputs, _context, row) => {
    const run = runOf(node, row);
    return node.by === "mean" ? pool({ by: "mean" }, run) : Float32Array.from(run.flatMap((values) => [...values]));
  }),
  bound: rowByRow((node, _inputs, _context, row) => {
    const run = runOf(node, row);
    if (node.by === "mean") return poolBound({ by: "mean" }, run);
    return {
      values: Float32Array.from(run.flatMap(({ values }) => [...values])),
      errors: Float64Array.from(run.flatMap(({ errors }) => [...errors])),
    };
  }),
};
