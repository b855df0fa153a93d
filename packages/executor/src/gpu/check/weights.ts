import { decodeValues } from "@plumbline/codecs";
import { hasTrait, isOp, type NodeOf, type Weight, weightsOf } from "@plumbline/ir";
import type { OpWith } from "@plumbline/ir/internal";
import type { WeightReader } from "../../backend/backend.js";
import { times } from "../../base/counting.js";
import { rowsOf, type WeightRows } from "../../reference/op.js";
import { tableRow } from "../../reference/ops/embed.js";
import type { Capabilities } from "../device.js";
import { PATTERNS, routesRow } from "./inputs.js";
import { chosenRows, type Trial } from "./trials.js";

/** The few weight rows that the reference needs, read again from the checkpoint: so the upload is checked too. */
export type WeightSample = Map<string, Float32Array>;

const keyOf = ({ name }: Weight, row: number): string => `${row} ${name}`;

export function rowsIn(sample: WeightSample): WeightRows {
  return (weight, row) => sample.get(keyOf(weight, row)) as Float32Array;
}

function expertRows({ weight, experts, used }: NodeOf<OpWith<"routed">>, { group }: Trial, on: Capabilities): number[] {
  const rows = weight.rows / experts;
  const chosen = chosenRows(group, { ...weight, rows }, on);
  const routed = times(PATTERNS, (pattern) => [...routesRow(experts, used, pattern).subarray(0, used)]).flat();
  return [...new Set(routed)].flatMap((expert) => chosen.map((row) => expert * rows + row));
}

function* rowsNeeded(trial: Trial, capabilities: Capabilities): Generator<[Weight, rows: number[]]> {
  const { group, spans } = trial;
  for (const node of group.nodes) {
    const lookedUp = isOp(node, "embed") ? rowsOf(spans).map((row) => tableRow(node, row)) : undefined;
    const routed = hasTrait(node, "routed") ? expertRows(node, trial, capabilities) : undefined;
    for (const weight of weightsOf([node], "vector")) yield [weight, [0]];
    for (const weight of weightsOf([node], "matrix"))
      yield [weight, lookedUp ?? routed ?? chosenRows(group, weight, capabilities)];
  }
}

/** Reads each run of consecutive rows in one piece, and all the runs of a weight at the same time. */
export async function sampleWeights(
  trials: readonly Trial[],
  capabilities: Capabilities,
  read: WeightReader,
  signal?: AbortSignal,
): Promise<WeightSample> {
  const sample: WeightSample = new Map();
  for (const [weight, rows] of trials.flatMap((trial) => [...rowsNeeded(trial, capabilities)])) {
    signal?.throwIfAborted();
    const missing = new Set(rows.filter((row) => !sample.has(keyOf(weight, row))));
    const readRun = async (first: number): Promise<void> => {
      let count = 1;
      while (missing.has(first + count)) count++;
      const values = decodeValues(weight.format, await read(weight, first, count));
      for (let i = 0; i < count; i++)
        sample.set(keyOf(weight, first + i), values.subarray(i * weight.columns, (i + 1) * weight.columns));
    };
    await Promise.all([...missing].filter((row) => !missing.has(row - 1)).map(readRun));
  }
  return sample;
}
