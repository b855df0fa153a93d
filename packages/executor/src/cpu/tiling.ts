import { type Layout, layoutOf, type Planes } from "@plumbline/codecs";
import type { Weight, WeightFormat } from "@plumbline/ir";
import { type BlockFormat, isQuantized } from "@plumbline/vocab";

/** A matrix is kept in *tiles* of this many rows, interleaved so that a vector holds a word from each of four rows. */
export const TILE_ROWS = 8;

/** The values that share an activation scale, and that a plane's words hold together. */
export const BLOCK_VALUES = 32;

/** A plane's share of a record: `items` items from each row of the tile. */
export interface Field {
  readonly at: number;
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
  readonly header: Readonly<Record<Exclude<keyof Planes, "low" | "high">, Field>>;
  readonly codesAt: number;
  readonly blockBytes: number;
}

export function isBlockFormat(format: WeightFormat): format is BlockFormat {
  return isQuantized(format);
}

export function recordShapeOf(layout: Layout): RecordShape {
  const values = Math.max(layout.superGroup, BLOCK_VALUES);
  const groups = values / layout.group;
  let end = 0;
  const field = (present: boolean, items: number, itemBytes: 1 | 2): Field => {
    const at = end;
    if (present) end += TILE_ROWS * items * itemBytes;
    return { at, items: present ? items : 0, itemBytes };
  };
  const header = {
    superScales: field(layout.superScale !== "none", 1, 2),
    superOffsets: field(layout.offset, 1, 2),
    groupScales: field(layout.groupScale !== "none", groups, 1),
    groupOffsets: field(layout.groupScale === "i8" && layout.offset, groups, 1),
  };
  const blockBytes = 4 * TILE_ROWS * (layout.lowBits + layout.highBits);
  return { values, bytes: end + (values / BLOCK_VALUES) * blockBytes, header, codesAt: end, blockBytes };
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
