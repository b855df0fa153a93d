// Moves the size of a few columns from a matrix's inputs into its weights, as SmoothQuant does. The model stays the same.
import type { Move } from "../../formats/rescaled.js";
import type { Tensor } from "../../formats/tensor.js";

/** By column, what its inputs are divided by. */
export type Factors = ReadonlyMap<number, number>;

export interface Rescaling {
  readonly factors: Factors;
  /** The matrix, and the weights that make its inputs, as they are now. */
  readonly tensors: readonly Tensor[];
  readonly move: Move;
}

export function divideColumns(values: Float32Array, columns: number, factors: Factors): void {
  for (const [column, factor] of factors) for (let at = column; at < values.length; at += columns) values[at] /= factor;
}

export function medianOf(values: Float32Array | Float64Array): number {
  return values.toSorted()[values.length >> 1];
}
