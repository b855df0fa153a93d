import { Executor } from "@plumbline/executor";
import { unpacked } from "../checkpoint/build.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import type { Tensor } from "../formats/tensor.js";
import type { Formats } from "./assign.js";
import { spend } from "./budget.js";
import { type Importance, importanceOf, inventedPassages, passagesOf } from "./calibrate.js";
import type { Encoders } from "./encoders.js";
import type { QuantizeOptions } from "./options.js";
import { Sensitivity } from "./sensitivity.js";
import { Trials } from "./trials.js";

/** Matrices whose formats are still open, and the bytes that they may take together. */
export interface Budget {
  readonly matrices: readonly Tensor[];
  readonly bytes: number;
}

export interface Findings {
  readonly importance: Importance;
  /** For the budget's matrices. */
  readonly formats: Formats;
  /** How many tokens the importance rests on. */
  readonly tokens: number;
}

/** Runs the model to learn which columns matter and, given a budget, which matrices do. */
export async function study(
  checkpoint: Checkpoint,
  encoders: Encoders,
  options: QuantizeOptions,
  budget?: Budget,
): Promise<Findings> {
  const { calibration, calibrationTokens, backend, onNotice } = options;
  const executor = await Executor.create({ backend, onNotice });
  try {
    const trials = new Trials(checkpoint, executor, options);
    const passages = await (calibration === undefined
      ? inventedPassages(trials)
      : passagesOf(trials, calibration, calibrationTokens));
    const importance = new Map(await importanceOf(trials, passages));
    // The parts of a fused matrix all multiply the same input.
    for (const tensor of checkpoint.stored.tensors.values()) {
      const shared = importance.get(unpacked(tensor, checkpoint.stored)[0]?.name);
      if (shared) importance.set(tensor.name, shared);
    }
    const findings = { importance, formats: new Map(), tokens: passages.flat().length };
    if (!budget) return findings;

    const offers = await new Sensitivity(trials, encoders, importance, passages).offers(budget.matrices);
    const taken = spend([...offers.values()], budget.bytes);
    return { ...findings, formats: new Map([...offers.keys()].map((name, index) => [name, taken[index].format])) };
  } finally {
    await executor.dispose();
  }
}
