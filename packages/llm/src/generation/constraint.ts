import { LlmError } from "../base/errors.js";
import { compile, type Matcher } from "../grammar/matcher.js";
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

/** Keeps one answer within its grammar. A token is drawn first and checked after, since a model mostly writes what it should. */
export class Constraint {
  readonly #grammar: Grammar;
  readonly #vocabulary: Vocabulary;
  #matcher!: Matcher;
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
    this.#matcher = await new Promise<Matcher>((resolve, reject) => {
      abort = () => reject(signal?.reason);
      signal?.addEventListener("abort", abort);
      compile(this.#grammar.term, signal).then(resolve, reject);
    }).finally(() => signal?.removeEventListener("abort", abort));
  }

  /** It gives a promise only if the search is long. */
  choose(draw: Draw): number | Promise<number> {
    const { logits, sampling, sample } = draw;
    const token = sample(UNTRUNCATED);
    const isUncut = !truncates(sampling) || logits[token] === highestBelow(logits, Number.POSITIVE_INFINITY);
    const next = isUncut && !this.#isLed ? this.#after(token) : undefined;
    if (!next) return this.#run(this.#search(draw));
    this.#matcher = next;
    return token;
  }

  /** Ends any search that is under way. */
  close(): void {
    this.#isClosed = true;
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
    let token = yield* new MaskedDraw(draw, this.#mask(Number.POSITIVE_INFINITY)).token();
    if (token === undefined) {
      const problem = "None of this model's tokens can continue the answer within its schema.";
      throw new LlmError("invalid-output", problem, "keep the schema to characters that the tokenizer can spell.");
    }
    const isLed = this.#isLed || token !== own;
    const detour = isLed ? this.#detour(this.#after(token) as Matcher) : 0;
    for (let most = 0; most < detour; most++) {
      const before = logits.slice();
      const plainer = yield* new MaskedDraw(draw, this.#mask(most)).token();
      logits.set(before);
      if (plainer === undefined) continue;
      token = plainer;
      break;
    }
    this.#matcher = this.#after(token) as Matcher;
    this.#isLed = isLed && this.#matcher.detour !== undefined;
    return token;
  }

  #after(token: number): Matcher | undefined {
    const { tokenizer, endTokens } = this.#vocabulary;
    if (endTokens.includes(token)) return this.#matcher.isComplete ? this.#matcher : undefined;
    const control = tokenizer.controls.get(token);
    if (control !== undefined && !this.#grammar.controls?.includes(control)) return undefined;
    const bytes = tokenizer.bytesOf(token);
    return bytes.length > 0 ? this.#matcher.after(bytes) : undefined;
  }

  /** To end the answer, which leaves the matcher as it is, is no detour. */
  #detour(next: Matcher): number {
    return next === this.#matcher ? 0 : (next.detour ?? 0);
  }

  #mask(mostDetour: number): Mask {
    const matcher = this.#matcher;
    const { tokenizer, endTokens } = this.#vocabulary;
    return {
      allows: (token) => {
        const next = this.#after(token);
        return next !== undefined && (mostDetour === Number.POSITIVE_INFINITY || this.#detour(next) <= mostDetour);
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
