import type { PenaltySettings } from "@plumbline/executor/internal";

export interface Penalties {
  /** Divides the positive logits, and multiplies the negative, of tokens in the prompt or the answer; by default 1. */
  readonly repetitionPenalty?: number;
  /** Taken from the logit of each token that is in the answer so far; by default 0. */
  readonly presencePenalty?: number;
  /** Taken from a token's logit once for each time that it is in the answer so far; by default 0. */
  readonly frequencyPenalty?: number;
  /** The penalties count only this many of the latest tokens; by default all. */
  readonly penaltyWindow?: number;
}

/** Gives `undefined` when no penalty is on. */
export function penaltySettings(penalties: Penalties, answerFrom: number): PenaltySettings | undefined {
  const {
    repetitionPenalty: repetition = 1,
    presencePenalty: presence = 0,
    frequencyPenalty: frequency = 0,
    penaltyWindow: window = Infinity,
  } = penalties;
  const isOff = window === 0 || (repetition === 1 && presence === 0 && frequency === 0);
  return isOff ? undefined : { repetition, presence, frequency, window, answerFrom };
}
