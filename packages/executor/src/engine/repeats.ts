import { times } from "../base/counting.js";
import { mix } from "../base/gumbel.js";
import { Chance, expectedTokens } from "./drafts.js";

/** Shorter matches are mostly chance. */
const SHORTEST = 3;
/** Longer ones say no more. */
const LONGEST = 12;
const BUCKETS = 4096;
/** Earlier places that are compared with the end of the text. */
const CANDIDATES = 16;
/** That a match goes on, until the text has shown otherwise: for lengths from 3, 4, 6, 8 and 12. */
const EXPECTED = [0.35, 0.5, 0.6, 0.7, 0.9];

function kindOf(length: number): number {
  return [SHORTEST, 4, 6, 8, LONGEST].findLastIndex((least) => length >= least);
}

/**
 * Prompt lookup: finds the latest of the longest earlier matches of a text's end. Each later token shows whether such a
 * match would have been right, so their worth is known without a single draft being checked.
 */
export class Repeats {
  /** By the hash of three tokens, 1 + where they last ended. */
  readonly #latest = new Int32Array(BUCKETS);
  /** For each position, the entry that it replaced. */
  readonly #earlier: number[] = [];
  readonly #chances = EXPECTED.map((expected) => new Chance(expected));
  #match: { end: number; length: number } | undefined;

  /** `tokens` grows as its request goes on. */
  constructor(private readonly tokens: readonly number[]) {
    while (this.#earlier.length < tokens.length) this.#index();
    this.#match = this.#search();
  }

  /** Of the match at the end of the text; 0 if there is none. */
  get length(): number {
    this.#catchUp();
    return this.#match?.length ?? 0;
  }

  /** As `expectedTokens` gives them. */
  get gains(): number[] {
    const { length } = this;
    return expectedTokens((index) => (length > 0 ? this.#chances[kindOf(length + index)].value : 0));
  }

  draft(count: number): number[] {
    this.#catchUp();
    if (!this.#match) return [];
    const following = this.tokens.slice(this.#match.end + 1, this.#match.end + 1 + count);
    // A match that runs into the end is a loop, which goes round again.
    return times(count, (index) => following[index % following.length]);
  }

  #catchUp(): void {
    const { tokens } = this;
    while (this.#earlier.length < tokens.length) {
      const match = this.#match;
      const goesOn = match !== undefined && tokens[match.end + 1] === tokens[this.#earlier.length];
      if (match) this.#chances[kindOf(match.length)].add(goesOn);
      this.#index();
      this.#match = goesOn ? { end: match.end + 1, length: match.length + 1 } : this.#search();
    }
  }

  #index(): void {
    const { tokens } = this;
    const end = this.#earlier.length;
    const bucket = mix(mix(mix(tokens[end]) + (tokens[end - 1] ?? 0)) + (tokens[end - 2] ?? 0)) % BUCKETS;
    this.#earlier.push(this.#latest[bucket]);
    this.#latest[bucket] = end + 1;
  }

  #search(): { end: number; length: number } | undefined {
    const { tokens } = this;
    const last = this.#earlier.length - 1;
    let best = { end: last, length: SHORTEST - 1 };
    for (let end = this.#earlier[last] - 1, tried = 0; end >= 0 && tried < CANDIDATES; tried++) {
      let length = 0;
      while (length < LONGEST && length <= end && tokens[end - length] === tokens[last - length]) length++;
      if (length > best.length) best = { end, length };
      end = this.#earlier[end] - 1;
    }
    return best.end < last ? best : undefined;
  }
}
