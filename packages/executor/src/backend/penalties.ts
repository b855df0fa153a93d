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

/** What `sample` does to the logits of a span's output rows before it draws. The logits that are read back stay as they were. */
export interface Penalties extends PenaltyAmounts {
  /** The tokens before the span's last. A row counts these and that one, as far as its own. */
  readonly earlier: readonly number[];
  /** How many of them, from the span's last back, belong to the answer. */
  readonly answered: number;
  /** A row counts at most this many, the latest. By default all. */
  readonly window?: number;
}

export interface PenaltySettings extends PenaltyAmounts {
  /** Only this many of the latest tokens are counted; at least 1. */
  readonly window: number;
  /** The position of the answer's first token, if the prompt already has some of it. */
  readonly answerFrom?: number;
}

/** For the `rows` rows that end at `position`. The last one's own token need not be among `tokens` yet. */
export function penaltiesAt(
  { repetition, presence, frequency, window }: PenaltySettings,
  tokens: readonly number[],
  promptLength: number,
  position: number,
  rows = 1,
): Penalties {
  const oldest = Math.max(0, position + 2 - rows - window);
  const firstAnswered = Math.max(oldest, promptLength);
  const earlier = tokens.slice(repetition === 1 ? firstAnswered : oldest, position);
  return { repetition, presence, frequency, window, earlier, answered: position + 1 - firstAnswered };
}

/** Which tokens a row counts, if it is `back` rows before the span's last: indices into `earlier` with that last. */
export function countedBy(
  { earlier, answered, window = Number.POSITIVE_INFINITY }: Penalties,
  back: number,
): { first: number; end: number; firstAnswered: number } {
  const end = Math.max(0, earlier.length + 1 - back);
  const first = Math.max(0, end - window);
  return { first, end, firstAnswered: Math.max(first, earlier.length + 1 - answered) };
}

/** Changes the logits of the row that is `back` rows before the span's last, whose token is `last`. */
export function penalize(logits: Float32Array, penalties: Penalties, last: number, back = 0): void {
  const { repetition, presence, frequency, earlier } = penalties;
  const { first, end, firstAnswered } = countedBy(penalties, back);
  const counts = new Map<number, number>();
  for (let index = first; index < end; index++) {
    const token = earlier[index] ?? last;
    counts.set(token, (counts.get(token) ?? 0) + Number(index >= firstAnswered));
  }
  for (const [token, count] of counts) {
    const logit = logits[token];
    logits[token] = (logit > 0 ? logit / repetition : logit * repetition) - (count && presence + count * frequency);
  }
}
