import { hasTrait, type Node, type Weight } from "@plumbline/ir";
import { type Pipeline, stepValue } from "@plumbline/vocab";
import { declaring, matmulsIn } from "../../backend/declare.js";
import { layoutOfWeight } from "../../backend/weight-bytes.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { Site } from "../context/site.js";
import { TILE_ROWS } from "../tiling.js";
import type { Exports } from "../wasm.js";
import { declareRowOp } from "./row-ops.js";

// What plain and expert matmuls share.

type Matmul = Exports["f32_times_f32"];

/** With under this many rows a tile is little work, and the float kernel takes this many tiles at once. */
export const STRIP = 4;

const MATMULS = declaring(
  matmulsIn({ act: "int8/g32", operand: "i8", accumulate: "f32" }, { act: "f32", operand: "f32", accumulate: "f32" }),
);

/** A matmul, or a row op that is fused with one. */
export function declareMatmul(node: Node): readonly Pipeline[] {
  return hasTrait(node, "matmul") ? MATMULS(node) : declareRowOp(node);
}

export function multiplierOf({ pipeline, weight }: PlannedNode & { readonly weight: Weight }, site: Site): Matmul {
  const quantized = stepValue(pipeline, "act")?.format === "int8/g32";
  return site.kernelFor(quantized ? "int8_times" : "f32_times", weight);
}

/** Totals, then a tile unpacked: at most to f32. A codebook's tile is first looked up, after that: see codebooks.ts. */
export function matmulScratchBytes(weight: Weight): number {
  const lookedUp = layoutOfWeight(weight)?.codes.kind === "codebook" ? 1024 + TILE_ROWS * weight.columns : 0;
  return 4 * TILE_ROWS * (4 + weight.columns) + lookedUp;
}
