// Calibration moves the size of a few neurons from one matrix to another. A GGUF records those moves, since a LoRA adapter
// that was trained on the source must make them too.
import { encodeValues } from "@plumbline/codecs";
import type { TextSource } from "./source.js";
import { readValues, type Tensor } from "./tensor.js";

export const RESCALED = "plumbline.rescaled";
/** The most that the key, its type and the header's padding add to a record's text. */
const KEY_BYTES = 72;

/** These columns of `raised` were multiplied by their factors, and the same rows of any `lowered` divided by them. */
export type Move = readonly [raised: string, factors: readonly (readonly [number, number])[], lowered?: string];

function isMove(move: unknown): move is Move {
  const isFactor = (pair: unknown): boolean => Array.isArray(pair) && Number.isInteger(pair[0]) && pair[1] > 0;
  return Array.isArray(move) && Array.isArray(move[1]) && move[1].every(isFactor);
}

/** Only a GGUF can have one. */
export function recordIn(text: TextSource): string | undefined {
  return text.kind === "gguf" ? text.metadata.string(RESCALED) : undefined;
}

/** Undefined if the moves are not known. */
export function movesOf(record = "[]"): Move[] | undefined {
  try {
    const moves: unknown = JSON.parse(record);
    return Array.isArray(moves) && moves.every(isMove) ? moves : undefined;
  } catch {
    return undefined;
  }
}

/** A source's record, if it has one, with more moves. If they pass `room`, it says only that there were some. */
export function recordOf(earlier: string | undefined, moves: readonly Move[], room = Number.POSITIVE_INFINITY): string {
  const known = movesOf(earlier);
  const text = JSON.stringify(known ? [...known, ...moves] : null);
  return KEY_BYTES + text.length <= room ? text : "null";
}

/** What a file of at most `maxBytes` sets aside for the record, before its model has run. */
export function recordRoom(maxBytes: number): number {
  return 2 * KEY_BYTES + Math.floor(maxBytes / 20_000);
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

export function withRowsDivided(tensor: Tensor, factors: Move[1]): Tensor {
  const byRow = new Map(factors);
  return withRows(tensor, (values, row) => {
    const factor = byRow.get(row);
    if (factor) values.set(values.map((value) => value / factor));
  });
}

export function withColumnsMultiplied(tensor: Tensor, factors: Move[1]): Tensor {
  return withRows(tensor, (values) => {
    for (const [column, factor] of factors) values[column] *= factor;
  });
}
