import { eachOf, type Work } from "../base/slices.js";
import type { TokenizerSpec } from "./spec.js";

/** An unknown character is this much less likely than the rarest token, as in SentencePiece. */
const UNKNOWN_PENALTY = 10;
const BETWEEN_PAUSES = 256;
/** SentencePiece trains no longer piece than this. */
const MAX_PIECE_LENGTH = 512;

/**
 * Cuts a word into the tokens whose scores have the highest sum. The library's model takes a hundred megabytes for
 * XLM-R's 250,000 tokens, and cannot pause within a long word.
 */
export class Unigram {
  readonly #ids = new Map<string, number>();
  readonly #scores: readonly number[];
  readonly #unknown: number;
  #unknownScore = -UNKNOWN_PENALTY;
  #longest = 0;

  private constructor(scores: readonly number[], unknown: number) {
    this.#scores = scores;
    this.#unknown = unknown;
  }

  static *building({ tokens, added, unknown = "" }: TokenizerSpec, scores: readonly number[]): Work<Unigram> {
    const model = new Unigram(scores, tokens.indexOf(unknown));
    yield* eachOf(tokens, (token, id) => {
      if (token === "" || !(id < scores.length)) return;
      model.#ids.set(token, id);
      model.#longest = Math.min(MAX_PIECE_LENGTH, Math.max(model.#longest, token.length));
      model.#unknownScore = Math.min(model.#unknownScore, scores[id] - UNKNOWN_PENALTY);
    });
    // No plain text may arrive at a control token.
    for (const { content, special } of added) if (special) model.#ids.delete(content);
    return model;
  }

  *encode(word: string): Work<readonly number[]> {
    // For each prefix of the word: the best sum, and the last token of that cut with its start.
    const sums = new Array<number>(word.length + 1).fill(Number.NEGATIVE_INFINITY);
    const [ids, starts] = [new Array<number>(word.length + 1), new Array<number>(word.length + 1)];
    function offer(start: number, end: number, id: number, score: number): void {
      if (starts[end] !== undefined && !(sums[start] + score > sums[end])) return;
      sums[end] = sums[start] + score;
      ids[end] = id;
      starts[end] = start;
    }

    sums[0] = 0;
    for (let start = 0, count = 1; start < word.length; count++) {
      const next = start + ((word.codePointAt(start) as number) > 0xffff ? 2 : 1);
      if (!this.#ids.has(word.slice(start, next))) offer(start, next, this.#unknown, this.#unknownScore);
      for (let end = next; end <= Math.min(word.length, start + this.#longest); end++) {
        const id = this.#ids.get(word.slice(start, end));
        if (id !== undefined) offer(start, end, id, this.#scores[id]);
      }
      start = next;
      if (count % BETWEEN_PAUSES === 0) yield;
    }

    const found: number[] = [];
    for (let end = word.length; end > 0; end = starts[end]) {
      // A run of unknown characters is one token.
      if (ids[end] !== this.#unknown || found.at(-1) !== this.#unknown) found.push(ids[end]);
    }
    return found.reverse();
  }
}
