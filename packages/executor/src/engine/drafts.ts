/**
 * Proposes up to `most` tokens that may follow `tokens`, for speculative decoding. The next step checks them all, so a
 * wrong draft costs only time. If it returns a promise, this request alone waits for it.
 */
export interface Drafter {
  (tokens: readonly number[], most: number): readonly number[] | Promise<readonly number[]>;
  /** It is not asked until there are this many tokens. Until then steps run ahead, as they do with no drafter. */
  idleUntil?: number;
}

/** Shorter matches are mostly chance. */
const SHORTEST_MATCH = 3;
/** With the token before them, they fill the kernels for a few rows, which cost little more than those for one. */
const LONGEST_DRAFT = 7;

/**
 * Prompt lookup: drafts the tokens that followed the latest of the longest earlier matches of the last few. A longer
 * match earns a longer draft.
 */
export function lookUp(tokens: readonly number[]): number[] {
  const last = tokens.length - 1;
  let best = { length: SHORTEST_MATCH - 1, end: last };
  for (let end = last - 1; end >= 0 && best.length < LONGEST_DRAFT; end--) {
    let length = 0;
    while (length < LONGEST_DRAFT && length <= end && tokens[end - length] === tokens[last - length]) length++;
    if (length > best.length) best = { length, end };
  }
  const following = tokens.slice(best.end + 1, best.end + 1 + best.length);
  // A match that runs into the end is a loop, which goes round again.
  return following.length === 0 ? [] : Array.from({ length: best.length }, (_, i) => following[i % following.length]);
}
