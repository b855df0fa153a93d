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

/**
 * Gives `undefined` when no penalty is on, so that sampling stays on the device with several steps in flight. The
 * function keeps no state: a step that is replayed after a fallback counts nothing twice.
 */
export function penalizer(penalties: Penalties, promptLength: number): Adjust | undefined {
  const {
    repetitionPenalty: repetition = 1,
    presencePenalty: presence = 0,
    frequencyPenalty: frequency = 0,
    penaltyWindow = Infinity,
  } = penalties;
  if (repetition === 1 && presence === 0 && frequency === 0) return undefined;
  return (logits, tokens) => {
    const first = Math.max(0, tokens.length - penaltyWindow);
    for (const token of new Set(tokens.slice(first))) {
      logits[token] = logits[token] > 0 ? logits[token] / repetition : logits[token] * repetition;
    }
    const answer = tokens.slice(Math.max(first, promptLength));
    for (const token of new Set(answer)) logits[token] -= presence;
    for (const token of answer) logits[token] -= frequency;
  };
}
