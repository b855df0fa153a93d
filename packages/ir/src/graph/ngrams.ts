import type { GraphBuilder, Value } from "./builder.js";
import type { NgramTable } from "./graph.js";
import { expectShape, plain } from "./shapes.js";

/** For each token, a row of the table for each head. The engine reads them step by step, and never loads the table. */
export function embedNgrams(graph: GraphBuilder, { table, multipliers, heads, endToken }: NgramTable): Value {
  const areDigits = multipliers.every((multiplier) => /^\d{1,19}$/.test(multiplier));
  expectShape(areDigits, `${table.name} has the multipliers ${multipliers.join(", ")}; expected whole numbers.`);
  for (const { length, first, rows } of heads) {
    const isInside = [first, rows].every(Number.isInteger) && first >= 0 && rows >= 1 && first + rows <= table.rows;
    expectShape(isInside, `A head takes ${rows} rows from row ${first} of ${table.name}, which has ${table.rows}.`);
    expectShape(length - 1 in multipliers, `${table.name} has no multipliers for n-grams of ${length}.`);
  }
  const ngrams = { table: plain(table), multipliers, heads, endToken };
  return graph.append({ op: "receive", ngrams }, [], heads.length * table.columns, "tokens");
}
