import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, DIVISION, reach, roundings, TINY } from "../bounded.js";
import { type ReferenceOp, type Row, rowByRow } from "../op.js";

type Pool = NodeOf<"pool">;

/** The input rows that an output row is made of. */
function pooledRows<Value>(
  { by, inputs: [x], fromSecondPart }: Pool,
  { span, position, spanValues }: Row<Value>,
): Value[] {
  const least = fromSecondPart ? (span.secondPart ?? 0) : 0;
  const isPooled = (at: number): boolean =>
    by === "first" ? at === span.position : at === position || (at < position && at >= least);
  return spanValues.filter((_, index) => isPooled(span.position + index)).map((values) => values.get(x) as Value);
}

export function pool({ by }: Pick<Pool, "by">, rows: readonly Float32Array[]): Float32Array {
  if (by === "max") return rows[0].map((_, i) => rows.reduce((most, row) => Math.max(most, row[i]), -Infinity));
  return rows[0].map((_, i) => rows.reduce((sum, row) => sum + row[i], 0) / rows.length);
}

export function poolBound(node: Pick<Pool, "by">, rows: readonly Bounded[]): Bounded {
  const out = pool(
    node,
    rows.map(({ values }) => values),
  );
  if (node.by !== "mean") return bounded(out, (i) => rows.reduce((most, { errors }) => Math.max(most, errors[i]), 0));
  const summing = roundings(rows.length + DIVISION + 1);
  return bounded(
    out,
    (i) => rows.reduce((sum, row) => sum + row.errors[i] + summing * reach(row, i), 0) / rows.length + 2 * TINY,
  );
}

export const poolOp: ReferenceOp<"pool"> = {
  compute: rowByRow((node, _inputs, _context, row) => pool(node, pooledRows(node, row))),
  bound: rowByRow((node, _inputs, _context, row) => poolBound(node, pooledRows(node, row))),
};
