import type { Weight } from "@plumbline/ir";
import { ExecutorError } from "../base/errors.js";
import type { WeightReader } from "./backend.js";
import { storedBytes } from "./weight-bytes.js";

type Bytes = Uint8Array | Float32Array;

/** Gives the stored bytes of some rows of a weight: at once, as a promise, or in pieces from a generator. */
export type WeightSource = (
  weight: Weight,
  firstRow: number,
  rowCount: number,
  /** Memory that it may put them at the start of, until it has given them. It may be the GPU's, and slow to read. */
  spare?: ArrayBuffer,
) => Bytes | Promise<Bytes> | Iterable<Bytes> | AsyncIterable<Bytes>;

function isIterable(value: unknown): value is Iterable<unknown> | AsyncIterable<unknown> {
  const isObject = typeof value === "object" && value !== null && !ArrayBuffer.isView(value);
  return isObject && (Symbol.iterator in value || Symbol.asyncIterator in value);
}

/** Backends get exactly the bytes that they asked for, in one array. */
export function readerOf(source: WeightSource): WeightReader {
  return async (weight, firstRow, rowCount, spare) => {
    const needed = storedBytes({ ...weight, rows: rowCount });
    const wrong = (found: string): ExecutorError =>
      new ExecutorError(
        "invalid-input",
        `${rowCount} rows of ${weight.name} came as ${found}; expected ${needed} bytes.`,
        "give only the rows that were asked for, in the weight's format: a Uint8Array, or a Float32Array for f32.",
      );
    const answer: unknown = await source(weight, firstRow, rowCount, spare);
    const pieces: Uint8Array[] = [];
    let length = 0;
    for await (const piece of isIterable(answer) ? answer : [answer]) {
      const isBytes = piece instanceof Uint8Array || (piece instanceof Float32Array && weight.format === "f32");
      if (!isBytes) throw wrong(Object.prototype.toString.call(piece).slice(8, -1));
      length += piece.byteLength;
      if (length > needed) throw wrong(`${length} bytes or more`);
      // A generator may use its buffer again for the next piece.
      const bytes = new Uint8Array(piece.buffer, piece.byteOffset, piece.byteLength);
      pieces.push(piece === answer ? bytes : bytes.slice());
    }
    if (length < needed) throw wrong(`${length} bytes`);
    if (pieces.length === 1) return pieces[0];
    const joined = new Uint8Array(needed);
    pieces.reduce((at, piece) => {
      joined.set(piece, at);
      return at + piece.length;
    }, 0);
    return joined;
  };
}
