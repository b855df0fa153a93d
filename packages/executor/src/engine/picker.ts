import { GREEDY, type Sampling, type Span } from "../backend/backend.js";
import { MOST_PENALIZED, type PenaltySettings, penaltiesAt } from "../backend/penalties.js";
import { chooseToken } from "../backend/sampler.js";
import { adjustLogits, MOST_BIASES, truncates } from "../backend/steering.js";
import {
  type BriefSurvey,
  isFull,
  type Listing,
  MOST_LISTED,
  type Ranking,
  rankingOf,
  type SurveyRequest,
} from "../backend/survey.js";
import { ExecutorError } from "../base/errors.js";

/** Changes the logits in place before a token is sampled. `tokens` is the prompt and all generated since. */
export type Adjust = (logits: Float32Array, tokens: readonly number[]) => void;

/** Some of a vocabulary's tokens, and their logits. */
export interface Candidates {
  readonly tokens: ArrayLike<number>;
  readonly logits: Float32Array;
}

/**
 * Draws a token, always with the same noise, and with any `changes` to the settings. With `among` it draws as if there
 * were no other tokens, and gives an index into those.
 */
export type Sample = (changes?: Partial<Sampling>, among?: Candidates) => number;

/**
 * Picks a token from the adjusted logits, which `sample` draws from as they are then. It is called once for each token,
 * whatever is recomputed. If it returns a promise, this request alone waits for it.
 */
export type Choose = (logits: Float32Array, sample: Sample) => number | Promise<number>;

/** The likeliest tokens, with their adjusted logits. */
export interface Shortlist extends Listing {
  /** Whether there are no others. */
  readonly isWhole: boolean;
  /** At least ln Σ exp(logit) over these and the others. */
  readonly logSum: number;
}

/** What the device knows of a token. Every draw has the same noise. */
export interface Guess {
  /** Drawn under the guide's mask, if it gave one. */
  readonly sampled: number;
  /** Drawn with no mask, top-k, top-p or min-p. */
  readonly free: number;
  /** Only with top-k, top-p or min-p. */
  readonly shortlist?: Shortlist;
  /** Likewise, of the tokens that the guide asked to have listed. */
  readonly among?: Shortlist;
  /** Draws as `Sample` does. */
  sample(changes: Partial<Sampling> | undefined, among: Candidates): number;
}

/** Spares `choose` most of its calls on a GPU, which guesses each token and goes on from it while the guess is checked. */
export interface Guide {
  /** Whether the next few guesses are likely to get a mask. A step that is to have one must wait for it. */
  readonly isMasking: boolean;
  /**
   * Tokens to keep the next guess to, and those to make a second shortlist of, both in the form of `Span.allowed`. They
   * are read at once. It must not throw.
   */
  mask(): { readonly allowed: Uint32Array; readonly among?: Uint32Array } | undefined;
  /**
   * Takes the place of `choose` if the guess is enough to tell what that would pick, which must be one of its tokens.
   * Otherwise it changes nothing.
   */
  confirm(guess: Guess): number | undefined;
}

export interface Logprobs {
  /** How many of the likeliest tokens to rank at least: up to `MOST_LISTED`. */
  readonly count: number;
  /** Hears of each token before it is yielded. The logits are as the model gave them. */
  onToken(token: number, ranking: Ranking): void;
}

/** How a request's tokens follow from its logits. */
export interface Steering {
  readonly penalties?: PenaltySettings;
  /** Added to the logits of these tokens, after the penalties. */
  readonly biases?: ReadonlyMap<number, number>;
  /** It comes after the biases. With it, each token is sampled on the host, and the next step waits for that. */
  readonly adjust?: Adjust;
  /** Takes the place of sampling, which it can call on. Without a `guide`, the next step waits for it. */
  readonly choose?: Choose;
  readonly guide?: Guide;
  readonly logprobs?: Logprobs;
}

export interface PickerSettings extends Steering {
  readonly sampling: Sampling;
  /** Whether the graph ends in `sample`, which can be steered. */
  readonly canSteer: boolean;
}

/** What a step gave for one output row. */
export interface Outcome {
  readonly span: Span;
  readonly sampled: number;
  readonly survey?: BriefSurvey;
  /** Reads the row's logits. It must be called at once, and gives undefined if the device has failed. */
  fetch(): Promise<Float32Array | undefined>;
}

/** Undefined if the row must be computed again. */
export type Picked = { readonly token: number; readonly ranking?: Ranking } | undefined;

/** How many tokens a shortlist has beyond the top-k, for those that a guide refuses. */
const SPARE_LISTED = 16;
/** A guess that needs the logits after all costs a step. Past this share of them, no step runs ahead. */
const MOST_MISSED = 0.4;

/** Picks one request's tokens: on the device where it can, and on the host where it must. */
export class Picker {
  /** Whether the runner has `remote`. It changes only while no step of the request is under way. */
  isRemote = false;
  readonly #settings: PickerSettings;
  readonly #biases: Span["biases"];
  readonly #answerFrom: number;
  readonly #fitsDevice: boolean;
  /** A running mean. */
  #missed = 0;

  /** `tokens` is the prompt, and gets each token that is picked. */
  constructor(
    private readonly tokens: readonly number[],
    totalRows: number,
    settings: PickerSettings,
  ) {
    const { penalties, biases, adjust, choose, guide, logprobs, sampling, canSteer } = settings;
    this.#settings = settings;
    this.#biases = biases?.size ? [...biases] : undefined;
    this.#answerFrom = penalties?.answerFrom ?? tokens.length;
    const adjusts = Boolean(penalties || this.#biases);
    const isShort = Math.min(penalties?.window ?? 0, totalRows) <= MOST_PENALIZED && (biases?.size ?? 0) <= MOST_BIASES;
    // A survey is of the model's logits or of the adjusted ones, and this would need both.
    const canGuess = guide !== undefined && !(logprobs && adjusts && truncates(sampling));
    this.#fitsDevice = !adjust && isShort && (canSteer || !(adjusts || choose)) && (!choose || canGuess);
  }

  /** Whether the device's tokens count for nothing. */
  get isOnHost(): boolean {
    return !this.#fitsDevice || (this.#settings.choose !== undefined && !this.isRemote);
  }

  /** Whether the device's tokens may yet be refused. */
  get guesses(): boolean {
    return this.#settings.choose !== undefined && !this.isOnHost;
  }

  /** How many steps may be under way. A backend knows only the last token that the host has yet to see. */
  get mostAhead(): number {
    if (this.isOnHost || (this.guesses && this.#missed > MOST_MISSED)) return 1;
    return this.guesses || this.#settings.penalties ? 2 : Number.POSITIVE_INFINITY;
  }

  get isMasking(): boolean {
    return this.guesses && this.#settings.guide?.isMasking === true;
  }

  get readsLogits(): boolean {
    const { logprobs, canSteer } = this.#settings;
    return this.isOnHost || (logprobs !== undefined && !(this.isRemote && canSteer));
  }

  /** For a span whose output rows end at `position`, perhaps with drafts. */
  steeringAt(position: number, drafts: readonly number[]): Pick<Span, "sampling" | "penalties" | "biases" | "survey"> {
    if (this.isOnHost) return { sampling: GREEDY };
    return { sampling: this.#settings.sampling, ...this.#adjustmentsAt(position, drafts), survey: this.#survey() };
  }

  /** The span of the next token, with the guide's mask. */
  masked(span: Span): Span {
    const mask = this.guesses ? this.#settings.guide?.mask() : undefined;
    if (!mask) return span;
    const { count, of } = span.survey ?? {};
    return { ...span, allowed: mask.allowed, survey: { count, of, among: mask.among } };
  }

  /** The token that follows `tokens`. It gives a promise only if the answer is not ready. */
  pick(outcome: Outcome, logits: Float32Array | undefined): Picked | Promise<Picked> {
    if (this.isOnHost) return this.#pickFrom(logits as Float32Array);
    const { logprobs, guide } = this.#settings;
    const { sampled } = outcome;
    const survey = isFull(outcome.survey) ? outcome.survey : undefined;
    if (!this.guesses) {
      const ranking = logprobs && (survey ?? rankingOf(logits as Float32Array, sampled, logprobs.count));
      return { token: sampled, ranking };
    }
    const token = guide?.confirm(this.#guessOf(outcome));
    this.#missed += (Number(token === undefined) - this.#missed) / 8;
    if (token === undefined) return outcome.fetch().then((row) => row && this.#pickFrom(row));
    if (!logprobs || !survey) return { token };
    const { tokens, logits: listed } = survey.among?.tokens.includes(token) ? survey.among : survey;
    const logit = [survey.logit, survey.freeLogit, ...listed][[sampled, survey.free, ...tokens].indexOf(token)];
    return { token, ranking: { ...survey, logit } };
  }

  #adjustmentsAt(position: number, drafts: readonly number[]): Pick<Span, "penalties" | "biases"> {
    const { penalties: settings } = this.#settings;
    const known = settings && drafts.length > 0 ? [...this.tokens, ...drafts] : this.tokens;
    const penalties = settings && penaltiesAt(settings, known, this.#answerFrom, position, 1 + drafts.length);
    return { penalties, biases: this.#biases };
  }

  #survey(): SurveyRequest | undefined {
    const { logprobs, sampling } = this.#settings;
    if (!this.guesses || !truncates(sampling))
      return logprobs && !this.readsLogits ? { count: logprobs.count } : undefined;
    const count = Math.max((sampling.topK || SPARE_LISTED) + SPARE_LISTED, logprobs?.count ?? 0);
    return { count: Math.min(count, MOST_LISTED), of: "adjusted" };
  }

  #guessOf({ sampled, survey: brief, span }: Outcome): Guess {
    const { sampling } = this.#settings;
    const survey = isFull(brief) ? brief : undefined;
    const listed = (list: Listing | undefined): Shortlist | undefined => {
      if (!survey || !list || !truncates(sampling)) return undefined;
      const { tokens, logits } = list;
      return { tokens, logits, logSum: survey.logSum, isWhole: tokens.length < (span.survey?.count ?? 0) };
    };
    const sample: Guess["sample"] = (changes, among) => this.#sample(among.logits, changes, among.tokens);
    return { sampled, free: brief?.free ?? sampled, shortlist: listed(survey), among: listed(survey?.among), sample };
  }

  #sample(logits: Float32Array, changes: Partial<Sampling> | undefined, tokens?: ArrayLike<number>): number {
    return chooseToken(logits, { ...this.#settings.sampling, ...changes }, this.tokens.length - 1, tokens);
  }

  #pickFrom(logits: Float32Array): Picked | Promise<Picked> {
    const { adjust, choose = (_logits, sample) => sample(), logprobs } = this.#settings;
    const position = this.tokens.length - 1;
    const given = logprobs && logits.slice();
    adjustLogits(logits, this.#adjustmentsAt(position, []), this.tokens[position]);
    adjust?.(logits, this.tokens);
    const picked = (token: number): Picked => {
      if (logits[token] > Number.NEGATIVE_INFINITY)
        return { token, ranking: given && rankingOf(given, token, logprobs.count) };
      const problem = `adjust left no token to choose after position ${position}.`;
      throw new ExecutorError("invalid-input", problem, "leave at least one logit above -Infinity.");
    };
    const token = choose(logits, (changes, among) => this.#sample(among?.logits ?? logits, changes, among?.tokens));
    return typeof token === "number" ? picked(token) : Promise.resolve(token).then(picked);
  }
}
