// Reads a matrix whose codes and scales are tensors of their own.
import type { Format } from "@plumbline/vocab";
import { quote } from "../../../base/errors.js";
import { corrupt } from "../../../hub/files.js";
import { carried, checkedScales, expectFinite, type Rows } from "../../carriers.js";
import { readValues, type Tensor } from "../../tensor.js";
import { type Entry, expectLength, floatTensor, valueCount } from "../header.js";
import { NVFP4_GROUP, tileOf } from "./sizes.js";

/** Some f32 scales. compressed-tensors stores the inverse of NVFP4's. */
export interface Scales {
  readonly entry: Entry;
  readonly isInverse: boolean;
}

export interface ScaledMatrix {
  readonly format: Format;
  /** Its leading dimensions, if any, count experts, each with scales of its own. */
  readonly codes: Entry;
  /** NVFP4's E4M3 scales. */
  readonly groupScales?: Entry;
  readonly scales: Scales;
}

/** The scales as f32, in rows of `columns`. */
export function scalesTensor({ entry, isInverse }: Scales, columns: number): Tensor {
  return checkedScales(
    entry.file,
    floatTensor({ ...entry, shape: [valueCount(entry.shape) / columns, columns] }),
    isInverse,
  );
}

function expectBytes(entry: Entry, dtype: string, count: number, format: Format): void {
  if (entry.dtype !== dtype || valueCount(entry.shape) !== count || count === 0) {
    const found = `${quote(entry.name)} as ${quote(entry.dtype)} ${quote(entry.shape)}`;
    throw corrupt(entry.file, `has ${found}; the config's ${format} needs ${count} of ${dtype}.`);
  }
  expectLength(entry, count);
}

/** The f32 scales of some rows: one for each tile of each expert's matrix, or one for all. */
function scaleReader(
  { format, codes, scales }: ScaledMatrix,
  columns: number,
): (first: number, count: number) => Promise<Rows["scaleAt"]> {
  const rows = valueCount(codes.shape.slice(0, -1));
  const found = valueCount(scales.entry.shape);
  const expertRows = found === 1 ? rows : codes.shape[codes.shape.length - 2];
  const [height, width] = tileOf(format, expertRows, columns);
  const [down, across] = [Math.ceil(expertRows / height), Math.ceil(columns / width)];
  const needed = (rows / expertRows) * down * across;
  if (found !== needed) {
    throw corrupt(
      codes.file,
      `has ${found} scales in ${quote(scales.entry.name)}; ${format} needs ${needed} for ${rows}×${columns}.`,
    );
  }
  const tensor = scalesTensor(scales, across);
  const lineOf = (row: number): number => Math.floor(row / expertRows) * down + Math.floor((row % expertRows) / height);
  return async (first, count) => {
    const top = lineOf(first);
    const values = await readValues(tensor, top, lineOf(first + count - 1) + 1 - top);
    return (row, column) => values[(lineOf(first + row) - top) * across + Math.floor(column / width)];
  };
}

export function scaledTensor(name: string, matrix: ScaledMatrix): Tensor {
  const { format, codes, groupScales } = matrix;
  if (codes.shape.length < 2) throw corrupt(codes.file, `has codes in ${quote(codes.name)}, which is not a matrix.`);
  const rows = valueCount(codes.shape.slice(0, -1));
  const columns = codes.shape[codes.shape.length - 1] * (groupScales ? 2 : 1);
  expectBytes(codes, groupScales ? "U8" : "F8_E4M3", valueCount(codes.shape), format);
  if (groupScales) expectBytes(groupScales, "F8_E4M3", rows * Math.floor(columns / NVFP4_GROUP), format);
  if (groupScales && columns % NVFP4_GROUP !== 0) {
    throw corrupt(
      codes.file,
      `gives ${quote(codes.name)} rows of ${columns}; ${format} needs a multiple of ${NVFP4_GROUP}.`,
    );
  }
  const readScales = scaleReader(matrix, columns);

  async function read(firstRow: number, count: number): Promise<Rows> {
    const bytesOf = ({ file, offset, length }: Entry): Promise<Uint8Array> =>
      file.read(offset + firstRow * (length / rows), count * (length / rows));
    const [codeBytes, groupBytes, scaleAt] = await Promise.all([
      bytesOf(codes),
      groupScales ? bytesOf(groupScales) : new Uint8Array(),
      readScales(firstRow, count),
    ]);
    if (groupScales) expectFinite(groupScales, groupBytes, "unsigned");
    else expectFinite(codes, codeBytes, "signed");
    return { count, codes: codeBytes, groupScales: groupBytes, scaleAt };
  }
  return carried({ name, origin: format, rows, columns }, tileOf(format, rows, columns)[1], read);
}
