import { GraphError, type Value } from "./builder.js";
import type { Weight } from "./graph.js";

export function expectShape(holds: boolean, problem: string): void {
  if (!holds) throw new GraphError("shape-mismatch", problem, "check that the config belongs to these weights.");
}

/** Keeps only the plain fields, so that a graph serializes whatever else the caller's objects carry. */
export function plain({ name, format, rows, columns, origin, activations }: Weight): Weight {
  const scales = activations?.scales && { scales: plain(activations.scales) };
  const declared = activations && { activations: { format: activations.format, ...scales } };
  return { name, format, rows, columns, ...(origin && { origin }), ...declared };
}

export function vector(weight: Weight, length: number): Weight {
  const { name, rows, columns } = weight;
  expectShape(rows === 1 && columns === length, `${name} is ${rows}×${columns}; expected ${length} values.`);
  return plain(weight);
}

export function expectAlike(op: string, a: Value, b: Value): void {
  expectShape(
    a.width === b.width && a.rows === b.rows,
    `${op} needs like shapes; ${a.name} is ${a.rows}×${a.width} and ${b.name} is ${b.rows}×${b.width}.`,
  );
}

export function headCount(x: Value, headDim: number): number {
  const heads = x.width / headDim;
  expectShape(
    Number.isInteger(heads) && heads > 0,
    `${x.name} has ${x.width} values; expected whole heads of ${headDim}.`,
  );
  return heads;
}

export function expectTokenRows(op: string, x: Value): void {
  expectShape(x.rows === "tokens", `${op} needs a row for every token; ${x.name} has only the output rows.`);
}
