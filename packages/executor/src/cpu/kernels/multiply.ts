import { checkpointFormat, type Node, type Weight } from "@plumbline/ir";
import {
  type BlockFormat,
  type CarrierFormat,
  type Format,
  type Pipeline,
  productPipeline,
  stepValue,
} from "@plumbline/vocab";
import { emulatedProducts } from "../../backend/emulation.js";
import { hasIntegerLevels } from "../../backend/weight-bytes.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { Site } from "../context/site.js";
import { TILE_ROWS } from "../tiling.js";
import type { Exports } from "../wasm.js";

// What plain and expert products share.

type Matmul = Exports["f32_times_f32"];
type IntegerFormat = BlockFormat | Exclude<CarrierFormat, `fp8${string}`>;

/** With under this many rows a tile is little work, and the float kernel takes this many tiles at once. */
export const STRIP = 4;

export function declareProduct(node: Node & { readonly weight: Weight }): Pipeline[] {
  const acts: Format[] = hasIntegerLevels(node.weight) ? ["int8/g32", "f32"] : ["f32"];
  return [
    ...acts.map((act) => productPipeline(node.op, act, checkpointFormat(node.weight))),
    ...emulatedProducts(node),
  ];
}

export function multiplierOf({ pipeline, weight }: PlannedNode & { readonly weight: Weight }, { wasm }: Site): Matmul {
  const quantized = stepValue(pipeline, "act")?.format === "int8/g32";
  return quantized ? wasm[`int8_times_${weight.format as IntegerFormat}`] : wasm[`f32_times_${weight.format}`];
}

/** Totals, then a tile unpacked: at most to f32. */
export function productScratchBytes({ columns }: Weight): number {
  return 4 * TILE_ROWS * (4 + columns);
}
