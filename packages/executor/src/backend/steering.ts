import type { Sampling, Span } from "./backend.js";
import { penalize } from "./penalties.js";

/** The most tokens that a span may give a bias. */
export const MOST_BIASES = 1024;

export const UNTRUNCATED = { topK: 0, topP: 1, minP: 0 } as const;

export function truncates({ temperature, topK, topP, minP }: Sampling): boolean {
  return temperature > 0 && (topK > 0 || topP < 1 || minP > 0);
}

/** Sets the logit of each token that a mask leaves out to minus infinity. */
export function applyMask(logits: Float32Array, mask: Uint32Array): void {
  for (let first = 0; first < logits.length; first += 32) {
    const word = mask[first >>> 5];
    if (word === 0xffffffff) continue;
    const end = Math.min(first + 32, logits.length);
    for (let token = first; token < end; token++)
      if (((word >>> token) & 1) === 0) logits[token] = Number.NEGATIVE_INFINITY;
  }
}

/** Applies penalties and then biases, in place, to the row that is `back` rows before the one whose token is `last`. */
export function adjustLogits(
  logits: Float32Array,
  { penalties, biases }: Pick<Span, "penalties" | "biases">,
  last: number,
  back = 0,
): void {
  if (penalties) penalize(logits, penalties, last, back);
  for (const [token, bias] of biases ?? []) logits[token] += Math.fround(bias);
}
