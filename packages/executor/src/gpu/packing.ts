import { type Layout, layoutOf, storageOf, toPlanes } from "@plumbline/codecs";
import type { Weight, WeightFormat } from "@plumbline/ir";
import { ceilDiv, roundUp, times } from "../base/counting.js";
import type { Capabilities } from "./device.js";

/** Rows that are interleaved. Eight neighbouring threads then read one 128-byte line, and share activations. */
export const TILE_ROWS = 8;
/** Values in a block, the unit of every matmul's inner loop. */
export const BLOCK = 32;
/** Keeps a part's workgroups within one dispatch dimension. */
const MOST_TILES = 65_535;

/** One kind of data within a tile: `units` runs, each holding that unit of all eight rows. */
export interface Plane {
  readonly start: number;
  readonly unitBytes: number;
  readonly units: number;
}

/** How a matrix lies on the GPU: tile after tile, and within a tile plane after plane. */
export interface Packing {
  readonly format: WeightFormat;
  /** Absent for float formats, whose values are all in `low`. */
  readonly layout?: Layout;
  readonly blocks: number;
  readonly tileBytes: number;
  readonly low: Plane;
  readonly high: Plane;
  /** A block's group scales, then its group offsets. */
  readonly groups: Plane;
  /** A super-group's scale, then its offset. */
  readonly supers: Plane;
}

/** Rows of a matrix that share a buffer. */
export interface Part {
  readonly firstRow: number;
  readonly rows: number;
  readonly tiles: number;
}

export function isFloat(format: WeightFormat): format is "f32" | "f16" | "bf16" {
  return format === "f32" || format === "f16" || format === "bf16";
}

export function packingOf({ format, columns }: Weight): Packing {
  const blocks = ceilDiv(columns, BLOCK);
  let end = 0;
  const plane = (unitBytes: number, units: number): Plane => {
    const start = end;
    end = roundUp(start + TILE_ROWS * unitBytes * units, 16);
    return { start, unitBytes, units };
  };
  const codes = (bits: number): Plane => plane(Math.min(16, 4 * bits), blocks * Math.max(1, bits / 4));

  const layout = isFloat(format) ? undefined : layoutOf(format);
  const low = codes(layout?.lowBits ?? 8 * storageOf(format).blockBytes);
  const high = codes(layout?.highBits ?? 0);
  const groups = plane(layout ? groupBytes(layout) : 0, blocks);
  const hasSupers = layout && layout.superScale !== "none";
  const supers = hasSupers
    ? plane(layout.offset || layout.superScale === "f32" ? 4 : 2, columns / layout.superGroup)
    : plane(0, 0);
  return { format, layout, blocks, tileBytes: roundUp(end, 128), low, high, groups, supers };
}

function groupBytes({ groupScale, group, offset }: Layout): number {
  if (groupScale === "none") return 0;
  return (BLOCK / group) * (offset && groupScale === "i8" ? 2 : 1);
}

/** Splits a matrix by rows where it is larger than one binding. */
export function partsOf(weight: Weight, { bindingBytes }: Capabilities): Part[] {
  const tiles = Math.max(1, Math.min(MOST_TILES, Math.floor(bindingBytes / packingOf(weight).tileBytes)));
  return times(ceilDiv(weight.rows, tiles * TILE_ROWS), (index) => {
    const firstRow = index * tiles * TILE_ROWS;
    const rows = Math.min(tiles * TILE_ROWS, weight.rows - firstRow);
    return { firstRow, rows, tiles: ceilDiv(rows, TILE_ROWS) };
  });
}

type Elements = Uint8Array | Uint16Array | Uint32Array;

type RowCopy = (
  source: Elements,
  start: number,
  end: number,
  target: Elements,
  first: number,
  stride: number,
  each: number,
) => void;

const copyUnits: RowCopy = (source, start, end, target, first, stride, each) => {
  for (let from = start, to = first; from < end; from += each, to += stride) {
    for (let i = 0; i < each; i++) target[to + i] = source[from + i];
  }
};

/** Nearly all of a model passes through here, and a loop that sees one type of array is several times as fast. */
const copyQuads: RowCopy = (source, start, end, target, first, stride) => {
  for (let from = start, to = first; from < end; from += 4, to += stride) {
    target[to] = source[from];
    target[to + 1] = source[from + 1];
    target[to + 2] = source[from + 2];
    target[to + 3] = source[from + 3];
  }
};

/** Spreads `source`, row after row, over a plane's units. It fills each unit from element `first` on. */
function interleave(
  source: Elements,
  target: Elements,
  rows: number,
  tileBytes: number,
  plane: Plane,
  first = 0,
): void {
  if (source.length === 0) return;
  const size = source.BYTES_PER_ELEMENT;
  const each = source.length / rows / plane.units;
  const unit = plane.unitBytes / size;
  const stride = unit * TILE_ROWS;
  const rowLength = each * plane.units;
  const copyRow = each === 4 && source instanceof Uint32Array ? copyQuads : copyUnits;
  for (let row = 0; row < rows; row++) {
    const to = (Math.floor(row / TILE_ROWS) * tileBytes + plane.start) / size + (row % TILE_ROWS) * unit + first;
    copyRow(source, row * rowLength, (row + 1) * rowLength, target, to | 0, stride | 0, each | 0);
  }
}

/** Float rows as words, padded with zeros to whole blocks. */
function paddedWords(stored: Uint8Array, rows: number, paddedBytes: number): Uint32Array {
  const rowBytes = stored.length / rows;
  const padded = new Uint8Array(rows * paddedBytes);
  for (let row = 0; row < rows; row++)
    padded.set(stored.subarray(row * rowBytes, (row + 1) * rowBytes), row * paddedBytes);
  return new Uint32Array(padded.buffer);
}

/** Repacks stored rows, without loss, into whole tiles. */
export function packRows(packing: Packing, stored: Uint8Array, rows: number): Uint8Array {
  const { format, tileBytes, low, high, groups, supers } = packing;
  const bytes = new Uint8Array(ceilDiv(rows, TILE_ROWS) * tileBytes);
  const halves = new Uint16Array(bytes.buffer);
  const words = new Uint32Array(bytes.buffer);
  if (isFloat(format)) {
    interleave(paddedWords(stored, rows, low.units * low.unitBytes), words, rows, tileBytes, low);
    return bytes;
  }
  const planes = toPlanes(format, stored);
  interleave(planes.low, words, rows, tileBytes, low);
  interleave(planes.high, words, rows, tileBytes, high);
  interleave(planes.groupScales, bytes, rows, tileBytes, groups);
  interleave(planes.groupOffsets, bytes, rows, tileBytes, groups, groups.unitBytes / 2);
  interleave(planes.superScales, planes.superScales instanceof Uint32Array ? words : halves, rows, tileBytes, supers);
  interleave(planes.superOffsets, halves, rows, tileBytes, supers, 1);
  return bytes;
}
