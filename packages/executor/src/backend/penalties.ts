/** The most tokens that a span's penalties may count. */
export const MOST_PENALIZED = 32_768;

export interface PenaltyAmounts {
  /** Divides the positive logit, and multiplies the negative, of each token that is counted. */
  readonly repetition: number;
  /** Then taken from the logit of each counted token of the answer. */
  readonly presence: number;
  /** Likewise, once for each time that it is there. */
  readonly frequency: number;
}

/** What `sample` does to the logits of a span's last row before it draws. The logits that are read back stay as they were. */
export interface Penalties extends PenaltyAmounts {
  /** The tokens that are counted before the span's last, which is counted too. */
  readonly earlier: readonly number[];
  /** How many of the counted tokens, from the end, belong to the answer. */
  readonly answered: number;
}

export interface PenaltySettings extends PenaltyAmounts {
  /** Only this many of the latest tokens are counted; at least 1. */
  readonly window: number;
}

/** For the row at `position`. Its own token need not be among `tokens` yet. */
export function penaltiesAt(
  { window, ...amounts }: PenaltySettings,
  tokens: readonly number[],
  promptLength: number,
  position: number,
): Penalties {
  const oldest = Math.max(0, position + 1 - window);
  const firstAnswered = Math.max(oldest, promptLength);
  const first = amounts.repetition === 1 ? firstAnswered : oldest;
  return { ...amounts, earlier: tokens.slice(first, position), answered: position + 1 - firstAnswered };
}

/** Changes the logits in place, and returns what undoes that. */
export function penalize(logits: Float32Array, penalties: Penalties, last: number): () => void {
  const { repetition, presence, frequency, earlier, answered } = penalties;
  const counts = new Map<number, number>();
  for (let index = 0; index <= earlier.length; index++) {
    const token = earlier[index] ?? last;
    counts.set(token, (counts.get(token) ?? 0) + Number(earlier.length - index < answered));
  }
  const before = [...counts].map(([token, count]) => {
    const logit = logits[token];
    logits[token] = (logit > 0 ? logit / repetition : logit * repetition) - (count && presence + count * frequency);
    return [token, logit];
  });
  return () => {
    for (const [token, logit] of before) logits[token] = logit;
  };
}
