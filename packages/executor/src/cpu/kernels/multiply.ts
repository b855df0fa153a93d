import { hasTrait, isOp, type Node, type Weight } from "@plumbline/ir";
import { type Pipeline, pipelineOf, stepValue } from "@plumbline/vocab";
import { declaring, matmulsIn } from "../../backend/declare.js";
import { layoutOfWeight } from "../../backend/weight-bytes.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { Site } from "../context/site.js";
import { TILE_ROWS } from "../tiling.js";
import { activationRowBytes } from "../values.js";
import { int13Multiplier, withInt13 } from "./int13.js";
import { int15Multiplier, type Matmul, PRODUCTS_BYTES } from "./int15.js";
import { declareRowOp } from "./row-pipelines.js";

// What plain and expert matmuls share.

/** With under this many rows a tile is little work, and some kernels take this many tiles at once. */
export const STRIP = 4;

/** Every tile reads every row, so more than this at once, as an image has, would not stay in the processor's cache. */
const SLICE_ROWS = 128;

const INT8 = { act: "int8/g32", operand: "i8", accumulate: "f32" } as const;
const INT15 = { act: "int15/g32", operand: "i16", accumulate: "f32" } as const;
const INT13 = { act: "int13/g128", mma: "i16*i16", accumulate: "f32", scale: "f32" } as const;
const F32 = { act: "f32", operand: "f32", accumulate: "f32" } as const;
const MATMULS = declaring({ ...matmulsIn(INT8, F32), lm_head: matmulsIn(INT8, INT15, F32).lm_head });

/** A matmul, or a row op that is fused with one. */
export function declareMatmul(node: Node): readonly Pipeline[] {
  if (!hasTrait(node, "matmul")) return declareRowOp(node);
  if (!isOp(node, "linear") || layoutOfWeight(node.weight)) return MATMULS(node);
  const weight = `${node.weight.format}->i16`;
  return withInt13(pipelineOf(node.op, { ...INT13, input: INT13.act, weight }), MATMULS(node));
}

export function multiplierOf({ pipeline, weight }: PlannedNode & { readonly weight: Weight }, site: Site): Matmul {
  const act = stepValue(pipeline, "act")?.format;
  if (act === "int15/g32") return int15Multiplier(weight, site);
  if (act === "int13/g128") return int13Multiplier(weight, site);
  const multiply = site.kernelFor(act === "int8/g32" ? "int8_times" : "f32_times", weight);
  const xStride = activationRowBytes(act, weight.columns);
  return (y, yStride, x, rows, tile, columns, outputs, scratch) => {
    for (let row = 0; row < rows; row += SLICE_ROWS) {
      const count = Math.min(SLICE_ROWS, rows - row);
      multiply(y + row * yStride, yStride, x + row * xStride, count, tile, columns, outputs, scratch);
    }
  };
}

/**
 * The products of `int15/g32`, then two panels of int8-panel.ts, which is more than a tile in f32. A codebook's tile is
 * first looked up, after those: see codebooks.ts.
 */
export function matmulScratchBytes(weight: Weight): number {
  const lookedUp = layoutOfWeight(weight)?.codes.kind === "codebook" ? 1024 + TILE_ROWS * weight.columns : 0;
  return PRODUCTS_BYTES + 2 * (256 + 20 * weight.columns) + lookedUp;
}
