import type { Sampling } from "@plumbline/executor/backends";
import type { Steering } from "@plumbline/executor/internal";
import { between, integer } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import type { Constraint } from "./constraint.js";
import type { Logprobs } from "./logprobs.js";
import type { GenerateOptions } from "./options.js";
import { penaltySettings } from "./penalties.js";

interface Setting {
  readonly promptLength: number;
  readonly vocabularySize: number;
  readonly sampling: Sampling;
  readonly logprobs: Logprobs | undefined;
  readonly constraint: Constraint | undefined;
}

/** Everything that reads or changes a request's logits. */
export function steer(options: GenerateOptions, setting: Setting): Steering {
  const { sampling, logprobs, constraint } = setting;
  return {
    // A grammar may start the engine again within the answer, so the engine cannot tell where the prompt ends.
    penalties: penaltySettings(options, setting.promptLength),
    biases: new Map(biasesOf(options, setting.vocabularySize)),
    logprobs,
    guide: constraint,
    choose: constraint && ((logits, sample) => constraint.choose({ logits, sampling, sample })),
  };
}

function biasesOf({ logitBias = {} }: GenerateOptions, vocabularySize: number): [number, number][] {
  const [id, amount] = [integer(0, vocabularySize - 1), between(-100, 100)];
  return Object.entries(logitBias).map(([token, bias]) => {
    if (/^\d+$/.test(token) && id.accepts(Number(token)) && amount.accepts(bias)) return [Number(token), bias];
    const problem = `logitBias maps ${quote(token)} to ${quote(bias)}; expected ${id.expected} to ${amount.expected}.`;
    throw new LlmError("bad-option", problem, "key it by ids from this model's tokenizer.");
  });
}
