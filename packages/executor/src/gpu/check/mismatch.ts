import { type Bounded, firstViolation } from "../../reference/bounds.js";

/** Gives some columns of a row that the device computed. */
export type Actual = (columns: readonly number[]) => ArrayLike<number>;

export function among(row: readonly number[]): Actual {
  return (columns) => columns.map((column) => row[column]);
}

/** Of a matmul's result, the reference knows a dozen columns in thousands, and many rows share them. */
const known = new WeakMap<Bounded, number[]>();

function knownIn(expected: Bounded): number[] {
  let columns = known.get(expected);
  if (columns) return columns;
  columns = [];
  for (let i = 0; i < expected.errors.length; i++) if (expected.errors[i] !== Infinity) columns.push(i);
  known.set(expected, columns);
  return columns;
}

/** Describes the first value that leaves its bound, if any does. */
export function mismatch(place: string, expected: Bounded, actual: Actual): string | undefined {
  const { values, errors } = expected;
  const columns = knownIn(expected);
  const row = actual(columns);
  const at = firstViolation(expected, row, columns);
  if (at < 0) return undefined;
  const [found, wanted] = [row[at], values[columns[at]]].map((value) => Number(value.toPrecision(8)));
  return `${place} gave ${found} where the reference has ${wanted} ± ${errors[columns[at]].toPrecision(2)}`;
}
