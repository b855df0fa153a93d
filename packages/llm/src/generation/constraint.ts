import type { Sampling } from "@plumbline/executor/backends";
import {
  type Guess,
  type Guide,
  MOST_LISTED,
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
import { Selection } from "./token-masks.js";
import { TokenTree } from "./token-tree.js";

/** A search for an allowed token gives the event loop a turn this often. */
const SLICE_MS = 8;
/** How many guesses get a mask after the model's own choice is refused. More in vain would cost more than a wrong guess. */
const MASKED = { least: 8, most: 24 };
/** How many tokens' bytes are kept. Masks and shortlists have the same few again and again. */
const MOST_SPELT = 4096;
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
  /** The tokens that may follow, once they have been worked out. */
  selection?: Selection;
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
  /** The length of the answer at the latest refusal, and how many guesses from there on get a mask. */
  #refusedAt = 0;
  #maskedFor = MASKED.least;
  /** The length of the answer up to which guesses get a mask. */
  #maskedUntil = 1;
  /** The most detour that a guess's mask lets it take. */
  readonly #guessedDetour: number;
  /** A guess's two masks, which each next one writes over. */
  #masks: readonly Uint32Array[] | undefined;
  /** The free draw of a guess that was not enough, which saves `choose` a pass over the logits. */
  #free: number | undefined;
  readonly #bytes = new Map<number, Uint8Array>();

  constructor(grammar: Grammar, vocabulary: Vocabulary, sampling: Sampling) {
    if (vocabulary.endTokens.length === 0) {
      const problem = "This model names no end token, so it could not end a constrained answer.";
      throw new LlmError("unsupported-model", problem, "set eos_token_id in its configuration.");
    }
    this.#grammar = grammar;
    this.#vocabulary = vocabulary;
    this.#sampling = sampling;
    // A model that is led ends up with the plainest tokens. To tell that it is, a cut must be made again on a shortlist.
    this.#guessedDetour = !truncates(sampling) || (sampling.topK > 0 && sampling.topK < MOST_LISTED) ? 0 : ANY;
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
      // Other tokens are detours there now.
      this.#place.selection = undefined;
      [this.#resumed, this.#free] = [this.#place, undefined];
    }
  }

  /** It gives a promise only if the search is long. */
  choose(draw: Draw): number | Promise<number> {
    const { logits, sampling, sample } = draw;
    const token = this.#free ?? sample(UNTRUNCATED);
    const isUncut = !truncates(sampling) || logits[token] === highestBelow(logits, Number.POSITIVE_INFINITY);
    const next = isUncut && !this.#isLed ? this.#after(token) : undefined;
    return next ? this.#take(token, next) : this.#run(this.#search(draw, token));
  }

  /** A model that has been writing what it should needs no mask. */
  get isMasking(): boolean {
    return this.#place.length < this.#maskedUntil;
  }

  mask(): ReturnType<Guide["mask"]> {
    const tree = this.isMasking ? TokenTree.of(this.#vocabulary.tokenizer) : undefined;
    const selection = tree && this.#select(tree);
    if (!selection) return undefined;
    this.#masks ??= [new Uint32Array(tree.words), new Uint32Array(tree.words)];
    const allowed = selection.mask(this.#guessedDetour, this.#masks[0]);
    // With nothing cut off, the draw among the plainest tokens is all that `confirm` needs beside the model's own.
    if (!truncates(this.#sampling)) return { allowed, among: undefined };
    return { allowed, among: selection.hasDetours ? selection.mask(ANY, this.#masks[1]) : allowed };
  }

  /** It decides as `choose` does. */
  confirm(guess: Guess): number | undefined {
    const { sampled, free, shortlist } = guess;
    this.#free = free;
    const own = (!shortlist || shortlist.tokens[0] === free) && !this.#isLed ? this.#after(free) : undefined;
    // The mask kept the guess from a detour that the model takes by its own choice, so masks end sooner.
    if (own && sampled !== free) this.#maskedUntil -= MASKED.least / 2;
    if (own) return this.#take(free, own);
    if (shortlist) return this.#confirmTruncated(guess, shortlist);
    if (this.#settled !== this.#place) return undefined;
    const next = this.#after(sampled);
    return next && this.#detour(sampled, next) === 0 ? this.#lead(sampled, next, true) : undefined;
  }

  #confirmTruncated(guess: Guess, shortlist: Shortlist): number | undefined {
    const token = this.#drawWithin(ANY, guess, shortlist);
    const next = token === undefined ? undefined : this.#after(token);
    if (token === undefined || !next) return undefined;
    const own = guess.among ? drawFromShortlist(shortlist, guess, this.#sampling, () => true) : guess.sampled;
    if (this.#settled !== this.#place && (own === undefined || !this.#allows(own))) return undefined;
    const isLed = this.#isLed || (own !== undefined && token !== own);
    const detour = this.#detour(token, next);
    // Where it is not known whether the model is led, that may make no difference.
    if (!isLed && own === undefined && (detour > 0 || next.detour !== undefined)) return undefined;
    if (!isLed || detour === 0) return this.#lead(token, next, isLed);
    const plainer = this.#drawWithin(0, guess, shortlist);
    const after = plainer === undefined ? undefined : this.#after(plainer);
    return plainer !== undefined && this.#isWithin(0, plainer, after) ? this.#lead(plainer, after, true) : undefined;
  }

  /** The draw among the tokens that take at most this detour, if the guess tells. If there are none, it may be any. */
  #drawWithin(mostDetour: number, guess: Guess, shortlist: Shortlist): number | undefined {
    const { isExact = false, hasDetours = false } = (guess.among && this.#place.selection) ?? {};
    if (isExact && (mostDetour === this.#guessedDetour || !hasDetours)) return guess.sampled;
    const allows = isExact && mostDetour === ANY ? () => true : this.#allowing(mostDetour);
    return drawFromShortlist(guess.among ?? shortlist, guess, this.#sampling, allows);
  }

  /** Ends any search that is under way. */
  close(): void {
    this.#isClosed = true;
  }

  #take(token: number, matcher: Matcher): number {
    const endsInSpace = isSpace(this.#bytesOf(token)?.at(-1) ?? 0);
    this.#place = { matcher, length: this.#place.length + 1, endsInSpace, selection: undefined };
    this.#free = undefined;
    if (this.#isLed || !matcher.isStranded) this.#settled = this.#place;
    return token;
  }

  /** Takes a token that may not be the model's own choice. */
  #lead(token: number, next: Matcher, isLed: boolean): number {
    if (isLed) this.#expectRefusals();
    this.#isLed = isLed && next.detour !== undefined;
    return this.#take(token, next);
  }

  /** Masks go on for twice the gaps between refusals, unless those are too far apart to be worth waiting for. */
  #expectRefusals(): void {
    const { length } = this.#place;
    const gap = length - this.#refusedAt;
    this.#maskedFor = gap > MASKED.most ? MASKED.least : Math.min(MASKED.most, Math.max(this.#maskedFor, 2 * gap));
    this.#refusedAt = length;
    this.#maskedUntil = length + 1 + this.#maskedFor;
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
  *#search(draw: Draw, free: number): Steps<number> {
    const size = draw.logits.length;
    const own = truncates(draw.sampling) ? draw.sample() : free;
    if (this.#settled !== this.#place && !this.#after(own)) {
      this.#isRetreating = true;
      return this.#vocabulary.endTokens[0];
    }
    let token = yield* new MaskedDraw(draw, this.#mask(ANY, size)).token(free);
    if (token === undefined) {
      const problem = "None of this model's tokens can continue the answer within its schema.";
      throw new LlmError("invalid-output", problem, "keep the schema to characters that the tokenizer can spell.");
    }
    const isLed = this.#isLed || token !== own;
    const detour = isLed ? this.#detour(token, this.#after(token) as Matcher) : 0;
    for (let most = 0; most < detour; most++) {
      const plainer = yield* new MaskedDraw(draw, this.#mask(most, size)).token();
      if (plainer === undefined) continue;
      token = plainer;
      break;
    }
    return this.#lead(token, this.#after(token) as Matcher, isLed);
  }

  /** Undefined for a token that is never text here. */
  #bytesOf(token: number): Uint8Array | undefined {
    const known = this.#bytes.get(token);
    if (known) return known;
    const { tokenizer } = this.#vocabulary;
    const control = tokenizer.controls.get(token);
    if (control !== undefined && !this.#grammar.controls?.includes(control)) return undefined;
    const bytes = tokenizer.bytesOf(token);
    if (bytes.length === 0) return undefined;
    if (this.#bytes.size >= MOST_SPELT) this.#bytes.clear();
    this.#bytes.set(token, bytes);
    return bytes;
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
   * To end the answer is no detour. To put that off with more white space is one,
   * and so is to lengthen a number that was cut back: a model that is denied its point would write `19.99` as `1999`.
   */
  #detour(token: number, next: Matcher): number {
    const { matcher, endsInSpace } = this.#place;
    if (this.#vocabulary.endTokens.includes(token)) return 0;
    const bytes = this.#bytesOf(token) as Uint8Array;
    const isCutBack = this.#place === this.#resumed && matcher.detour !== undefined;
    const lengthens = isCutBack && /[\d.e]/i.test(String.fromCharCode(bytes[0]));
    return (next.detour ?? 0) + Number(lengthens || (endsInSpace && bytes.every(isSpace)));
  }

  #isWithin(mostDetour: number, token: number, next: Matcher | undefined): next is Matcher {
    return next !== undefined && (mostDetour === ANY || this.#detour(token, next) <= mostDetour);
  }

  /** Undefined if some token is too much work to check, which matters only if the model picks it. */
  #select(tree: TokenTree): Selection | undefined {
    const place = this.#place;
    if (place.selection) return place.selection;
    try {
      const specials = this.#specials.map((token) => {
        const next = this.#after(token);
        return [token, next && this.#detour(token, next)] as const;
      });
      const detourOf = (token: number, next: Matcher): number => this.#detour(token, next);
      place.selection = new Selection(tree, { matcher: place.matcher, detourOf, specials });
      return place.selection;
    } catch (error) {
      if (error instanceof LlmError) return undefined;
      throw error;
    }
  }

  #allowing(mostDetour: number): Mask["allows"] {
    return (token) =>
      mostDetour === ANY ? this.#allows(token) : this.#isWithin(mostDetour, token, this.#after(token));
  }

  /** For a vocabulary of `size` tokens. */
  #mask(mostDetour: number, size: number): Mask {
    return { allows: this.#allowing(mostDetour), outline: () => this.#outline(mostDetour, size) };
  }

  *#outline(mostDetour: number, size: number): Steps<Uint32Array | undefined> {
    const { tokenizer } = this.#vocabulary;
    const tree = TokenTree.of(tokenizer) ?? (yield* TokenTree.build(tokenizer, size));
    return this.#select(tree)?.mask(mostDetour);
  }
}
