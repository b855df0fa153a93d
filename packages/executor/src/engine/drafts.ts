import type { Sampling } from "../backend/backend.js";

/**
 * Proposes up to `most` tokens that may follow `tokens`, for speculative decoding. The next step checks them all, so a
 * wrong draft costs only time. If it returns a promise, this request alone waits for it.
 */
export interface Drafter {
  (tokens: readonly number[], most: number): readonly number[] | Promise<readonly number[]>;
  /** What a drafted token should take to make, in steps of the model. One that could not pay at that is not tried. */
  readonly cost?: number;
}

/** With the token before them, they fill the kernels for a few rows, which cost little more than those for one. */
export const LONGEST_DRAFT = 7;

/** How much of its weight a guess keeps after each later one. */
const MEMORY = 0.97;

/** How a request wants the engine to draft for it. */
export interface Speculation {
  /** Whether to draft even where it does not pay. */
  readonly always: boolean;
  /** Takes the place of an MTP head. */
  readonly drafter: Drafter | undefined;
  /** The request's own, wherever its tokens are drawn. */
  readonly sampling: Sampling;
}

/** The share of guesses that are right, with more weight on the latest. */
export class Chance {
  #right: number;
  #all: number;

  /** `expected` counts for as many guesses as `weight`. */
  constructor(expected: number, weight = 4) {
    [this.#right, this.#all] = [expected * weight, weight];
  }

  get value(): number {
    return this.#right / this.#all;
  }

  add(isRight: boolean): void {
    this.#right = MEMORY * this.#right + Number(isRight);
    this.#all = MEMORY * this.#all + 1;
  }
}

/** For each length of draft from 0, the tokens that a step should yield. A guess counts only if all before it are right. */
export function expectedTokens(chanceAt: (index: number) => number): number[] {
  const tokens = [1];
  for (let index = 0, reached = 1; index < LONGEST_DRAFT; index++) {
    reached *= chanceAt(index);
    tokens.push(tokens[index] + reached);
  }
  return tokens;
}
