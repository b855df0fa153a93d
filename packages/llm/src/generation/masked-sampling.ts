import type { Sampling } from "@plumbline/executor/backends";
import {
  type Candidates,
  type Guess,
  type Sample,
  type Shortlist,
  truncates,
  UNTRUNCATED,
} from "@plumbline/executor/internal";

const BANNED = Number.NEGATIVE_INFINITY;
/** Covers the rounding in the sampler's own sums. */
const MASS_MARGIN = 1e-6;
/** Likewise in a device's, which are in f32. */
const DEVICE_MARGIN = 1e-3;
/** After this many draws have been refused one by one, tokens are checked in bands. */
const MOST_REDRAWS = 4;

/** Work that says when it could be paused. */
export type Steps<Result> = Generator<void, Result, void>;

/** One token's draw. `sample` always uses the same noise, so drawing again without some tokens is masking them. */
export interface Draw {
  readonly logits: Float32Array;
  readonly sampling: Sampling;
  readonly sample: Sample;
}

export interface Mask {
  allows(token: number): boolean;
  /** Has all that it allows and not many others, in the form of `Span.allowed`; undefined if that is too much work. */
  outline(): Steps<Uint32Array | undefined>;
}

/** At most how many times the mass of the head the unlisted tokens have. The temperature must be at most 1. */
function tailShare({ logits, logSum }: Shortlist, head: readonly number[], temperature: number): number {
  const unlisted = logits.reduce((mass, logit) => mass - Math.exp(logit - logSum), 1 + DEVICE_MARGIN);
  // Cooling favours none of them more than the last one listed.
  const floor = logits[logits.length - 1];
  const headMass = head.reduce((mass, logit) => mass + Math.exp((logit - floor) / temperature + floor - logSum), 0);
  return unlisted / headMass;
}

/** The token that would be drawn if the mask came first, where the tokens that are not listed cannot change that. */
export function drawFromShortlist(
  shortlist: Shortlist,
  { free, sample }: Guess,
  { temperature, topK, topP, minP }: Sampling,
  allows: Mask["allows"],
): number | undefined {
  const [tokens, logits]: number[][] = [[], []];
  for (let rank = 0; rank < shortlist.tokens.length && !(shortlist.logits[rank] < logits[topK - 1]); rank++) {
    if (!allows(shortlist.tokens[rank])) continue;
    tokens.push(shortlist.tokens[rank]);
    logits.push(shortlist.logits[rank]);
  }
  if (tokens.length === 0) return undefined;
  const head = { tokens, logits: new Float32Array(logits) };
  const token = tokens[sample(undefined, head)];
  // No token that is not listed passes this.
  const floor = shortlist.logits[shortlist.logits.length - 1];
  const isTailCut =
    shortlist.isWhole || logits[topK - 1] > floor || (topP === 1 && floor < logits[0] + temperature * Math.log(minP));
  // The tail could only let more of the head past the cut, and nothing that passes beats the free draw.
  if (isTailCut || token === free) return token;
  // Were all of it allowed, the nucleus would be this share of the head. It must end before any tie with the tail.
  const widest = temperature <= 1 ? topP * (1 + tailShare(shortlist, logits, temperature)) : 1;
  if (!(widest < 1)) return undefined;
  const odds = logits.map((logit) => Math.exp((logit - logits[0]) / temperature));
  const tied = odds.reduce((mass, each, rank) => (logits[rank] > floor ? mass : mass + each), 0);
  const endsInHead = tied < (1 - widest) * odds.reduce((mass, each) => mass + each);
  return endsInHead && tokens[sample({ topP: widest }, head)] === token ? token : undefined;
}

/** The tokens of a mask, or all if there is none, with a copy of their logits. */
function candidatesOf(all: Float32Array, mask: Uint32Array | undefined): Candidates {
  const tokens: number[] = [];
  for (let first = 0; first < all.length; first += 32) {
    const word = mask ? mask[first >>> 5] : ~0;
    const end = word === 0 ? first : Math.min(first + 32, all.length);
    for (let token = first; token < end; token++) if ((word >>> token) & 1) tokens.push(token);
  }
  const logits = new Float32Array(tokens.length);
  for (let index = 0; index < tokens.length; index++) logits[index] = all[tokens[index]];
  return { tokens, logits };
}

/**
 * Finds the token that would be drawn if the whole mask came first, asking about as few tokens as it can. They are
 * checked from the likeliest down. Those that pass are the head; the tail may or may not be allowed.
 */
export class MaskedDraw {
  readonly #draw: Draw;
  readonly #mask: Mask;
  readonly #head = new Set<number>();
  /** Those in the mask's outline, once that is needed. A pass over them is mostly far shorter than one over all. */
  #among: Candidates | undefined;
  /** Every token from this logit up has been checked. */
  #floor = Number.POSITIVE_INFINITY;
  #band = 0.5;

  constructor(draw: Draw, mask: Mask) {
    this.#draw = draw;
    this.#mask = mask;
  }

  /**
   * Undefined if no token is allowed. Given `free`, the draw with no mask and nothing cut, it may do without the outline,
   * and ban tokens in the logits themselves.
   */
  *token(free?: number): Steps<number | undefined> {
    const { sampling } = this.#draw;
    const isFree = free !== undefined && this.#draw.logits[free] > BANNED && this.#mask.allows(free);
    const winner = isFree ? free : yield* this.#untruncated();
    if (winner === undefined || !truncates(sampling)) return winner;
    while (yield* this.#deepen()) {
      if (this.#head.size === 0) continue;
      // The tail could only let more of the head past the cut, so a token that passes without it passes with it.
      const withoutTail = this.#sample({ topK: Math.min(this.#head.size, sampling.topK || Number.POSITIVE_INFINITY) });
      if (withoutTail === winner) return winner;
      if (this.#cutsWithinHead() && this.#sample() === withoutTail) return withoutTail;
    }
    return this.#sample();
  }

  get #logits(): Float32Array {
    return (this.#among ?? this.#draw).logits;
  }

  #tokenAt(index: number): number {
    return this.#among ? this.#among.tokens[index] : index;
  }

  #sample(changes?: Partial<Sampling>): number {
    return this.#tokenAt(this.#draw.sample(changes, this.#among));
  }

  /** The allowed token that wins if none is cut. */
  *#untruncated(): Steps<number | undefined> {
    yield* this.#narrow();
    for (let refusals = 0; ; refusals++) {
      const index = this.#draw.sample(UNTRUNCATED, this.#among);
      if (!(this.#logits[index] > BANNED)) return undefined;
      const token = this.#tokenAt(index);
      if (this.#head.has(token) || this.#mask.allows(token)) return token;
      this.#logits[index] = BANNED;
      if (refusals >= MOST_REDRAWS) yield* this.#deepen();
    }
  }

  *#narrow(): Steps<void> {
    this.#among ??= candidatesOf(this.#draw.logits, yield* this.#mask.outline());
  }

  /** Checks the next band of logits, if any is left. Bands double, so few are needed however little is allowed. */
  *#deepen(): Steps<boolean> {
    const logits = this.#logits;
    const highest = highestBelow(logits, this.#floor);
    if (highest === BANNED) return false;
    const band = indicesFrom(logits, highest - this.#band).filter((index) => !this.#head.has(this.#tokenAt(index)));
    for (const index of band) {
      yield;
      const token = this.#tokenAt(index);
      if (this.#mask.allows(token)) this.#head.add(token);
      else logits[index] = BANNED;
      if (logits[index] > BANNED || this.#among || band.length <= 256) continue;
      yield* this.#narrow();
      return yield* this.#deepen();
    }
    this.#floor = highest - this.#band;
    this.#band *= 2;
    return true;
  }

  /** Whether the tail is cut off, however much of it is allowed. */
  #cutsWithinHead(): boolean {
    const logits = this.#logits;
    const { temperature, topK, topP, minP } = this.#draw.sampling;
    const highest = highestBelow(logits, Number.POSITIVE_INFINITY);
    if ((topK > 0 && this.#head.size >= topK) || this.#floor < highest + temperature * Math.log(minP)) return true;
    if (topP === 1) return false;
    let [head, whole] = [0, 0];
    for (let index = 0; index < logits.length; index++) {
      const mass = Math.exp((logits[index] - highest) / temperature) || 0;
      whole += mass;
      if (logits[index] >= this.#floor) head += mass;
    }
    return head >= (topP + MASS_MARGIN) * whole;
  }
}

export function highestBelow(logits: Float32Array, ceiling: number): number {
  let highest = BANNED;
  for (let index = 0; index < logits.length; index++) {
    if (logits[index] > highest && logits[index] < ceiling) highest = logits[index];
  }
  return highest;
}

function indicesFrom(logits: Float32Array, floor: number): number[] {
  const indices: number[] = [];
  for (let index = 0; index < logits.length; index++) if (logits[index] >= floor) indices.push(index);
  return indices;
}
