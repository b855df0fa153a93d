import { type Layout, layoutOf, loadCodebooks, storageOf } from "@plumbline/codecs";
import { type Graph, type Weight, weightsOf } from "@plumbline/ir";
import { nodesOf, type Plan } from "../plan/plan.js";

/** The size of a weight as its checkpoint stores it. */
export function storedBytes({ format, rows, columns }: Weight): number {
  const { blockValues, blockBytes } = storageOf(format);
  return ((rows * columns) / blockValues) * blockBytes;
}

export function weightBytes(plan: Plan): number {
  return weightsOf(nodesOf(plan)).reduce((sum, weight) => sum + storedBytes(weight), 0);
}

/** Floats have none. */
export function layoutOfWeight({ format }: Pick<Weight, "format">): Layout | undefined {
  return format === "f32" || format === "f16" || format === "bf16" ? undefined : layoutOf(format);
}

/** Whether a weight is integers times scales, as a matmul with int8 activations needs. */
export function hasIntegerLevels(weight: Weight): boolean {
  const layout = layoutOfWeight(weight);
  return layout !== undefined && layout.codes.kind !== "e4m3";
}

/** Whether kernels add something to scale · level. They take a zero as an offset of −scale · zero. */
export function hasOffsets(layout: Layout | undefined): boolean {
  return Boolean(layout?.superOffsets ?? layout?.zeros);
}

/** Planning reads the codebooks of a graph's weights, and cannot wait for them. */
export function loadCodebooksOf({ nodes }: Pick<Graph, "nodes">): Promise<void> {
  return loadCodebooks(weightsOf(nodes).map(({ format }) => format));
}

/** A codebook's levels, which a backend keeps beside the codes. Other layouts have none. */
export function codebookOf(layout: Layout | undefined): Uint8Array {
  if (layout?.codes.kind !== "codebook") return new Uint8Array();
  const { buffer, byteOffset, length } = layout.codes.vectors;
  return new Uint8Array(buffer, byteOffset, length);
}
