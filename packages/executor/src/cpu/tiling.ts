import { type Layout, layoutOf, type Planes } from "@plumbline/codecs";
import type { Weight, WeightFormat } from "@plumbline/ir";
import { type BlockFormat, type CarrierFormat, isQuantized } from "@plumbline/vocab";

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
 * A tile of a block format is a series of *records*, one for each super-group (or block, if that is longer): first
 * the scales and offsets, then each block's low and high codes.
 */
export interface RecordShape {
  readonly values: number;
  readonly bytes: number;
  readonly fields: Readonly<Record<keyof Planes, Field>>;
  readonly blockBytes: number;
}

export function isBlockFormat(format: WeightFormat): format is BlockFormat | CarrierFormat {
  return isQuantized(format);
}

export function recordShapeOf(layout: Layout): RecordShape {
  const values = Math.max(layout.superGroup, BLOCK_VALUES);
  const groups = values / layout.group;
  const blocks = values / BLOCK_VALUES;
  let end = 0;
  const field = (items: number, itemBytes: Field["itemBytes"], runs = 1): Field => {
    const at = end;
    end += TILE_ROWS * items * itemBytes;
    return { at, runs, items, itemBytes };
  };
  const fields = {
    superScales: field(layout.superScale === "none" ? 0 : 1, layout.superScale === "f32" ? 4 : 2),
    superOffsets: field(layout.offset ? 1 : 0, 2),
    groupScales: field(layout.groupScale === "none" ? 0 : groups, 1),
    groupOffsets: field(layout.groupScale === "i8" && layout.offset ? groups : 0, 1),
    low: field(layout.lowBits, 4, blocks),
    high: field(layout.highBits, 4, blocks),
  };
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
