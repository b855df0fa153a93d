// Joins FP8 or NVFP4 codes and their f32 scales, which files keep apart, into blocks that can be read by the row.
import { decodeValues, encodeValues, storageOf } from "@plumbline/codecs";
import type { Format } from "@plumbline/vocab";
import { CARRIER_FORMATS, type CarrierFormat } from "@plumbline/vocab/internal";
import { quote } from "../base/errors.js";
import { corrupt, type ModelFile } from "../hub/files.js";
import { readValues, type Tensor } from "./tensor.js";

/** Some rows, read. `scaleAt` counts rows from the first of them. */
export interface Rows {
  readonly count: number;
  readonly codes: Uint8Array;
  readonly groupScales: Uint8Array;
  scaleAt(row: number, column: number): number;
}

/** The scales as f32. */
export function checkedScales(file: ModelFile, stored: Tensor, isInverse = false): Tensor {
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const scales = (await readValues(stored, firstRow, rowCount)).map((value) => (isInverse ? 1 / value : value));
    const bad = scales.find((scale) => !(scale >= 0 && scale < Infinity));
    if (bad === undefined) return encodeValues("f32", scales);
    throw corrupt(file, `has a scale of ${bad} in ${quote(stored.name)}; expected a finite one, not negative.`);
  }
  return { ...stored, format: "f32", read };
}

/** Kernels would read the NaN code as 480, and a group's scale without its sign. */
export function expectFinite(
  { file, name }: { file: ModelFile; name: string },
  codes: Uint8Array,
  signs: "signed" | "unsigned",
): void {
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

/** `width` is how many values of a row share a scale. */
export function carried(
  matrix: Pick<Tensor, "name" | "rows" | "columns"> & { readonly origin: Format },
  width: number,
  readRows: (firstRow: number, count: number) => Promise<Rows>,
): Tensor {
  const { name, origin, rows, columns } = matrix;
  const carriers = [...CARRIER_FORMATS, "fp8_32" as const].filter((carrier) =>
    carrier.startsWith(origin.split("/")[0]),
  );
  const fitting = carriers.find((carrier) =>
    [columns, width].every((each) => each % storageOf(carrier).blockValues === 0),
  );
  async function read(firstRow: number, count: number): Promise<Uint8Array> {
    if (count === 0) return new Uint8Array();
    const some = await readRows(firstRow, count);
    return fitting ? blocksOf(fitting, some, columns) : floatsOf(carriers[0], some, columns);
  }
  return { name, format: fitting ?? "f32", origin, rows, columns, read };
}
