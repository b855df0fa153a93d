import { type PenaltySettings, penalize, penaltiesAt } from "@plumbline/executor/internal";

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

/** Changes the logits of the token that follows `tokens`, which are the prompt and the answer so far. */
type Adjust = (logits: Float32Array, tokens: readonly number[]) => void;

/** Gives `undefined` when no penalty is on. */
export function penaltySettings(penalties: Penalties): PenaltySettings | undefined {
  const {
    repetitionPenalty: repetition = 1,
    presencePenalty: presence = 0,
    frequencyPenalty: frequency = 0,
    penaltyWindow: window = Infinity,
  } = penalties;
  const isOff = window === 0 || (repetition === 1 && presence === 0 && frequency === 0);
  return isOff ? undefined : { repetition, presence, frequency, window };
}

/** The same on the host. It keeps no state: a step that is replayed after a fallback counts nothing twice. */
export function penalizer(penalties: Penalties, promptLength: number): Adjust | undefined {
  const settings = penaltySettings(penalties);
  if (!settings) return undefined;
  return (logits, tokens) => {
    const last = tokens.length - 1;
    penalize(logits, penaltiesAt(settings, tokens, promptLength, last), tokens[last]);
  };
}
