// Joins a matrix's codes and scales, which a checkpoint keeps apart, into blocks that can be read by the row.
import { decodeValues, encodeValues, storageOf } from "@plumbline/codecs";
import { CARRIER_FORMATS, type CarrierFormat, type Format } from "@plumbline/vocab";
import { quote } from "../../../base/errors.js";
import { corrupt } from "../../../hub/files.js";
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

/** Some rows, read. `scaleAt` counts rows from the first of them. */
interface Rows {
  readonly count: number;
  readonly codes: Uint8Array;
  readonly groupScales: Uint8Array;
  scaleAt(row: number, column: number): number;
}

/** The scales as f32, in rows of `columns`. */
export function scalesTensor({ entry, isInverse }: Scales, columns: number): Tensor {
  const stored = floatTensor({ ...entry, shape: [valueCount(entry.shape) / columns, columns] });
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const scales = (await readValues(stored, firstRow, rowCount)).map((value) => (isInverse ? 1 / value : value));
    const bad = scales.find((scale) => !(scale >= 0 && scale < Infinity));
    if (bad === undefined) return encodeValues("f32", scales);
    throw corrupt(entry.file, `has a scale of ${bad} in ${quote(entry.name)}; expected a finite one, not negative.`);
  }
  return { ...stored, format: "f32", read };
}

function expectBytes(entry: Entry, dtype: string, count: number, format: Format): void {
  if (entry.dtype !== dtype || valueCount(entry.shape) !== count || count === 0) {
    const found = `${quote(entry.name)} as ${quote(entry.dtype)} ${quote(entry.shape)}`;
    throw corrupt(entry.file, `has ${found}; the config's ${format} needs ${count} of ${dtype}.`);
  }
  expectLength(entry, count);
}

/** Kernels would read the NaN code as 480, and a group's scale without its sign. */
function expectFinite({ file, name }: Entry, codes: Uint8Array, signs: "signed" | "unsigned"): void {
  const isBad = codes.includes(0x7f) || (signs === "signed" ? codes.includes(0xff) : codes.some((code) => code > 0x7f));
  if (isBad) throw corrupt(file, `has a NaN${signs === "signed" ? "" : " or a negative scale"} in ${quote(name)}.`);
}

/** A row that ends within a block is padded with zeros. */
function blocksOf(carrier: CarrierFormat, { count, codes, groupScales, scaleAt }: Rows, columns: number): Uint8Array {
  const { blockValues, blockBytes } = storageOf(carrier);
  const bytes = new Uint8Array(count * Math.ceil(columns / blockValues) * blockBytes);
  const view = new DataView(bytes.buffer);
  const codeBytes = codes.length / (count * columns);
  const groupBytes = groupScales.length / (count * columns);
  for (let row = 0, at = 0; row < count; row++) {
    for (let column = 0; column < columns; column += blockValues, at += blockBytes) {
      const first = row * columns + column;
      const end = row * columns + Math.min(column + blockValues, columns);
      view.setFloat32(at, scaleAt(row, column), true);
      if (groupBytes > 0) bytes.set(groupScales.subarray(first * groupBytes, end * groupBytes), at + 4);
      bytes.set(codes.subarray(first * codeBytes, end * codeBytes), at + 4 + blockValues * groupBytes);
    }
  }
  return bytes;
}

/** For shapes that no carrier fits. The codes still pass through one, unscaled, to be decoded. */
function floatsOf(carrier: CarrierFormat, rows: Rows, columns: number): Uint8Array {
  const levels = decodeValues(carrier, blocksOf(carrier, { ...rows, scaleAt: () => 1 }, columns));
  const stride = levels.length / rows.count;
  const values = new Float32Array(rows.count * columns);
  for (let row = 0; row < rows.count; row++) {
    for (let column = 0; column < columns; column++) {
      values[row * columns + column] = levels[row * stride + column] * rows.scaleAt(row, column);
    }
  }
  return encodeValues("f32", values);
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

  const [, width] = tileOf(format, rows, columns);
  const carriers = CARRIER_FORMATS.filter((carrier) => carrier.startsWith(format.split("/")[0]));
  const fitting = carriers.find((carrier) =>
    [columns, width].every((each) => each % storageOf(carrier).blockValues === 0),
  );

  async function read(firstRow: number, count: number): Promise<Uint8Array> {
    if (count === 0) return new Uint8Array();
    const bytesOf = ({ file, offset, length }: Entry): Promise<Uint8Array> =>
      file.read(offset + firstRow * (length / rows), count * (length / rows));
    const [codeBytes, groupBytes, scaleAt] = await Promise.all([
      bytesOf(codes),
      groupScales ? bytesOf(groupScales) : new Uint8Array(),
      readScales(firstRow, count),
    ]);
    if (groupScales) expectFinite(groupScales, groupBytes, "unsigned");
    else expectFinite(codes, codeBytes, "signed");
    const some = { count, codes: codeBytes, groupScales: groupBytes, scaleAt };
    return fitting ? blocksOf(fitting, some, columns) : floatsOf(carriers[0], some, columns);
  }
  return { name, format: fitting ?? "f32", origin: format, rows, columns, read };
}
