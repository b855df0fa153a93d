import type { Sampling } from "@plumbline/executor/backends";
import { type Guess, type Shortlist, truncates, UNTRUNCATED } from "@plumbline/executor/internal";

const BANNED = Number.NEGATIVE_INFINITY;
/** Covers the rounding in the sampler's own sums. */
const MASS_MARGIN = 1e-6;

/** Work that says when it could be paused. */
export type Steps<Result> = Generator<void, Result, void>;

/** One token's draw. `sample` always uses the same noise, so drawing again without some tokens is masking them. */
export interface Draw {
  readonly logits: Float32Array;
  readonly sampling: Sampling;
  sample(changes?: Partial<Sampling>): number;
}

export interface Mask {
  allows(token: number): boolean;
  /** Bans many of the tokens that it does not allow, far sooner than by asking about each. */
  banMany(logits: Float32Array): Steps<void>;
}

/** The token that would be drawn if the mask came first, where the tokens that are not listed cannot change that. */
export function drawFromShortlist(
  { tokens, logits, isWhole, sample }: Shortlist,
  free: Guess["free"],
  { temperature, topK, topP, minP }: Sampling,
  allows: Mask["allows"],
): number | undefined {
  const ranks = [...tokens.keys()].filter((rank) => allows(tokens[rank]));
  if (ranks.length === 0) return undefined;
  const token = sample(ranks.map((rank) => tokens[rank]));
  // No token that is not listed passes this.
  const floor = logits[logits.length - 1];
  const isTailCut =
    isWhole ||
    (topK > 0 && logits[ranks[topK - 1]] > floor) ||
    (topP === 1 && floor < logits[ranks[0]] + temperature * Math.log(minP));
  // The tail could only let more of the head past the cut, and nothing that passes beats the free draw.
  return isTailCut || token === free ? token : undefined;
}

/**
 * Finds the token that would be drawn if the whole mask came first, asking about as few tokens as it can. They are
 * checked from the likeliest down. Those that pass are the head; the tail may or may not be allowed.
 */
export class MaskedDraw {
  readonly #draw: Draw;
  readonly #mask: Mask;
  readonly #head = new Set<number>();
  /** Every token from this logit up has been checked. */
  #floor = Number.POSITIVE_INFINITY;
  #band = 0.5;
  #hasBannedMany = false;

  constructor(draw: Draw, mask: Mask) {
    this.#draw = draw;
    this.#mask = mask;
  }

  /** Undefined if no token is allowed. It bans tokens in the logits. */
  *token(): Steps<number | undefined> {
    const { logits, sampling, sample } = this.#draw;
    let winner = yield* this.#untruncated();
    if (winner === undefined || !truncates(sampling)) return winner;
    while (yield* this.#deepen()) {
      if (this.#head.size === 0) continue;
      // The tail could only let more of the head past the cut, so a token that passes without it passes with it.
      const topK = Math.min(this.#head.size, sampling.topK || Number.POSITIVE_INFINITY);
      const withoutTail = sample({ topK });
      if (withoutTail === winner) return winner;
      if (this.#cutsWithinHead() && sample() === withoutTail) return withoutTail;
    }
    winner = sample();
    return logits[winner] > BANNED ? winner : undefined;
  }

  /** The allowed token that wins if none is cut. */
  *#untruncated(): Steps<number | undefined> {
    const { logits, sample } = this.#draw;
    for (let refusals = 0; ; refusals++) {
      const token = sample(UNTRUNCATED);
      if (!(logits[token] > BANNED)) return undefined;
      if (this.#head.has(token) || this.#mask.allows(token)) return token;
      logits[token] = BANNED;
      yield* refusals === 0 ? this.#banMany() : this.#deepen();
    }
  }

  *#banMany(): Steps<void> {
    if (this.#hasBannedMany) return;
    this.#hasBannedMany = true;
    yield* this.#mask.banMany(this.#draw.logits);
  }

  /** Checks the next band of logits, if any is left. Bands double, so few are needed however little is allowed. */
  *#deepen(): Steps<boolean> {
    const { logits } = this.#draw;
    const highest = highestBelow(logits, this.#floor);
    if (highest === BANNED) return false;
    const tokens = tokensFrom(logits, highest - this.#band).filter((token) => !this.#head.has(token));
    this.#floor = highest - this.#band;
    this.#band *= 2;
    for (const token of tokens) {
      yield;
      if (logits[token] === BANNED) continue;
      if (this.#mask.allows(token)) this.#head.add(token);
      else {
        logits[token] = BANNED;
        if (tokens.length > 256) yield* this.#banMany();
      }
    }
    return true;
  }

  /** Whether the tail is cut off, however much of it is allowed. */
  #cutsWithinHead(): boolean {
    const { logits, sampling } = this.#draw;
    const { temperature, topK, topP, minP } = sampling;
    const highest = highestBelow(logits, Number.POSITIVE_INFINITY);
    if ((topK > 0 && this.#head.size >= topK) || this.#floor < highest + temperature * Math.log(minP)) return true;
    if (topP === 1) return false;
    let [head, whole] = [0, 0];
    for (let token = 0; token < logits.length; token++) {
      const mass = Math.exp((logits[token] - highest) / temperature) || 0;
      whole += mass;
      if (logits[token] >= this.#floor) head += mass;
    }
    return head >= (topP + MASS_MARGIN) * whole;
  }
}

export function highestBelow(logits: Float32Array, ceiling: number): number {
  let highest = BANNED;
  for (let token = 0; token < logits.length; token++) {
    if (logits[token] > highest && logits[token] < ceiling) highest = logits[token];
  }
  return highest;
}

function tokensFrom(logits: Float32Array, floor: number): number[] {
  const tokens: number[] = [];
  for (let token = 0; token < logits.length; token++) if (logits[token] >= floor) tokens.push(token);
  return tokens;
}
