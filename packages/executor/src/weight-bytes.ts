import { storageOf } from "@plumbline/codecs";
import type { Weight } from "@plumbline/ir";

/** The size of a weight as its checkpoint stores it. */
export function storedBytes({ format, rows, columns }: Weight): number {
  const { blockValues, blockBytes } = storageOf(format);
  return ((rows * columns) / blockValues) * blockBytes;
}
