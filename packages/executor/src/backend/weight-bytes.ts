import { type Layout, layoutOf, storageOf } from "@plumbline/codecs";
import type { Weight } from "@plumbline/ir";

/** The size of a weight as its checkpoint stores it. */
export function storedBytes({ format, rows, columns }: Weight): number {
  const { blockValues, blockBytes } = storageOf(format);
  return ((rows * columns) / blockValues) * blockBytes;
}

/** Floats have none. */
export function layoutOfWeight({ format }: Pick<Weight, "format">): Layout | undefined {
  return format === "f32" || format === "f16" || format === "bf16" ? undefined : layoutOf(format);
}

/** Whether a weight is integers times scales, as a matmul with int8 activations needs. */
export function hasIntegerLevels(weight: Weight): boolean {
  const layout = layoutOfWeight(weight);
  return layout !== undefined && !layout.e4m3Codes;
}
