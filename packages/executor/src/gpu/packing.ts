import { type Layout, layoutOf, type Planes, storageOf, toPlanes } from "@plumbline/codecs";
import { type PlaneShape, planeShapes } from "@plumbline/codecs/internal";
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

const ITEM_NAMES = ["groupScales", "groupOffsets", "superScales", "superOffsets", "zeros", "highIndices"] as const;
export type ItemName = (typeof ITEM_NAMES)[number];

/** Where a layout's scales, or its other items that several values share, lie. */
export interface Items extends PlaneShape {
  readonly plane: Plane;
  /** The values that a unit serves, and the byte of it at which their items start. */
  readonly values: number;
  readonly byte: number;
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
  readonly items: { readonly [Name in ItemName]?: Items };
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
  const shapes = layout && planeShapes(layout);
  const low = codes(shapes ? shapes.low.bits / shapes.low.group : 8 * storageOf(format).blockBytes);
  const high = codes(shapes?.high.bits ?? 0);
  const kinds = ITEM_NAMES.flatMap((name) => {
    if (!shapes?.[name].bits) return [];
    const { bits, group } = shapes[name];
    const values = Math.max(BLOCK, group * Math.ceil(8 / bits));
    return { name, bits, group, values, bytes: ((values / group) * bits) / 8 };
  });
  const items: { [Name in ItemName]?: Items } = {};
  while (kinds.length > 0) {
    // Two kinds that go in step and fit one word, as a scale and its offset do, share a unit and so a load.
    const [{ values, bytes }, next] = kinds;
    const sharing = kinds.splice(0, bytes < 4 && next?.bytes === bytes && next.values === values ? 2 : 1);
    const shared = plane(sharing.length * bytes, columns / values);
    for (const [index, { name, bits, group }] of sharing.entries()) {
      items[name] = { bits, group, values, plane: shared, byte: index * bytes };
    }
  }
  // A codebook's codes are read a word or two at a time, so its tiles need not start on a line.
  const tileBytes = roundUp(end, layout?.codes.kind === "codebook" ? 32 : 128);
  return { format, layout, blocks, tileBytes, low, high, items };
}

/** Splits a matrix by rows where it is larger than one binding. */
export function partsOf(weight: Weight, { bindingBytes }: Capabilities): Part[] {
  const { tileBytes } = packingOf(weight);
  const tiles = Math.max(1, Math.min(MOST_TILES, Math.floor(bindingBytes / tileBytes)));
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

/** The planes of the last rows that were repacked. To allocate new ones takes as long as to fill them. */
let last: { readonly format: WeightFormat; readonly bytes: number; readonly planes: Planes } | undefined;

function unpacked(format: Exclude<WeightFormat, "f32" | "f16" | "bf16">, stored: Uint8Array): Planes {
  const spare = last?.format === format && last.bytes === stored.length ? last.planes : undefined;
  for (const plane of Object.values(spare ?? {})) plane.fill(0);
  last = { format, bytes: stored.length, planes: toPlanes(format, stored, spare) };
  return last.planes;
}

/** Repacks stored rows, without loss, into whole tiles: at the start of `spare`, if there is one. */
export function packRows(packing: Packing, stored: Uint8Array, rows: number, spare?: Uint8Array): Uint8Array {
  const { format, tileBytes, low, high, items } = packing;
  const length = ceilDiv(rows, TILE_ROWS) * tileBytes;
  const bytes = spare?.subarray(0, length).fill(0) ?? new Uint8Array(length);
  const halves = new Uint16Array(bytes.buffer, bytes.byteOffset, length / 2);
  const words = new Uint32Array(bytes.buffer, bytes.byteOffset, length / 4);
  if (isFloat(format)) {
    interleave(paddedWords(stored, rows, low.units * low.unitBytes), words, rows, tileBytes, low);
    return bytes;
  }
  const planes = unpacked(format, stored);
  interleave(planes.low, words, rows, tileBytes, low);
  interleave(planes.high, words, rows, tileBytes, high);
  for (const [name, { plane, byte }] of Object.entries(items)) {
    const source = planes[name as ItemName];
    const size = source.BYTES_PER_ELEMENT;
    interleave(source, size === 1 ? bytes : size === 2 ? halves : words, rows, tileBytes, plane, byte / size);
  }
  return bytes;
}
