import { LlmError } from "../../base/errors.js";
import type { ReplyShape } from "../../chat/shape.js";
import { SYNTAXES } from "../../chat/tools/syntaxes.js";
import type { Tokenizer } from "../../text/tokenizer.js";
import type { Candidate } from "./main.js";
import { Matcher } from "./matcher.js";

const BANNED = Number.NEGATIVE_INFINITY;
/** The most tokens that are spelled out between two turns of the event loop. */
const SLICE = 4096;
const NO_BYTE = 256;
const EVERY_BYTE = Array.from({ length: 256 }, (_, byte) => Uint8Array.of(byte));

export interface Vocabulary {
  readonly tokenizer: Tokenizer;
  readonly size: number;
  readonly endTokens: readonly number[];
}

const firstBytes = new WeakMap<Tokenizer, Promise<Uint16Array>>();

async function listFirstBytes({ tokenizer, size }: Vocabulary): Promise<Uint16Array> {
  const bytes = new Uint16Array(size);
  for (let token = 0; token < size; token++) {
    if (token % SLICE === SLICE - 1) await new Promise((resolve) => setTimeout(resolve));
    bytes[token] = tokenizer.bytesOf(token)[0] ?? NO_BYTE;
  }
  return bytes;
}

/**
 * Keeps one answer within its grammar. A token is sampled first and checked after, since a model mostly writes what
 * it should. A token's noise is fixed, so sampling again without those that failed is sampling among those allowed.
 */
export class Constraint {
  readonly #matcher: Matcher;
  readonly #vocabulary: Vocabulary;
  readonly #firstBytes: Promise<Uint16Array>;
  /** The control tokens that the answer's own syntax is made of. No other may be written. */
  readonly #markers: ReadonlySet<string>;

  constructor(shape: ReplyShape, vocabulary: Vocabulary) {
    const { tokenizer, endTokens } = vocabulary;
    if (endTokens.length === 0) {
      const problem = "This model names no end token, so it could not end a constrained answer.";
      throw new LlmError("unsupported-model", problem, "set eos_token_id in its configuration.");
    }
    this.#matcher = new Matcher(shape);
    this.#vocabulary = vocabulary;
    this.#firstBytes = firstBytes.get(tokenizer) ?? listFirstBytes(vocabulary);
    firstBytes.set(tokenizer, this.#firstBytes);
    const { reasoning, calling } = shape;
    this.#markers = new Set([
      ...(reasoning ? [reasoning.open, reasoning.close] : []),
      ...(calling ? SYNTAXES[calling.syntax].markers : []),
    ]);
  }

  /** Compiles the grammar, so that a bad schema is refused before any work is spent on the prompt. */
  async prepare(signal: AbortSignal | undefined): Promise<void> {
    signal?.throwIfAborted();
    let abort = (): void => {};
    await new Promise((resolve, reject) => {
      abort = () => reject(signal?.reason);
      signal?.addEventListener("abort", abort);
      this.#matcher.allows([]).then(resolve, reject);
    }).finally(() => signal?.removeEventListener("abort", abort));
  }

  async choose({ logits, sample }: { logits: Float32Array; sample(): number }): Promise<number> {
    for (let round = 0; ; round++) {
      const token = sample();
      const logit = logits[token];
      if (logit === BANNED) {
        const problem = "None of this model's tokens can continue the answer within its schema.";
        throw new LlmError("invalid-output", problem, "keep the schema to characters that the tokenizer can spell.");
      }
      await this.#banUnfit(logits, [token]);
      if (logits[token] !== BANNED) {
        this.#matcher.write(this.#vocabulary.tokenizer.bytesOf(token));
        return token;
      }
      if (round === 0) await this.#banByFirstByte(logits);
      // The band doubles, so that few rounds are needed even where the model wants nothing that is allowed.
      else await this.#banUnfit(logits, tokensFrom(logits, logit - 2 ** (round - 2)));
    }
  }

  close(): void {
    this.#matcher.close();
  }

  #candidate(token: number): Candidate | undefined {
    const { tokenizer, endTokens } = this.#vocabulary;
    if (endTokens.includes(token)) return "end";
    const control = tokenizer.controls.get(token);
    const bytes = tokenizer.bytesOf(token);
    return bytes.length > 0 && (control === undefined || this.#markers.has(control)) ? bytes : undefined;
  }

  async #banUnfit(logits: Float32Array, tokens: readonly number[]): Promise<void> {
    for (let start = 0; start < tokens.length; start += SLICE) {
      const slice = tokens.slice(start, start + SLICE);
      const candidates = slice.map((token) => this.#candidate(token));
      const allowed = await this.#matcher.allows(candidates.map((candidate) => candidate ?? "end"));
      for (const [index, token] of slice.entries()) if (!candidates[index] || !allowed[index]) logits[token] = BANNED;
    }
  }

  async #banByFirstByte(logits: Float32Array): Promise<void> {
    const [first, allowed] = await Promise.all([this.#firstBytes, this.#matcher.allows(EVERY_BYTE)]);
    const { endTokens } = this.#vocabulary;
    for (let token = 0; token < logits.length; token++) {
      if (!allowed[first[token]] && !endTokens.includes(token)) logits[token] = BANNED;
    }
  }
}

function tokensFrom(logits: Float32Array, floor: number): number[] {
  const tokens: number[] = [];
  for (let token = 0; token < logits.length; token++) if (logits[token] >= floor) tokens.push(token);
  return tokens;
}
