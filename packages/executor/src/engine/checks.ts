import type { Sampling } from "../backend/backend.js";
import type { PenaltySettings } from "../backend/penalties.js";
import { MOST_LISTED } from "../backend/survey.js";
import { expectInput, expectInteger } from "../base/checks.js";
import { ExecutorError } from "../base/errors.js";
import type { Steering } from "./picker.js";

export function checkSampling({ temperature, topK, topP, minP, seed }: Sampling): void {
  expectInput(Number.isFinite(temperature) && temperature >= 0, "temperature", temperature, "a number of at least 0");
  expectInteger("topK", topK, 0, 2 ** 31 - 1);
  expectInput(topP >= 0 && topP <= 1, "topP", topP, "a number from 0 to 1");
  expectInput(minP >= 0 && minP <= 1, "minP", minP, "a number from 0 to 1");
  expectInteger("seed", seed, 0, 2 ** 32 - 1);
}

function checkPenalties({ repetition, presence, frequency, window }: PenaltySettings): void {
  expectInput(repetition >= 0.01 && repetition <= 100, "repetition", repetition, "a number from 0.01 to 100");
  for (const [name, amount] of Object.entries({ presence, frequency }))
    expectInput(Math.abs(amount) <= 100, name, amount, "a number from -100 to 100");
  if (window !== Number.POSITIVE_INFINITY) expectInteger("window", window, 1);
}

export function checkSteering({ penalties, biases = new Map(), logprobs }: Steering, vocabulary: number): void {
  if (penalties) checkPenalties(penalties);
  for (const [token, bias] of biases) {
    expectInteger("a token with a bias", token, 0, vocabulary - 1);
    expectInput(Math.abs(bias) <= 100, `the bias of token ${token}`, bias, "a number from -100 to 100");
  }
  if (logprobs) expectInteger("the count of logprobs", logprobs.count, 0, MOST_LISTED);
}

/** A kernel would read a wrong row, or zeros, for a bad id, so none may reach a backend. */
export function checkTokens(tokens: readonly number[], vocabulary: number, context: number): void {
  if (tokens.length === 0) {
    throw new ExecutorError("invalid-input", "The prompt has no tokens; expected at least 1.", "give a prompt.");
  }
  if (tokens.length > context) {
    throw new ExecutorError(
      "context-exceeded",
      `The prompt has ${tokens.length} tokens; the context holds ${context}.`,
      "shorten the prompt, or load the model with a longer `context`.",
    );
  }
  const bad = tokens.findIndex((token) => !(Number.isInteger(token) && token >= 0 && token < vocabulary));
  if (bad >= 0) expectInteger(`the token at position ${bad}`, tokens[bad], 0, vocabulary - 1);
}
