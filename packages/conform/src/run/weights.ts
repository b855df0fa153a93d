import { decodeValues } from "@plumbline/codecs";
import type { WeightReader } from "@plumbline/executor";
import type { Evaluation } from "@plumbline/executor/backends";
import { type Node, weightsOf } from "@plumbline/ir";

/** Reads these nodes' weights for the reference, which takes them a row at a time and cannot wait. */
export async function weightRowsOf(nodes: readonly Node[], read: WeightReader): Promise<Evaluation["weights"]> {
  const stored = new Map<string, Uint8Array>();
  for (const weight of weightsOf(nodes)) stored.set(weight.name, await read(weight, 0, weight.rows));
  return ({ name, format, rows }, row) => {
    const bytes = stored.get(name) as Uint8Array;
    const rowBytes = bytes.length / rows;
    return decodeValues(format, bytes.subarray(row * rowBytes, (row + 1) * rowBytes));
  };
}
