import { GREEDY, type Sampling } from "../backend/backend.js";
import { MOST_PENALIZED, type Penalties, type PenaltySettings, penalize, penaltiesAt } from "../backend/penalties.js";
import { chooseToken } from "../backend/sampler.js";
import { ExecutorError } from "../base/errors.js";
import type { Drafter } from "./drafts.js";
import type { Key, PromptInputs } from "./prompt.js";

/** How far a request gets ahead of a consumer that has stopped reading. */
const TOKENS_AHEAD = 16;
/** Penalties count every token, and a backend knows only the last one that the host has yet to see. */
const PENALIZED_AHEAD = 2;
const CHUNKS_AHEAD = 2;
/** With the token before them, they fill the output rows of a step. */
const MOST_DRAFTS = 31;

/** The results of consecutive rows. */
export interface Evaluation {
  /** Of the first row. */
  readonly position: number;
  readonly rows: number;
  /** For each value asked for, its rows side by side. */
  readonly values: Record<string, Float32Array>;
}

/**
 * A request. All its state is here on the host, so it can lose its pages, or its backend, at any time and be computed
 * again from `tokens` and `inputs`.
 */
export abstract class Job<Item = unknown> {
  readonly #outbox: Item[] = [];
  readonly #keys: Key[] = [];
  #waiter: PromiseResolvers<Item | undefined> | undefined;
  #failure: { readonly error: unknown; readonly atOnce: boolean } | undefined;
  #ended = false;
  /** How many leading tokens were found in the cache when the job first ran. */
  cachedTokens: number | undefined;
  /** Whether its next token is still being chosen from the last step's logits, or its drafts made. */
  choosing = false;
  onChosen: () => void = () => {};
  /** Tokens that may well follow `tokens`, to be checked in the same step as the last of those. */
  drafts: readonly number[] = [];

  constructor(readonly inputs: PromptInputs) {}

  /** Those known so far. */
  abstract readonly tokens: readonly number[];
  /** The most rows that it will ever feed. */
  abstract readonly totalRows: number;
  abstract readonly chunkRows: number;
  abstract readonly sampling: Sampling;
  abstract readonly read: readonly string[];
  /** The first position whose result it still needs. */
  abstract readonly nextOutput: number;
  /** How many more results it has room for. */
  abstract readonly demand: number;
  /** How many of `tokens` go through the prefix cache. */
  abstract readonly shareable: number;

  /** How many leading rows take the prefill kernels. It depends on the request alone, so that their bits do too. */
  abstract prefillRows(fewRows: number): number;

  /** Takes the results from `nextOutput` on, and the token that the backend sampled from the last. */
  abstract accept(evaluation: Evaluation, sampled: number): void;

  /** What the backend is to apply when it samples from the row at a position. */
  penaltiesAt(_position: number): Penalties | undefined {
    return undefined;
  }

  /** Called once all of a step's results have been accepted, if no later step of this job is under way. */
  requestDrafts(): void {}

  /** The prefix cache's key for one of `tokens`. */
  readonly keyAt = (position: number): Key => {
    this.#keys[position] ??= this.inputs.keyOf(this.tokens[position], position);
    return this.#keys[position];
  };

  get ended(): boolean {
    return this.#ended;
  }

  protected get unread(): number {
    return this.#outbox.length;
  }

  /** The next item, or undefined after the last. */
  async take(): Promise<Item | undefined> {
    if (this.#failure && (this.#failure.atOnce || this.unread === 0)) throw this.#failure.error;
    if (this.unread > 0 || this.#ended) return this.#outbox.shift();
    return new Promise((resolve, reject) => {
      this.#waiter = { resolve, reject };
    });
  }

  /** The consumer gets the error after the unread items, or `atOnce`. */
  fail(error: unknown, { atOnce = false } = {}): void {
    this.#failure = { error, atOnce };
    this.#ended = true;
    this.#waiter?.reject(error);
  }

  protected emit(item: Item): void {
    if (this.#waiter) this.#waiter.resolve(item);
    else this.#outbox.push(item);
    this.#waiter = undefined;
  }

  protected end(): void {
    this.#ended = true;
    this.#waiter?.resolve(undefined);
  }
}

function isThenable<T>(value: T | PromiseLike<T>): value is PromiseLike<T> {
  return typeof (value as Partial<PromiseLike<T>> | undefined)?.then === "function";
}

interface PromiseResolvers<T> {
  resolve(value: T): void;
  reject(error: unknown): void;
}

/** Changes the logits in place before a token is sampled. `tokens` is the prompt and all generated since. */
export type Adjust = (logits: Float32Array, tokens: readonly number[]) => void;

/**
 * Picks a token from the adjusted logits. `sample` draws from them as they are then, always with the same noise, and with
 * any `changes` to the settings. It is called once for each token, whatever is recomputed. If it returns a promise, this
 * request alone waits for it.
 */
export type Choose = (
  logits: Float32Array,
  sample: (changes?: Partial<Sampling>) => number,
) => number | Promise<number>;

/** Sees each token before it is yielded, with its row's logits as the model gave them. */
export type Observe = (logits: Float32Array, token: number) => void;

export interface GenerationSettings {
  readonly sampling: Sampling;
  /** At least 1, and within the context. */
  readonly maxTokens: number;
  readonly stopTokens: ReadonlySet<number>;
  readonly penalties: PenaltySettings | undefined;
  /** Whether the graph ends in `sample`, which can apply them. */
  readonly canPenalize: boolean;
  readonly adjust: Adjust | undefined;
  readonly choose: Choose | undefined;
  readonly observe: Observe | undefined;
  readonly reusePrefix: boolean;
  readonly drafter: Drafter | undefined;
  /** Throws if they are not all tokens. */
  checkDrafts(drafts: readonly number[]): void;
}

export class GenerationJob extends Job<number> {
  readonly tokens: number[];
  readonly totalRows: number;
  readonly chunkRows = Number.POSITIVE_INFINITY;
  readonly sampling: Sampling;
  readonly read: readonly string[];
  readonly #settings: GenerationSettings;
  readonly #onHost: boolean;
  readonly #promptLength: number;
  finishReason: "stop" | "length" = "length";

  constructor(prompt: readonly number[], inputs: PromptInputs, settings: GenerationSettings) {
    super(inputs);
    this.tokens = [...prompt];
    // The last token generated is never fed.
    this.totalRows = prompt.length + settings.maxTokens - 1;
    this.#promptLength = prompt.length;
    const { penalties, canPenalize, drafter, adjust, choose } = settings;
    const fitsBackend =
      !penalties || (canPenalize && !drafter && Math.min(penalties.window, this.totalRows) <= MOST_PENALIZED);
    this.#onHost = adjust !== undefined || choose !== undefined || !fitsBackend;
    this.sampling = this.#onHost ? GREEDY : settings.sampling;
    this.read = this.#onHost || settings.observe ? ["logits"] : [];
    this.#settings = settings;
  }

  get nextOutput(): number {
    return this.tokens.length - 1;
  }

  prefillRows(fewRows: number): number {
    return this.#promptLength > fewRows ? this.#promptLength : 0;
  }

  get demand(): number {
    if (this.choosing) return 0;
    const room = (this.#onHost ? 1 : TOKENS_AHEAD) - this.unread;
    // A draft needs every token before it, so no step can run ahead.
    if (this.#drafter) return Math.min(room, 1);
    return this.#settings.penalties ? Math.min(room, PENALIZED_AHEAD) : room;
  }

  override penaltiesAt(position: number): Penalties | undefined {
    return this.#onHost ? undefined : this.#penaltiesAt(position);
  }

  #penaltiesAt(position: number): Penalties | undefined {
    const { penalties } = this.#settings;
    return penalties && penaltiesAt(penalties, this.tokens, this.#promptLength, position);
  }

  /** Unless it is idle. */
  get #drafter(): Drafter | undefined {
    const { drafter } = this.#settings;
    return this.tokens.length >= (drafter?.idleUntil ?? 0) ? drafter : undefined;
  }

  override requestDrafts(): void {
    const most = Math.min(MOST_DRAFTS, this.totalRows - this.tokens.length);
    const drafter = this.#drafter;
    if (!drafter || this.choosing || this.ended || most <= 0) return;
    this.#whenReady(drafter(this.tokens, most), (drafts) => {
      this.drafts = drafts.slice(0, most);
      this.#settings.checkDrafts(this.drafts);
    });
  }

  /** Unread tokens are left out: if the consumer breaks off, its next prompt will not have them. */
  get shareable(): number {
    if (!this.#settings.reusePrefix) return 0;
    return this.tokens.length - (this.ended ? 0 : this.unread);
  }

  accept({ values: { logits }, position }: Evaluation, sampled: number): void {
    const { adjust, choose = (_logits, sample) => sample(), sampling } = this.#settings;
    const unchanged = this.#onHost && this.#settings.observe ? logits.slice() : logits;
    const penalties = this.#onHost && this.#penaltiesAt(position);
    if (penalties) penalize(logits, penalties, this.tokens[position]);
    adjust?.(logits, this.tokens);
    const draw = (changes?: Partial<Sampling>): number => chooseToken(logits, { ...sampling, ...changes }, position);
    const token = this.#onHost ? choose(logits, draw) : sampled;
    this.#whenReady(token, (chosen) => {
      this.#append(chosen, logits, unchanged);
      if (chosen !== token) this.requestDrafts();
    });
  }

  /** An answer that is ready costs no promise. Until one that is not has come, the job is `choosing`. */
  #whenReady<T>(answer: T | PromiseLike<T>, use: (value: T) => void): void {
    if (isThenable(answer)) void this.#useLater(answer, use);
    else use(answer);
  }

  async #useLater<T>(answer: PromiseLike<T>, use: (value: T) => void): Promise<void> {
    this.choosing = true;
    try {
      const value = await answer;
      this.choosing = false;
      if (!this.ended) use(value);
    } catch (error) {
      this.choosing = false;
      if (!this.ended) this.fail(error);
    }
    this.onChosen();
  }

  #append(token: number, logits: Float32Array, unchanged: Float32Array): void {
    if (this.#onHost && !(logits[token] > Number.NEGATIVE_INFINITY)) {
      const problem = `adjust left no token to choose after position ${this.nextOutput}.`;
      throw new ExecutorError("invalid-input", problem, "leave at least one logit above -Infinity.");
    }
    this.#settings.observe?.(unchanged, token);
    this.tokens.push(token);
    this.drafts = [];
    if (this.#settings.stopTokens.has(token)) this.finishReason = "stop";
    else this.emit(token);
    if (this.finishReason === "stop" || this.tokens.length > this.totalRows) this.end();
  }
}

export class EvaluationJob extends Job<Evaluation> {
  readonly totalRows: number;
  readonly sampling = GREEDY;

  constructor(
    readonly tokens: readonly number[],
    inputs: PromptInputs,
    readonly read: readonly string[],
    readonly chunkRows: number,
    public nextOutput: number,
    readonly shareable: number,
  ) {
    super(inputs);
    this.totalRows = tokens.length;
  }

  /** Logits are those that generation would give. Texts to embed come many at a time, so even short ones are prefilled. */
  prefillRows(fewRows: number): number {
    const rows = this.read.includes("logits") ? this.totalRows : Number.POSITIVE_INFINITY;
    return Math.min(rows, this.chunkRows) > fewRows ? this.totalRows : 0;
  }

  get demand(): number {
    return CHUNKS_AHEAD - this.unread;
  }

  accept(evaluation: Evaluation): void {
    this.nextOutput += evaluation.rows;
    this.emit(evaluation);
    if (this.nextOutput === this.totalRows) this.end();
  }
}
