import { CodecError } from "../errors.js";

/** A column of no importance still counts for a little, so that a group of such columns is encoded well too. */
const LEAST_WEIGHT = 1e-9;

export function checkImportance(codec: string, importance: Float32Array): void {
  const index = importance.findIndex((weight) => !(weight >= 0 && weight < Infinity));
  if (index < 0 && importance.length > 0) return;
  const found = index < 0 ? "no importance weights" : `the importance ${importance[index]} at position ${index}`;
  const problem = `found ${found}; expected a finite, non-negative weight for each column.`;
  throw new CodecError(codec, "bad-option", problem, "give each column's mean squared activation.", {
    index: index < 0 ? undefined : index,
  });
}

/** Importance as the search takes it: the greatest is 1. If no column matters at all, they matter equally. */
export function weightsOf(codec: string, importance: Float32Array, values: number): Float32Array | undefined {
  checkImportance(codec, importance);
  if (values % importance.length !== 0) {
    const problem = `found ${values} values; expected whole rows of ${importance.length}, as the importance has.`;
    throw new CodecError(codec, "bad-length", problem, "give one importance weight for each column of these rows.");
  }
  const greatest = importance.reduce((a, b) => Math.max(a, b));
  return greatest === 0 ? undefined : importance.map((weight) => Math.max(weight / greatest, LEAST_WEIGHT));
}

/** Fills `target` with the weights of the values from number `start` on. */
export function repeatWeights(target: Float32Array, weights: Float32Array, start: number): void {
  for (let filled = 0, column = start % weights.length; filled < target.length; column = 0) {
    const piece = weights.subarray(column, column + target.length - filled);
    target.set(piece, filled);
    filled += piece.length;
  }
}
