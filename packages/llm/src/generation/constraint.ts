import { LlmError } from "../base/errors.js";
import { compile, type Matcher } from "../grammar/matcher.js";
import { isSpace } from "../grammar/syntax/threads.js";
import type { Grammar } from "../grammar/terms.js";
import type { Tokenizer } from "../text/tokenizer.js";
import {
  type Draw,
  highestBelow,
  type Mask,
  MaskedDraw,
  type Steps,
  truncates,
  UNTRUNCATED,
} from "./masked-sampling.js";

/** A search for an allowed token gives the event loop a turn this often. */
const SLICE_MS = 8;
const NO_BYTE = 256;

export interface Vocabulary {
  readonly tokenizer: Tokenizer;
  readonly endTokens: readonly number[];
}

const firstBytes = new WeakMap<Tokenizer, Uint16Array>();

function* firstBytesOf(tokenizer: Tokenizer, size: number): Steps<Uint16Array> {
  const bytes = new Uint16Array(size);
  for (let token = 0; token < size && !firstBytes.has(tokenizer); token++) {
    bytes[token] = tokenizer.bytesOf(token)[0] ?? NO_BYTE;
    if (token % 1024 === 0) yield;
  }
  if (!firstBytes.has(tokenizer)) firstBytes.set(tokenizer, bytes);
  return firstBytes.get(tokenizer) as Uint16Array;
}

/** How far an answer has come. */
interface Place {
  readonly matcher: Matcher;
  /** In tokens. */
  readonly length: number;
  readonly endsInSpace: boolean;
}

/** Keeps one answer within its grammar. A token is drawn first and checked after, since a model mostly writes what it should. */
export class Constraint {
  readonly #grammar: Grammar;
  readonly #vocabulary: Vocabulary;
  #place!: Place;
  /** The last place before a number that may yet be taken back. */
  #settled!: Place;
  #isRetreating = false;
  /** The place that the answer last went back to. */
  #resumed: Place | undefined;
  /** Whether the model's choice was refused within the number, or the unusual string, that it is writing. */
  #isLed = false;
  #isClosed = false;

  constructor(grammar: Grammar, vocabulary: Vocabulary) {
    if (vocabulary.endTokens.length === 0) {
      const problem = "This model names no end token, so it could not end a constrained answer.";
      throw new LlmError("unsupported-model", problem, "set eos_token_id in its configuration.");
    }
    this.#grammar = grammar;
    this.#vocabulary = vocabulary;
  }

  /** Compiles the grammar, so that a bad schema is refused before any work is spent on the prompt. */
  async prepare(signal: AbortSignal | undefined): Promise<void> {
    signal?.throwIfAborted();
    let abort = (): void => {};
    const matcher = await new Promise<Matcher>((resolve, reject) => {
      abort = () => reject(signal?.reason);
      signal?.addEventListener("abort", abort);
      compile(this.#grammar.term, signal).then(resolve, reject);
    }).finally(() => signal?.removeEventListener("abort", abort));
    this.#place = { matcher, length: 0, endsInSpace: false };
    this.#settled = this.#place;
  }

  /**
   * The answer's tokens, from runs of the engine that call `choose`. An integer may start `19.99`, since `19.99e2` is
   * one, so such a start is held back. If the model then tries to leave it as it is, to force the exponent on it would
   * give a number that it never meant. The run ends instead, and the next goes on from before that start.
   */
  async *tokens<Result>(
    run: (written: readonly number[]) => AsyncGenerator<number, Result | undefined>,
  ): AsyncGenerator<number, Result> {
    const written: number[] = [];
    for (;;) {
      const tokens = run(written);
      const held: number[] = [];
      try {
        let next = await tokens.next();
        for (; !next.done; next = await tokens.next()) {
          held.push(next.value);
          for (const token of held.splice(0, this.#settled.length - written.length)) {
            written.push(token);
            yield token;
          }
        }
        if (!this.#isRetreating) {
          yield* held;
          return next.value as Result;
        }
      } finally {
        await tokens.return(undefined);
      }
      [this.#place, this.#isLed, this.#isRetreating] = [this.#settled, true, false];
      this.#resumed = this.#place;
    }
  }

  /** It gives a promise only if the search is long. */
  choose(draw: Draw): number | Promise<number> {
    const { logits, sampling, sample } = draw;
    const token = sample(UNTRUNCATED);
    const isUncut = !truncates(sampling) || logits[token] === highestBelow(logits, Number.POSITIVE_INFINITY);
    const next = isUncut && !this.#isLed ? this.#after(token) : undefined;
    return next ? this.#take(token, next) : this.#run(this.#search(draw));
  }

  /** Ends any search that is under way. */
  close(): void {
    this.#isClosed = true;
  }

  #take(token: number, matcher: Matcher): number {
    const endsInSpace = isSpace(this.#vocabulary.tokenizer.bytesOf(token).at(-1) ?? 0);
    this.#place = { matcher, length: this.#place.length + 1, endsInSpace };
    if (this.#isLed || !matcher.isStranded) this.#settled = this.#place;
    return token;
  }

  #run(search: Steps<number>): number | Promise<number> {
    for (const deadline = performance.now() + SLICE_MS; performance.now() < deadline; ) {
      const { done, value } = search.next();
      if (done) return value;
    }
    return new Promise((resolve) => setTimeout(resolve)).then(() => {
      if (this.#isClosed) throw new Error("The request has ended.");
      return this.#run(search);
    });
  }

  /**
   * A detour, such as the `100` of `100e-1` under a maximum of 10, is valid, so a model may take it by its own choice.
   * Once its choice is refused, it is kept to the plainest spelling that is left, or it might never finish.
   */
  *#search(draw: Draw): Steps<number> {
    const { logits } = draw;
    const own = draw.sample();
    if (this.#settled !== this.#place && !this.#after(own)) {
      this.#isRetreating = true;
      return this.#vocabulary.endTokens[0];
    }
    let token = yield* new MaskedDraw(draw, this.#mask(Number.POSITIVE_INFINITY)).token();
    if (token === undefined) {
      const problem = "None of this model's tokens can continue the answer within its schema.";
      throw new LlmError("invalid-output", problem, "keep the schema to characters that the tokenizer can spell.");
    }
    const isLed = this.#isLed || token !== own;
    const detour = isLed ? this.#detour(token, this.#after(token) as Matcher) : 0;
    for (let most = 0; most < detour; most++) {
      const before = logits.slice();
      const plainer = yield* new MaskedDraw(draw, this.#mask(most)).token();
      logits.set(before);
      if (plainer === undefined) continue;
      token = plainer;
      break;
    }
    const next = this.#after(token) as Matcher;
    this.#isLed = isLed && next.detour !== undefined;
    return this.#take(token, next);
  }

  #after(token: number): Matcher | undefined {
    const { tokenizer, endTokens } = this.#vocabulary;
    const { matcher } = this.#place;
    if (endTokens.includes(token)) return matcher.isComplete ? matcher : undefined;
    const control = tokenizer.controls.get(token);
    if (control !== undefined && !this.#grammar.controls?.includes(control)) return undefined;
    const bytes = tokenizer.bytesOf(token);
    return bytes.length > 0 ? matcher.after(bytes) : undefined;
  }

  /**
   * To end the answer, which leaves the matcher as it is, is no detour. To put that off with more white space is one,
   * and so is to lengthen a number that was cut back: a model that is denied its point would write `19.99` as `1999`.
   */
  #detour(token: number, next: Matcher): number {
    const { matcher, endsInSpace } = this.#place;
    if (next === matcher) return 0;
    const bytes = this.#vocabulary.tokenizer.bytesOf(token);
    const isCutBack = this.#place === this.#resumed && matcher.detour !== undefined;
    const lengthens = isCutBack && /[\d.e]/i.test(String.fromCharCode(bytes[0]));
    return (next.detour ?? 0) + Number(lengthens || (endsInSpace && bytes.every(isSpace)));
  }

  #mask(mostDetour: number): Mask {
    const { matcher } = this.#place;
    const { tokenizer, endTokens } = this.#vocabulary;
    return {
      allows: (token) => {
        const next = this.#after(token);
        return (
          next !== undefined && (mostDetour === Number.POSITIVE_INFINITY || this.#detour(token, next) <= mostDetour)
        );
      },
      *banMany(logits) {
        const first = firstBytes.get(tokenizer) ?? (yield* firstBytesOf(tokenizer, logits.length));
        const isAllowed = new Uint8Array(NO_BYTE + 1);
        for (let byte = 0; byte < NO_BYTE; byte++) {
          isAllowed[byte] = Number(matcher.after(Uint8Array.of(byte)) !== undefined);
          yield;
        }
        banByFirstByte(logits, first, isAllowed, endTokens);
      },
    };
  }
}

function banByFirstByte(
  logits: Float32Array,
  first: Uint16Array,
  isAllowed: Uint8Array,
  spared: readonly number[],
): void {
  const kept = spared.map((token) => logits[token]);
  for (let token = 0; token < logits.length; token++)
    if (!isAllowed[first[token]]) logits[token] = Number.NEGATIVE_INFINITY;
  for (const [index, token] of spared.entries()) logits[token] = kept[index];
}
