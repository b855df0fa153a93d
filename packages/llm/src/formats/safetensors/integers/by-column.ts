// GPTQ and AWQ store a matrix with a column for each output, so any of our rows needs a little of all of it.
import { quote } from "../../../base/errors.js";
import { corrupt } from "../../../hub/files.js";
import { copyTransposed } from "../../tensor.js";
import type { Entry } from "../header.js";
import { type IntegerMatrix, itemAt } from "./carry.js";
import { activationOrder } from "./config.js";
import type { Module } from "./module.js";

/** The nibble of an AWQ word that has each of its eight outputs. */
const AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7];

/** Reads a whole tensor, and keeps it until the collector wants the room: a matrix loads in many runs of rows. */
function keeping({ file, offset, length }: Entry): () => Promise<Uint8Array> {
  let kept: WeakRef<Uint8Array> | undefined;
  let reading: Promise<Uint8Array> | undefined;
  return async () => {
    const found = kept?.deref();
    if (found) return found;
    reading ??= file.read(offset, length).finally(() => {
      reading = undefined;
    });
    const bytes = await reading;
    kept = new WeakRef(bytes);
    return bytes;
  };
}

/** `count` columns of a matrix that is `width` items across, as rows. */
function columnsOf(bytes: Uint8Array, itemBytes: number, width: number, first: number, count: number): Uint8Array {
  const Items = itemBytes === 4 ? Uint32Array : Uint16Array;
  const source = new Items(bytes.buffer as ArrayBuffer, bytes.byteOffset, bytes.length / itemBytes);
  const height = source.length / width;
  const target = new Items(count * height);
  copyTransposed(source, width, first, target, height);
  return new Uint8Array(target.buffer);
}

/** Swaps nibble i of word j with nibble j of word i, by exchanging ever smaller corners. */
function transposeNibbles(words: Int32Array): void {
  for (let side = 4, mask = 0x0000ffff; side > 0; side >>= 1, mask ^= mask << (4 * side)) {
    for (let word = 0; word < 8; word = (word + side + 1) & ~side) {
      const difference = ((words[word] >>> (4 * side)) ^ words[word + side]) & mask;
      words[word] ^= difference << (4 * side);
      words[word + side] ^= difference;
    }
  }
}

/** An AWQ word has eight outputs' codes for one input, where ours has one output's for eight inputs. */
function awqCodes(bytes: Uint8Array, { rows, columns }: Sizes, first: number, count: number): Uint8Array {
  const [top, end] = [Math.floor(first / 8), Math.ceil((first + count) / 8)];
  const source = new Int32Array(columnsOf(bytes, 4, rows / 8, top, end - top).buffer);
  const target = new Int32Array(source.length);
  const rowWords = columns / 8;
  const square = new Int32Array(8);
  for (let start = 0; start < source.length; start += columns) {
    for (let word = 0; word < rowWords; word++) {
      for (let i = 0; i < 8; i++) square[i] = source[start + 8 * word + i];
      transposeNibbles(square);
      for (let row = 0; row < 8; row++) target[start + row * rowWords + word] = square[AWQ_NIBBLES[row]];
    }
  }
  return new Uint8Array(target.buffer, 4 * (first - 8 * top) * rowWords, 4 * count * rowWords);
}

type Sizes = Pick<IntegerMatrix, "rows" | "columns">;

function sizesOf({ codes, scheme }: Module): Sizes {
  const [height, width] = codes.shape;
  const sizes =
    scheme.packing === "awq"
      ? { rows: 8 * width, columns: height }
      : { rows: width, columns: (height * 32) / scheme.bits };
  if (codes.shape.length === 2 && (scheme.packing !== "awq" || height % 8 === 0)) return sizes;
  throw corrupt(
    codes.file,
    `has ${quote(codes.name)} of shape ${quote(codes.shape)}; expected a matrix of whole words.`,
  );
}

/** `g_idx` gives each column's group, whatever the config says. */
async function expectOrdered({ file, name, offset, length }: Entry, group: number): Promise<void> {
  const groups = new Int32Array((await file.read(offset, length)).buffer);
  if (groups.every((found, column) => found === Math.floor(column / group))) return;
  throw activationOrder(`The groups in ${quote(name)} are out of order`);
}

export function byColumnMatrix(module: Module): IntegerMatrix {
  const { bits, packing } = module.scheme;
  const sizes = sizesOf(module);
  const { rows, columns } = sizes;
  const { group, groups } = module.grouping(columns);
  const scaleEntry = module.floats("scales", [groups, rows]);
  const zeroEntry = module.words("qzeros", [groups, (rows * bits) / 32]);
  const order = module.find("g_idx") && module.words("g_idx", [columns]);
  const parts = [module.codes, scaleEntry, zeroEntry].map(keeping);
  let isOrdered = !order;

  async function read(first: number, count: number): ReturnType<IntegerMatrix["read"]> {
    if (order && !isOrdered) await expectOrdered(order, group);
    isOrdered = true;
    const [codes, scales, packedZeros] = await Promise.all(parts.map((part) => part()));
    const zeros = new Uint8Array(count * groups);
    for (let row = first, at = 0; row < first + count; row++) {
      const place = packing === "awq" ? row - (row % 8) + AWQ_NIBBLES[row % 8] : row;
      for (let index = 0; index < groups; index++) {
        zeros[at++] = (itemAt(packedZeros, bits, index * rows + place) + Number(packing === "gptq")) % 2 ** bits;
      }
    }
    return {
      codes: packing === "awq" ? awqCodes(codes, sizes, first, count) : columnsOf(codes, 4, rows, first, count),
      scales: columnsOf(scales, scales.length / (groups * rows), rows, first, count),
      zeros,
    };
  }
  return { ...sizes, bits, group, scaleType: scaleEntry.type, kind: "z", read };
}
