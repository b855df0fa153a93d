import type { GenerateOptions as EngineOptions } from "@plumbline/executor";
import type { Sampling } from "@plumbline/executor/backends";
import { between, integer } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import type { Constraint } from "./constraint.js";
import type { Logprobs } from "./logprobs.js";
import type { GenerateOptions } from "./options.js";
import { penalizer, penaltySettings } from "./penalties.js";

interface Steering {
  readonly promptLength: number;
  readonly vocabularySize: number;
  readonly sampling: Sampling;
  readonly logprobs: Logprobs | undefined;
  readonly constraint: Pick<Constraint, "choose"> | undefined;
}

/** Everything that reads or changes a request's logits. Without a grammar or biases, sampling stays on the device. */
export function steer(
  options: GenerateOptions,
  steering: Steering,
): Pick<EngineOptions, "adjust" | "choose" | "observe" | "penalties"> {
  const { sampling, logprobs, constraint } = steering;
  const biases = biasesOf(options, steering.vocabularySize);
  if (!constraint && biases.length === 0) {
    const observe: EngineOptions["observe"] = logprobs && ((logits, token) => logprobs.choose(token, logits));
    return { penalties: penaltySettings(options), observe };
  }
  // A grammar may start the engine again within the answer, so the engine cannot tell where the prompt ends.
  const penalize = penalizer(options, steering.promptLength);
  const recorded = (token: number): number => {
    logprobs?.choose(token);
    return token;
  };
  return {
    adjust(logits, tokens) {
      logprobs?.observe(logits);
      penalize?.(logits, tokens);
      for (const [token, bias] of biases) logits[token] += bias;
    },
    choose(logits, sample) {
      const token = constraint ? constraint.choose({ logits, sampling, sample }) : sample();
      return typeof token === "number" ? recorded(token) : token.then(recorded);
    },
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
