import { type Layout, layoutOf, type Planes } from "@plumbline/codecs";
import { periodOf, planeShapes, TERMS } from "@plumbline/codecs/internal";
import type { Weight, WeightFormat } from "@plumbline/ir";
import { isQuantized } from "@plumbline/vocab/internal";

/** A matrix is kept in *tiles* of this many rows, interleaved so that a vector holds a word from each of four rows. */
export const TILE_ROWS = 8;

/** The values that share an activation scale, and that a plane's words hold together. */
export const BLOCK_VALUES = 32;

/** A plane's share of a record: `runs` runs, a block's bytes apart, each with `items` items from every row. */
export interface Field {
  readonly at: number;
  readonly runs: number;
  readonly items: number;
  readonly itemBytes: 1 | 2 | 4;
}

/**
 * A tile of a block format is a series of *records*, one for each period of its layout: first the scales, offsets
 * and zeros, then each block's codes.
 */
export interface RecordShape {
  readonly values: number;
  readonly bytes: number;
  readonly fields: Readonly<Record<keyof Planes, Field>>;
  readonly blockBytes: number;
}

export function isBlockFormat(format: WeightFormat): format is Exclude<WeightFormat, "f32" | "f16" | "bf16"> {
  return isQuantized(format);
}

export function recordShapeOf(layout: Layout): RecordShape {
  const values = periodOf(layout);
  const blocks = values / BLOCK_VALUES;
  const shapes = planeShapes(layout);
  let end = 0;
  const field = (name: keyof Planes, runs: number, itemBytes = Math.max(1, shapes[name].bits / 8)): [string, Field] => {
    const at = end;
    const bytes = ((values / runs / shapes[name].group) * shapes[name].bits) / 8;
    end += TILE_ROWS * bytes;
    return [name, { at, runs, items: bytes / itemBytes, itemBytes: itemBytes as Field["itemBytes"] }];
  };
  const fields = Object.fromEntries([
    ...TERMS.map((name) => field(name, 1)),
    // A vector then holds the same code of all eight rows.
    field("low", blocks, layout.codes.kind === "codebook" ? 1 : 4),
    field("high", blocks, 4),
    field("highIndices", blocks),
  ]) as RecordShape["fields"];
  const blockBytes = end - fields.low.at;
  return { values, bytes: fields.low.at + blocks * blockBytes, fields, blockBytes };
}

/** A tile of floats has each column's eight values side by side. */
export function tileBytes({ format, columns }: Weight): number {
  if (!isBlockFormat(format)) return TILE_ROWS * columns * (format === "f32" ? 4 : 2);
  const record = recordShapeOf(layoutOf(format));
  return (columns / record.values) * record.bytes;
}

export function tileCount(rows: number): number {
  return Math.ceil(rows / TILE_ROWS);
}
