// Moves the size of a few columns from a matrix's inputs into its weights, as SmoothQuant does. The model stays the same.
import { encodeValues } from "@plumbline/codecs";
import { readValues, type Tensor } from "../../formats/tensor.js";

/** By column, what its inputs are divided by. */
export type Factors = ReadonlyMap<number, number>;

export interface Rescaling {
  readonly factors: Factors;
  /** The matrix, and the weights that make its inputs, as they are now. */
  readonly tensors: readonly Tensor[];
}

/** The tensor in f32, with `change` made to each row as it is read. */
export function withRows(tensor: Tensor, change: (values: Float32Array, row: number) => void): Tensor {
  const { columns } = tensor;
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const values = await readValues(tensor, firstRow, rowCount);
    for (let row = 0; row < rowCount; row++)
      change(values.subarray(row * columns, (row + 1) * columns), firstRow + row);
    return encodeValues("f32", values);
  }
  return { ...tensor, format: "f32", read };
}

export function divideColumns(values: Float32Array, columns: number, factors: Factors): void {
  for (const [column, factor] of factors) for (let at = column; at < values.length; at += columns) values[at] /= factor;
}

export function medianOf(values: Float32Array | Float64Array): number {
  return values.toSorted()[values.length >> 1];
}
