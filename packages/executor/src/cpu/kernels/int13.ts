// `int13/g128` activations and float weights: see assembly/int13.ts.

import type { NodeOf, Weight } from "@plumbline/ir";
import type { Pipeline } from "@plumbline/vocab";
import { roundUp } from "../../base/counting.js";
import { cell, type Site } from "../context/site.js";
import { TILE_ROWS, tileBytes } from "../tiling.js";
import { activationRowBytes, INT13_GROUP } from "../values.js";
import type { Matmul } from "./int15.js";
import type { RowTask } from "./kernel.js";

/** Tiles that are rounded at once, and then meet every row. Rounding one costs as much as multiplying twenty rows. */
const PANELS = 32;
/** So many bytes of rows meet each of those panels in turn, and stay in the processor's cache meanwhile. */
const SLICE_BYTES = 2 ** 17;

/**
 * x86 multiplies 16-bit integers half again as fast as floats, where Arm takes four instructions for eight products.
 * Only x86 makes a NaN with its sign set.
 */
function isX86(): boolean {
  const value = Float32Array.of(Infinity);
  value[0] -= value[0];
  return new Int32Array(value.buffer)[0] < 0;
}

/** A kernel's pipelines, best first. */
export function withInt13(inInt13: Pipeline, others: readonly Pipeline[]): Pipeline[] {
  return isX86() ? [inInt13, ...others] : [...others, inInt13];
}

function panelBytes(columns: number): number {
  return TILE_ROWS * (2 * roundUp(columns, 8) + 4 * Math.ceil(columns / INT13_GROUP));
}

/** A tile as f32. */
function expandedBytes(columns: number): number {
  return 4 * TILE_ROWS * roundUp(columns, INT13_GROUP);
}

export function int13ScratchBytes({ columns }: Weight): number {
  return expandedBytes(columns) + PANELS * panelBytes(columns);
}

/** Sixteen queries' scores and weights, all the queries, and the panels of a run: see assembly/int13-attention.ts. */
export function int13AttentionBytes(queries: number, { headDim, valueDim }: NodeOf<"paged_attention">): number {
  const panels = 16 * panelBytes(headDim) + Math.ceil(valueDim / TILE_ROWS) * panelBytes(INT13_GROUP);
  return 16 * 7 * INT13_GROUP + queries * activationRowBytes("int13/g128", headDim) + panels + expandedBytes(headDim);
}

export function bindInt13({ name, inputs, width }: NodeOf<"act_quant">, site: Site): RowTask {
  const [y, x] = [site.place(name), site.place(inputs[0])];
  return (_, row) => site.wasm.quantizeInt13(cell(y, row), cell(x, row), width, site.bank.scratch);
}

export function int13Multiplier(weight: Weight, site: Site): Matmul {
  const expand = site.kernelFor("expand", weight);
  const xStride = activationRowBytes("int13/g128", weight.columns);
  const [bytesPerTile, bytesPerPanel] = [tileBytes(weight), panelBytes(weight.columns)];
  const slice = roundUp(SLICE_BYTES / xStride, 4);
  return (y, yStride, x, rows, tile, columns, outputs, scratch) => {
    const panels = scratch + expandedBytes(columns);
    for (let first = 0; first < outputs; first += PANELS * TILE_ROWS) {
      const count = Math.min(PANELS * TILE_ROWS, outputs - first);
      for (let index = 0; index * TILE_ROWS < count; index++) {
        expand(scratch, tile + (first / TILE_ROWS + index) * bytesPerTile, columns);
        site.wasm.makeInt13Panel(panels + index * bytesPerPanel, scratch, columns);
      }
      for (let row = 0; row < rows; row += slice) {
        const [to, some] = [y + row * yStride + 4 * first, Math.min(slice, rows - row)];
        site.wasm.multiplyInt13(to, yStride, x + row * xStride, some, panels, columns, count, scratch);
      }
    }
  };
}
