import type { Node, Weight } from "@plumbline/ir";
import { type BlockFormat, type Pipeline, productPipeline, stepValue } from "@plumbline/vocab";
import type { PlannedNode } from "../../plan/plan.js";
import type { Product } from "../exports.js";
import { isBlockFormat, TILE_ROWS } from "../tiling.js";
import type { Site } from "../worker/site.js";

// What plain and expert products share.

/** With under this many rows a tile is little work, and the float kernel takes this many tiles at once. */
export const STRIP = 4;

export function declareProduct({ op, weight: { format } }: Node & { readonly weight: Weight }): Pipeline[] {
  const exact = productPipeline(op, "f32", format);
  return isBlockFormat(format) ? [productPipeline(op, "int8/g32", format), exact] : [exact];
}

export function multiplierOf({ pipeline, weight }: PlannedNode & { readonly weight: Weight }, { wasm }: Site): Product {
  const quantized = stepValue(pipeline, "act")?.format === "int8/g32";
  return quantized ? wasm[`int8_times_${weight.format as BlockFormat}`] : wasm[`f32_times_${weight.format}`];
}

/** Totals, then a tile unpacked: at most to f32. */
export function productScratchBytes({ columns }: Weight): number {
  return 4 * TILE_ROWS * (4 + columns);
}
