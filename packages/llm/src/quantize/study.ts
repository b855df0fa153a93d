import { Executor } from "@plumbline/executor";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import type { Move } from "../formats/rescaled.js";
import type { Tensor } from "../formats/tensor.js";
import type { Formats } from "./assign.js";
import { spend } from "./budget.js";
import { type Importance, importanceOf, inventedPassages, passagesOf, spread } from "./calibrate.js";
import type { Encoders } from "./encoders.js";
import type { QuantizeOptions } from "./options.js";
import { roundedByLayers } from "./rounding.js";
import { Sensitivity } from "./sensitivity.js";
import { Trials } from "./trials.js";

/** Matrices whose formats are still open, and the bytes that they may take together. */
export interface Budget {
  readonly matrices: readonly Tensor[];
  readonly bytes: number;
}

export interface Questions {
  /** Those that are settled, and that fit. */
  readonly formats: Formats;
  readonly budget?: Budget;
  /** From a file. With it, the model runs only to spend the budget. */
  readonly importance?: Importance;
}

export interface Findings {
  /** For the budget's matrices. */
  readonly formats: Formats;
  /** The checkpoint's matrices that have been rounded with error feedback, and any norm that changed with them. */
  readonly rounded: ReadonlyMap<string, Tensor>;
  readonly moves: readonly Move[];
  /** How many tokens the rounding rests on, or would after a dry run. */
  readonly tokens: number;
}

/** Passages that show well enough which columns matter, to compare formats by. */
const WEIGHED = 2;

/** Runs the model to learn, given a budget, which matrices matter; and then to round them. */
export async function study(
  checkpoint: Checkpoint,
  encoders: Encoders,
  options: QuantizeOptions,
  { formats: settled, budget, importance }: Questions,
): Promise<Findings> {
  const { calibration, calibrationTokens, backend, dryRun, onNotice } = options;
  const executor = await Executor.create({ backend, onNotice });
  try {
    const trials = new Trials(checkpoint, executor, options);
    const passages = await (calibration === undefined
      ? inventedPassages(trials)
      : passagesOf(trials, calibration, calibrationTokens));
    const formats: Formats = new Map();
    if (budget) {
      const weights = importance ?? (await importanceOf(trials, spread(passages, WEIGHED)));
      const offers = await new Sensitivity(trials, encoders, weights, passages).offers(budget.matrices);
      const taken = spend([...offers.values()], budget.bytes);
      for (const [index, name] of [...offers.keys()].entries()) formats.set(name, taken[index].format);
    }
    const all = new Map([...settled, ...formats]);
    const changes =
      dryRun || importance ? { rounded: new Map(), moves: [] } : await roundedByLayers(trials, encoders, passages, all);
    return { formats, ...changes, tokens: importance ? 0 : passages.flat().length };
  } finally {
    await executor.dispose();
  }
}
