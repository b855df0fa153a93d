import { decodeValues, encodeValues, storageOf } from "@plumbline/codecs";
import type { Weight, WeightFormat } from "@plumbline/ir";
import type { Activations } from "@plumbline/ir/internal";
import { quote } from "../base/errors.js";
import { corrupt, type ModelFile } from "../hub/files.js";
import { unsupported } from "./settings.js";

/** How many values are worked on at once where a whole tensor is not needed. */
const RUN_VALUES = 2 ** 20;
const BAND_ROWS = 8;

/** A weight, with the way to its bytes. */
export interface Tensor extends Weight {
  readonly activations?: Activations & { readonly scales?: Tensor };
  /** The result may lie at the start of `spare`. */
  read(firstRow: number, rowCount: number, spare?: ArrayBuffer): Promise<Uint8Array>;
}

/** By name. */
export type Tensors = ReadonlyMap<string, Tensor>;

function rowBytes({ format, columns }: Pick<Weight, "format" | "columns">): number {
  const { blockValues, blockBytes } = storageOf(format);
  return (columns / blockValues) * blockBytes;
}

export function tensorBytes(weight: Pick<Weight, "format" | "rows" | "columns">): number {
  return weight.rows * rowBytes(weight);
}

export function expectPlainName(name: string): void {
  if (!/^[\w.-]{1,200}$/.test(name)) throw unsupported(`The tensor name ${quote(name)} is not supported.`);
}

/** `shape` lists the outermost dimension first. */
export function storedTensor(
  file: ModelFile,
  offset: number,
  name: string,
  format: WeightFormat,
  shape: readonly number[],
): Tensor {
  expectPlainName(name);
  const columns = shape.at(-1) ?? 1;
  const rows = shape.slice(0, -1).reduce((product, length) => product * length, 1);
  const { blockValues } = storageOf(format);
  if (rows * columns === 0) throw corrupt(file, `gives tensor ${name} the empty shape ${quote(shape)}.`);
  if (columns % blockValues !== 0) {
    throw corrupt(
      file,
      `gives tensor ${name} rows of ${columns} values; ${format} needs a multiple of ${blockValues}.`,
    );
  }
  const weight = { name, format, rows, columns };
  const stride = rowBytes(weight);
  return {
    ...weight,
    read: (firstRow, rowCount, spare) => file.read(offset + firstRow * stride, rowCount * stride, spare),
  };
}

/** Where a tensor lies in its file. */
export interface Extent {
  readonly name: string;
  readonly offset: number;
  readonly length: number;
}

/** No writer lets two tensors share bytes, so a header that does is damaged. */
export function expectApart(file: ModelFile, extents: readonly Extent[]): void {
  const ordered = extents.filter(({ length }) => length > 0).sort((a, b) => a.offset - b.offset);
  for (const [index, { name, offset }] of ordered.entries()) {
    const before = ordered[index - 1];
    if (!before || before.offset + before.length <= offset) continue;
    throw corrupt(file, `has the tensors ${quote(before.name)} and ${quote(name)} at offsets that overlap.`);
  }
}

export function byName<T extends { readonly name: string }>(
  tensors: readonly T[],
  owner: { readonly label: string },
): Map<string, T> {
  const named = new Map<string, T>();
  for (const tensor of tensors) {
    if (named.has(tensor.name)) throw corrupt(owner, `has the tensor ${tensor.name} twice.`);
    named.set(tensor.name, tensor);
  }
  return named;
}

export async function readValues(tensor: Tensor, firstRow: number, rowCount: number): Promise<Float32Array> {
  return decodeValues(tensor.format, await tensor.read(firstRow, rowCount));
}

/** The same values in f32. */
export function widened(stored: Tensor): Tensor {
  return {
    ...stored,
    format: "f32",
    read: async (firstRow, rowCount) => encodeValues("f32", await readValues(stored, firstRow, rowCount)),
  };
}

/** The tensor as it is, if its blocks divide runs of `run` values; else with the same values in f32. */
export function divisibleInto(stored: Tensor, run: number): Tensor {
  return run % storageOf(stored.format).blockValues === 0 ? stored : widened(stored);
}

/** A small tensor as f32, with values that follow from all of its stored ones. */
export function recomputed(
  stored: Tensor,
  compute: (values: Float32Array) => Float32Array,
  rows = stored.rows,
  columns = (stored.rows * stored.columns) / rows,
): Tensor {
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const values = compute(await readValues(stored, 0, stored.rows));
    return encodeValues("f32", values.subarray(firstRow * columns, (firstRow + rowCount) * columns));
  }
  return { name: stored.name, format: "f32", rows, columns, read };
}

/** A vector that a graph reads, and that no file stores. */
export function vectorOf(name: string, values: Float32Array): Tensor {
  return { name, format: "f32", rows: 1, columns: values.length, read: async () => encodeValues("f32", values) };
}

export function filledVector(name: string, length: number, value: number): Tensor {
  return vectorOf(name, new Float32Array(length).fill(value));
}

/** Cuts some rows into runs of `[firstRow, rowCount]` that are small enough to hold. */
export function* rowRuns({ columns }: Weight, firstRow: number, rowCount: number): Generator<[number, number]> {
  const step = Math.ceil(RUN_VALUES / columns);
  for (let done = 0; done < rowCount; done += step) yield [firstRow + done, Math.min(step, rowCount - done)];
}

type Words = Uint16Array | Uint32Array;

/** Writes column `from + r` of `source` into row r of `target`, a band at a time so that both stay in cache. */
export function copyTransposed(
  source: Words,
  sourceWidth: number,
  from: number,
  target: Words,
  targetWidth: number,
): void {
  const sourceRows = source.length / sourceWidth;
  const targetRows = Math.ceil(target.length / targetWidth);
  for (let band = 0; band < sourceRows; band += BAND_ROWS) {
    const end = Math.min(band + BAND_ROWS, sourceRows);
    for (let row = 0; row < targetRows; row++) {
      for (let column = band; column < end; column++) {
        target[row * targetWidth + column] = source[column * sourceWidth + from + row];
      }
    }
  }
}

/** Swaps the rows and columns of a matrix. Any of the new rows needs a value from every stored one. */
export function transposed(matrix: Tensor): Tensor {
  const stored = divisibleInto(matrix, 1);
  const WordArray = stored.format === "f32" ? Uint32Array : Uint16Array;
  const { rows: columns, columns: rows } = stored;
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const result = new WordArray(rowCount * columns);
    for (const [firstColumn, columnCount] of rowRuns(stored, 0, columns)) {
      const run = new WordArray((await stored.read(firstColumn, columnCount)).buffer as ArrayBuffer);
      copyTransposed(run, rows, firstRow, result.subarray(firstColumn), columns);
    }
    return new Uint8Array(result.buffer);
  }
  return { ...stored, rows, columns, read };
}

/** Some of a matrix's columns, which must be whole blocks. */
export function columnsOf(whole: Tensor, name: string, first: number, count: number): Tensor {
  const [start, length, stride] = [first, count, whole.columns].map((columns) => rowBytes({ ...whole, columns }));
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const [rows, bytes] = [await whole.read(firstRow, rowCount), new Uint8Array(rowCount * length)];
    for (let row = 0; row < rowCount; row++)
      bytes.set(rows.subarray(row * stride + start, row * stride + start + length), row * length);
    return bytes;
  }
  return { ...whole, name, columns: count, read };
}

/** `count` outputs of a projection: rows of its matrix, or values of its bias. */
export function outputsOf(whole: Tensor, name: string, first: number, count: number): Tensor {
  if (whole.rows > 1) {
    return { ...whole, name, rows: count, read: (firstRow, rowCount) => whole.read(first + firstRow, rowCount) };
  }
  const [start, end] = [first, first + count].map((columns) => rowBytes({ ...whole, columns }));
  return { ...whole, name, columns: count, read: async () => (await whole.read(0, 1)).slice(start, end) };
}
