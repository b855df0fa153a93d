// The rows of n-gram tables. Such a table is far larger than the rest of its model, so it stays in its file.
import { decodeValues } from "@plumbline/codecs";
import type { Graph, NgramTable } from "@plumbline/ir";
import type { WeightReader } from "../backend/backend.js";
import { times } from "../base/counting.js";

/** Reads under way at once. */
const LANES = 32;

/** Some rows of a sequence. */
export interface Window {
  readonly tokens: readonly number[];
  /** The sequence as far as them, or further. */
  readonly history: readonly number[];
  readonly position: number;
}

/** For each head of each row in turn, its row of the table. */
function rowsOf({ multipliers, heads, endToken }: NgramTable, { tokens, history, position }: Window): number[] {
  const factors = multipliers.map(BigInt);
  const tokenAt = (offset: number): number => tokens[offset] ?? history[position + offset] ?? endToken;
  return tokens.flatMap((token, offset) => {
    const hashes = [BigInt(token) * factors[0]];
    // No n-gram reaches past the end of an earlier text.
    for (let back = 1, earlier = -1; back < factors.length; back++) {
      if (earlier !== endToken) earlier = tokenAt(offset - back);
      hashes.push(hashes[back - 1] ^ (BigInt(earlier) * factors[back]));
    }
    return heads.map(({ length, first, rows }) => first + Number(hashes[length - 1] % BigInt(rows)));
  });
}

async function lookUp(ngrams: NgramTable, windows: readonly Window[], read: WeightReader): Promise<Float32Array> {
  const { table } = ngrams;
  const rows = windows.flatMap((window) => rowsOf(ngrams, window));
  const found = new Map<number, Float32Array>();
  const queue = new Set(rows).values();
  const runLane = async (): Promise<void> => {
    for (const row of queue) found.set(row, decodeValues(table.format, await read(table, row, 1)));
  };
  await Promise.all(times(LANES, runLane));
  const values = new Float32Array(rows.length * table.columns);
  for (const [index, row] of rows.entries()) values.set(found.get(row) as Float32Array, index * table.columns);
  return values;
}

/** Gives a step's `given`. */
export type NgramReader = (windows: readonly Window[]) => Promise<Record<string, Float32Array>>;

/** Undefined for a graph with no n-gram table. */
export function ngramReader({ nodes }: Graph, read: WeightReader): NgramReader | undefined {
  const tables = nodes.flatMap((node) =>
    node.op === "receive" && node.ngrams ? [[node.name, node.ngrams] as const] : [],
  );
  if (tables.length === 0) return undefined;
  return async (windows) =>
    Object.fromEntries(
      await Promise.all(tables.map(async ([name, each]) => [name, await lookUp(each, windows, read)])),
    );
}
