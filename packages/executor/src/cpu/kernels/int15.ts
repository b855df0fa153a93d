// `int15/g32` activations on the int8 matmuls. A code is 128·high + low, two bytes of the code's sign.
//
// A step's rows are stored twice in the layout of assembly/quantize.ts: first with the high bytes, then with the low
// ones. Where that layout has room for 16 bits, the first copy has the whole code and the second nothing. So the sum of
// the two products is right with either kind of dot product, and weights that need the 16-bit kind need only the first.

import type { NodeOf, Weight } from "@plumbline/ir";
import { layoutOfWeight } from "../../backend/weight-bytes.js";
import type { Bank } from "../context/bank.js";
import { cell, type Site } from "../context/site.js";
import { BLOCK_VALUES, TILE_ROWS, tileBytes } from "../tiling.js";
import { quantizedRowBytes } from "../values.js";
import type { Address, Exports } from "../wasm.js";
import type { RowTask } from "./kernel.js";

export type Matmul = Exports["f32_times_f32"];

const LARGEST_CODE = 16_383;
const BASE = 128;
const NARROW_BYTES = BLOCK_VALUES + 32;
const WIDE_BYTES = 2 * BLOCK_VALUES + 32;
const WIDE_ORDER = [0, 2, 1, 3];
/** The most that it could be, which also tells a kernel that the codes are not bytes: see assembly/quantize.ts. */
const HEAVIEST_LANE = 8 * LARGEST_CODE;
/** Adding it leaves the nearest integer, and the even one at a tie. */
const ROUNDER = 1.5 * 2 ** 52;
/** Holds both products of a run of tiles, which stays in the cache from one row to the next. */
export const PRODUCTS_BYTES = 65_536;

function storeSummary(to: DataView, at: number, codes: Int16Array, scale: number): void {
  let allFirst = 0;
  let allLast = 0;
  const store = (word: number, first: number, last: number): void => {
    to.setInt16(at + 4 + 4 * word, -first, true);
    to.setInt16(at + 6 + 4 * word, -last, true);
    to.setFloat32(at + 16 + 4 * word, (first + last) * scale, true);
  };
  for (let half = 0; half < 2; half++) {
    let first = 0;
    let last = 0;
    for (let i = 16 * half; i < 16 * (half + 1); i += 4) {
      first += codes[i] + codes[i + 1];
      last += codes[i + 2] + codes[i + 3];
    }
    store(half, first, last);
    allFirst += first;
    allLast += last;
  }
  store(2, allFirst, allLast);
  to.setFloat32(at, scale, true);
  to.setInt32(at + 28, HEAVIEST_LANE, true);
}

function storeNarrow(to: DataView, at: number, codes: Int16Array, scale: number): void {
  for (let i = 0; i < BLOCK_VALUES; i++) to.setInt8(at + i, codes[i]);
  storeSummary(to, at + BLOCK_VALUES, codes, scale);
}

function storeWide(to: DataView, at: number, codes: Int16Array, scale: number): void {
  for (let i = 0; i < BLOCK_VALUES; i++) to.setInt16(at + 2 * i, codes[(i & ~3) + WIDE_ORDER[i & 3]], true);
  storeSummary(to, at + 2 * BLOCK_VALUES, codes, scale);
}

/** Only a head takes this format, once a step, so it needs no SIMD. */
export function bindInt15({ name, inputs, width, rows }: NodeOf<"act_quant">, site: Site): RowTask {
  const [y, x] = [site.place(name), site.place(inputs[0])];
  const rowBytes = quantizedRowBytes(width);
  const blocks = width / BLOCK_VALUES;
  const [whole, high, low, none] = Array.from({ length: 4 }, () => new Int16Array(BLOCK_VALUES));
  return (batch, row) => {
    const firstAt = y.at + row * rowBytes;
    // This is written over, but it flags a value that is not finite.
    site.wasm.quantizeRow(firstAt, cell(x, row), width);
    const values = site.bank.floats(cell(x, row), width);
    const first = new DataView(values.buffer, firstAt, rowBytes);
    const second = new DataView(values.buffer, firstAt + batch[rows].length * rowBytes, rowBytes);
    for (let block = 0; block < blocks; block++) {
      const start = block * BLOCK_VALUES;
      let largest = 0;
      for (let i = 0; i < BLOCK_VALUES; i++) largest = Math.max(largest, Math.abs(values[start + i]));
      const scale = Math.fround(largest / LARGEST_CODE);
      for (let i = 0; i < BLOCK_VALUES; i++) {
        const nearest = values[start + i] / (scale || 1) + ROUNDER - ROUNDER;
        // A subnormal scale is coarse enough for a quotient to pass the largest code.
        whole[i] = Math.max(-LARGEST_CODE, Math.min(LARGEST_CODE, nearest));
        high[i] = Math.trunc(whole[i] / BASE);
        low[i] = whole[i] % BASE;
      }
      const wideAt = blocks * NARROW_BYTES + block * WIDE_BYTES;
      storeNarrow(first, block * NARROW_BYTES, high, BASE * scale);
      storeNarrow(second, block * NARROW_BYTES, low, scale);
      storeWide(first, wideAt, whole, scale);
      storeWide(second, wideAt, none, 0);
    }
  };
}

/** The Euclidean length of a row's second copy. */
export function lowLength(bank: Bank, start: Address, width: number): number {
  const row = new DataView(bank.memory.buffer, start);
  let total = 0;
  for (let block = 0; block < (width / BLOCK_VALUES) * NARROW_BYTES; block += NARROW_BYTES) {
    const scale = row.getFloat32(block + BLOCK_VALUES, true);
    let squares = 0;
    for (let at = block; at < block + BLOCK_VALUES; at++) squares += row.getInt8(at) * row.getInt8(at);
    total += scale * scale * squares;
  }
  return Math.sqrt(total);
}

/** In most builds, the dot product of bytes takes weights of seven bits at most. */
export function takesLowBytes(weight: Weight, { wasm }: Site): boolean {
  const codes = layoutOfWeight(weight)?.codes;
  return wasm.takesFullBytes() === 1 || !(codes?.kind === "affine" && codes.bits === 8);
}

/** `scratch` must start with `PRODUCTS_BYTES`, ahead of what the int8 matmul needs. */
export function int15Multiplier(weight: Weight, site: Site): Matmul {
  const multiply = site.kernelFor("int8_times", weight);
  if (!takesLowBytes(weight, site)) return multiply;
  const bytesPerTile = tileBytes(weight);
  return (y, yStride, x, rows, tile, columns, outputs, products) => {
    const run = TILE_ROWS * Math.floor(PRODUCTS_BYTES / (2 * rows * 4 * TILE_ROWS));
    const productAt = (row: number): number => products + 4 * run * row;
    for (let first = 0; first < outputs; first += run) {
      const count = Math.min(run, outputs - first);
      const firstTile = tile + (first / TILE_ROWS) * bytesPerTile;
      multiply(products, 4 * run, x, 2 * rows, firstTile, columns, count, products + PRODUCTS_BYTES);
      for (let row = 0; row < rows; row++) {
        site.wasm.binary_add(y + row * yStride + 4 * first, productAt(row), productAt(rows + row), count);
      }
    }
  };
}
