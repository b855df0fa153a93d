import type { Sampling } from "@plumbline/executor/backends";
import {
  applyMask,
  type Guess,
  type Guide,
  type Shortlist,
  truncates,
  UNTRUNCATED,
} from "@plumbline/executor/internal";
import { LlmError } from "../base/errors.js";
import { compile, type Matcher } from "../grammar/matcher.js";
import { isSpace } from "../grammar/syntax/threads.js";
import type { Grammar } from "../grammar/terms.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { type Draw, drawFromShortlist, highestBelow, type Mask, MaskedDraw, type Steps } from "./masked-sampling.js";
import { maskOf, type TokenMask } from "./token-masks.js";
import { TokenTree } from "./token-tree.js";

/** A search for an allowed token gives the event loop a turn this often. */
const SLICE_MS = 8;
/** For each refusal of the model's own choice so far, this many tokens after the latest are guessed under a mask. */
const MASKED_PER_REFUSAL = 8;
/** More masks in vain would cost more than one wrong guess. */
const MOST_MASKED = 24;
/** As the most detour that a token may take. */
const ANY = Number.POSITIVE_INFINITY;

export interface Vocabulary {
  readonly tokenizer: Tokenizer;
  readonly endTokens: readonly number[];
}

/** How far an answer has come. */
interface Place {
  readonly matcher: Matcher;
  /** In tokens. */
  readonly length: number;
  readonly endsInSpace: boolean;
}

/** Keeps one answer within its grammar. A token is drawn first and checked after, since a model mostly writes what it should. */
export class Constraint implements Guide {
  readonly #grammar: Grammar;
  readonly #vocabulary: Vocabulary;
  readonly #sampling: Sampling;
  /** The end tokens, and the control tokens that the grammar spells. */
  readonly #specials: readonly number[];
  #place!: Place;
  /** The last place before a number that may yet be taken back. */
  #settled!: Place;
  #isRetreating = false;
  /** The place that the answer last went back to. */
  #resumed: Place | undefined;
  /** Whether the model's choice was refused within the number, or the unusual string, that it is writing. */
  #isLed = false;
  #isClosed = false;
  #refusals = 0;
  /** Whether the last guess's free draw was. */
  #wasRefused = false;
  /** The length of the answer up to which guesses get a mask. */
  #maskedUntil = 1;
  /** The last mask that a guess was given. */
  #given: TokenMask | undefined;

  constructor(grammar: Grammar, vocabulary: Vocabulary, sampling: Sampling) {
    if (vocabulary.endTokens.length === 0) {
      const problem = "This model names no end token, so it could not end a constrained answer.";
      throw new LlmError("unsupported-model", problem, "set eos_token_id in its configuration.");
    }
    this.#grammar = grammar;
    this.#vocabulary = vocabulary;
    this.#sampling = sampling;
    const controls = [...vocabulary.tokenizer.controls].filter(([, text]) => grammar.controls?.includes(text));
    this.#specials = [...vocabulary.endTokens, ...controls.map(([token]) => token)];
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

  /** A model that has been writing what it should needs no mask. */
  get isMasking(): boolean {
    return this.#place.length < this.#maskedUntil;
  }

  mask(): ReturnType<Guide["mask"]> {
    const place = this.#place;
    const tree = this.isMasking ? TokenTree.of(this.#vocabulary.tokenizer) : undefined;
    // With nothing cut off, the draw among the plainest tokens is all that `confirm` needs beside the model's own.
    const mask = tree && this.#tokenMask(tree, truncates(this.#sampling) ? ANY : 0);
    this.#given = mask;
    // Inside a string the model's own choice makes no difference, and elsewhere it is likely to be refused again.
    return mask && { allowed: mask.bits, masksShortlist: this.#wasRefused || place.matcher.room !== undefined };
  }

  /** It decides as `choose` does. */
  confirm(guess: Guess): number | undefined {
    const { sampled, free, shortlist } = guess;
    const isUncut =
      !shortlist || (shortlist.isMasked ? sampled === free && shortlist.above === 0 : shortlist.tokens[0] === free);
    this.#wasRefused = shortlist !== undefined && !this.#allows(free);
    const own = isUncut && !this.#isLed ? this.#after(free) : undefined;
    // The mask kept the guess from a detour that the model takes by its own choice.
    if (own && !shortlist && sampled !== free) this.#maskedUntil = 0;
    if (own) return this.#take(free, own);
    if (this.#settled !== this.#place) return undefined;
    if (shortlist) return this.#confirmTruncated(guess, shortlist);
    const next = this.#after(sampled);
    return next && this.#detour(sampled, next) === 0 ? this.#lead(sampled, next, true) : undefined;
  }

  #confirmTruncated({ hadMask, sampled, free }: Guess, shortlist: Shortlist): number | undefined {
    const mask = hadMask ? this.#given : undefined;
    const drawAmong = (allows: Mask["allows"]) => drawFromShortlist(shortlist, free, this.#sampling, allows);
    const token = mask?.isExact ? sampled : drawAmong(this.#mask(ANY).allows);
    const next = token === undefined ? undefined : this.#after(token);
    if (token === undefined || !next) return undefined;
    const own = !mask ? sampled : shortlist.isMasked ? undefined : drawAmong(() => true);
    const { topK } = this.#sampling;
    const isCut = token === sampled && topK > 0 && shortlist.above >= topK;
    const isLed = this.#isLed || isCut || (own !== undefined && token !== own);
    const detour = this.#detour(token, next);
    // Where it is not known whether the model is led, that may make no difference.
    if (!isLed && own === undefined && (detour > 0 || next.detour !== undefined)) return undefined;
    if (!isLed || detour === 0) return this.#lead(token, next, isLed);
    const plainer = drawAmong(this.#mask(0).allows);
    return plainer === undefined ? undefined : this.#lead(plainer, this.#after(plainer) as Matcher, true);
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

  /** Takes a token that may not be the model's own choice. */
  #lead(token: number, next: Matcher, isLed: boolean): number {
    if (isLed)
      this.#maskedUntil = this.#place.length + 1 + Math.min(MOST_MASKED, MASKED_PER_REFUSAL * ++this.#refusals);
    this.#isLed = isLed && next.detour !== undefined;
    return this.#take(token, next);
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
    let token = yield* new MaskedDraw(draw, this.#mask(ANY)).token();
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
    return this.#lead(token, this.#after(token) as Matcher, isLed);
  }

  /** Undefined for a token that is never text here. */
  #bytesOf(token: number): Uint8Array | undefined {
    const { tokenizer } = this.#vocabulary;
    const control = tokenizer.controls.get(token);
    if (control !== undefined && !this.#grammar.controls?.includes(control)) return undefined;
    const bytes = tokenizer.bytesOf(token);
    return bytes.length > 0 ? bytes : undefined;
  }

  #after(token: number): Matcher | undefined {
    const { matcher } = this.#place;
    if (this.#vocabulary.endTokens.includes(token)) return matcher.isComplete ? matcher : undefined;
    const bytes = this.#bytesOf(token);
    return bytes && matcher.after(bytes);
  }

  #allows(token: number): boolean {
    const { matcher } = this.#place;
    if (this.#vocabulary.endTokens.includes(token)) return matcher.isComplete;
    const bytes = this.#bytesOf(token);
    return bytes !== undefined && matcher.takes(bytes);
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

  #isWithin(mostDetour: number, token: number, next: Matcher | undefined): boolean {
    return next !== undefined && (mostDetour === ANY || this.#detour(token, next) <= mostDetour);
  }

  /** Undefined if some token is too much work to check, which matters only if the model picks it. */
  #tokenMask(tree: TokenTree, mostDetour: number): TokenMask | undefined {
    const accepts = (token: number, next: Matcher | undefined): boolean => this.#isWithin(mostDetour, token, next);
    try {
      const specials = this.#specials.map((token) => [token, accepts(token, this.#after(token))] as const);
      return maskOf(tree, { matcher: this.#place.matcher, accepts, specials });
    } catch (error) {
      if (error instanceof LlmError) return undefined;
      throw error;
    }
  }

  #mask(mostDetour: number): Mask {
    return {
      allows: (token) =>
        mostDetour === ANY ? this.#allows(token) : this.#isWithin(mostDetour, token, this.#after(token)),
      banMany: (logits) => this.#banMany(logits, mostDetour),
    };
  }

  *#banMany(logits: Float32Array, mostDetour: number): Steps<void> {
    const { tokenizer } = this.#vocabulary;
    const tree = TokenTree.of(tokenizer) ?? (yield* TokenTree.build(tokenizer, logits.length));
    const mask = this.#tokenMask(tree, mostDetour);
    if (mask) applyMask(logits, mask.bits);
  }
}
