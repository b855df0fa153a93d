// Joins integer codes and their scales, which files keep apart, into blocks that can be read by the row.
import { decodeValues, encodeValues, layoutOf, storageOf } from "@plumbline/codecs";
import type { IntegerBits } from "@plumbline/vocab/internal";
import type { Tensor } from "../../tensor.js";

/** Some rows, each with its items in order. */
export interface IntegerRows {
  /** Unsigned, and packed from the lowest bit. */
  readonly codes: Uint8Array;
  /** The bytes of a float for each group. */
  readonly scales: Uint8Array;
  readonly biases?: Uint8Array;
  /** For each group, the code that stands for 0. */
  readonly zeros?: Uint8Array;
}

export interface IntegerMatrix {
  readonly rows: number;
  readonly columns: number;
  readonly bits: IntegerBits;
  /** A row's last group may be short. */
  readonly group: number;
  readonly scaleType: "f32" | "f16" | "bf16";
  /** As in a carrier's name: centred, with zeros, or with biases. */
  readonly kind: "" | "z" | "b";
  read(firstRow: number, count: number): Promise<IntegerRows>;
}

/** Item `index` of some that are packed from the lowest bit. */
export function itemAt(bytes: Uint8Array, bits: number, index: number): number {
  const byte = Math.floor((index * bits) / 8);
  return ((bytes[byte] | (bytes[byte + 1] << 8)) >> ((index * bits) % 8)) & ((1 << bits) - 1);
}

type Carrier = `int${IntegerBits}${IntegerMatrix["kind"]}_${IntegerMatrix["scaleType"]}_${number}`;

function blocksOf(carrier: Carrier, matrix: IntegerMatrix, some: IntegerRows, count: number): Uint8Array {
  const { columns, bits, group, scaleType } = matrix;
  const { codes, scales, biases, zeros } = some;
  const { blockValues, blockBytes } = storageOf(carrier);
  const floatBytes = storageOf(scaleType).blockBytes;
  const hasZeros = layoutOf(carrier).zeros !== undefined;
  const groups = Math.ceil(columns / group);
  // A carrier's 8-bit codes are signed.
  const flip = bits === 8 ? 0x80 : 0;
  const bytes = new Uint8Array(count * (columns / blockValues) * blockBytes);
  for (let row = 0, at = 0, code = 0; row < count; row++) {
    for (let column = 0; column < columns; column += blockValues) {
      const end = at + blockBytes;
      const index = row * groups + Math.floor(column / group);
      for (let byte = 0; byte < floatBytes; byte++) bytes[at++] = scales[index * floatBytes + byte];
      if (biases) for (let byte = 0; byte < floatBytes; byte++) bytes[at++] = biases[index * floatBytes + byte];
      if (hasZeros) bytes[at++] = (zeros ? zeros[index] : 0) ^ flip;
      while (at < end) bytes[at++] = codes[code++] ^ flip;
    }
  }
  return bytes;
}

/** For groups and rows that no carrier fits. */
function floatsOf(
  { columns, bits, group, scaleType, kind }: IntegerMatrix,
  some: IntegerRows,
  count: number,
): Uint8Array {
  const scales = decodeValues(scaleType, some.scales);
  const biases = some.biases && decodeValues(scaleType, some.biases);
  const groups = Math.ceil(columns / group);
  const values = new Float32Array(count * columns).map((_, at) => {
    const index = Math.floor(at / columns) * groups + Math.floor((at % columns) / group);
    const zero = some.zeros?.[index] ?? (kind === "" ? 2 ** (bits - 1) : 0);
    return scales[index] * (itemAt(some.codes, bits, at) - zero) + (biases?.[index] ?? 0);
  });
  return encodeValues("f32", values);
}

export function carriedIntegers(name: string, matrix: IntegerMatrix): Tensor {
  const { rows, columns, bits, group, scaleType, kind } = matrix;
  const size = [128, 64, 32].find((each) => columns % each === 0 && group % each === 0);
  const carrier: Carrier | undefined = size === undefined ? undefined : `int${bits}${kind}_${scaleType}_${size}`;
  async function read(firstRow: number, count: number): Promise<Uint8Array> {
    if (count === 0) return new Uint8Array();
    const some = await matrix.read(firstRow, count);
    return carrier ? blocksOf(carrier, matrix, some, count) : floatsOf(matrix, some, count);
  }
  return { name, format: carrier ?? "f32", origin: `int${bits}/g${group}`, rows, columns, read };
}
