import type { Drafter, Speculation } from "./drafts.js";
import { type Outcome, type Picked, Picker, type PickerSettings } from "./picker.js";
import type { Key, PromptInputs } from "./prompt.js";

/** How far a request gets ahead of a consumer that has stopped reading. */
const TOKENS_AHEAD = 16;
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
  /** Set if the engine is to make drafts for it. */
  speculation: Speculation | undefined;

  /** Only a job that generates has one. */
  readonly picker?: Picker;

  constructor(readonly inputs: PromptInputs) {}

  /** Those known so far. */
  abstract readonly tokens: readonly number[];
  /** The most rows that it will ever feed. */
  abstract readonly totalRows: number;
  abstract readonly chunkRows: number;
  abstract readonly read: readonly string[];
  /** The first position whose result it still needs. */
  abstract readonly nextOutput: number;
  /** How many more results it has room for. */
  abstract readonly demand: number;
  /** How many of `tokens` go through the prefix cache. */
  abstract readonly shareable: number;

  /** How many leading rows take the prefill kernels. It depends on the request alone, so that their bits do too. */
  abstract prefillRows(fewRows: number): number;

  /** Takes the results from `nextOutput` on, and what the backend sampled from the last. */
  abstract accept(evaluation: Evaluation, outcome: Outcome): void;

  /** Called once all of a step's results have been accepted, if no later step of this job is under way. */
  requestDrafts(): void {}

  /** How many drafts there are rows for. */
  get mostDrafts(): number {
    return Math.min(MOST_DRAFTS, this.totalRows - this.tokens.length);
  }

  /** Takes drafts for the next step, which waits for them. */
  propose(_drafts: ReturnType<Drafter>): void {}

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

export interface GenerationSettings extends PickerSettings {
  /** At least 1, and within the context. */
  readonly maxTokens: number;
  readonly stopTokens: ReadonlySet<number>;
  readonly reusePrefix: boolean;
  /** Is asked before every step. */
  readonly drafter: Drafter | undefined;
  readonly speculation: Speculation | undefined;
  /** Throws if they are not all tokens. */
  checkDrafts(drafts: readonly number[]): void;
}

export class GenerationJob extends Job<number> {
  readonly tokens: number[];
  readonly totalRows: number;
  readonly chunkRows = Number.POSITIVE_INFINITY;
  override readonly picker: Picker;
  readonly #settings: GenerationSettings;
  readonly #promptLength: number;
  /** How many drafts it last had. Their tokens all come at once, and must not hold up the next step. */
  #drafted = 0;
  finishReason: "stop" | "length" = "length";

  constructor(prompt: readonly number[], inputs: PromptInputs, settings: GenerationSettings) {
    super(inputs);
    this.tokens = [...prompt];
    // The last token generated is never fed.
    this.totalRows = prompt.length + settings.maxTokens - 1;
    this.#promptLength = prompt.length;
    this.picker = new Picker(this.tokens, this.totalRows, settings);
    this.#settings = settings;
    this.speculation = settings.speculation;
  }

  get read(): readonly string[] {
    return this.picker.readsLogits ? ["logits"] : [];
  }

  get nextOutput(): number {
    return this.tokens.length - 1;
  }

  prefillRows(fewRows: number): number {
    return this.#promptLength > fewRows || this.inputs.longestImage > 0 ? this.#promptLength : 0;
  }

  get demand(): number {
    if (this.choosing) return 0;
    const room = this.picker.isOnHost ? 1 + this.#drafted : TOKENS_AHEAD;
    // A draft needs every token before it, so no step can run ahead.
    return Math.min(room - this.unread, this.#settings.drafter ? 1 : this.picker.mostAhead);
  }

  override requestDrafts(): void {
    const { drafter } = this.#settings;
    if (this.unread === 0) this.#drafted = 0;
    if (drafter && !this.choosing && !this.ended && this.mostDrafts > 0)
      this.propose(drafter(this.tokens, this.mostDrafts));
  }

  override propose(drafts: ReturnType<Drafter>): void {
    this.#whenReady(drafts, (ready) => {
      this.drafts = ready.slice(0, this.mostDrafts);
      this.#drafted = this.drafts.length;
      this.#settings.checkDrafts(this.drafts);
    });
  }

  /** Unread tokens are left out: if the consumer breaks off, its next prompt will not have them. */
  get shareable(): number {
    if (!this.#settings.reusePrefix) return 0;
    return this.tokens.length - (this.ended ? 0 : this.unread);
  }

  accept({ values: { logits } }: Evaluation, outcome: Outcome): void {
    const answer = this.picker.pick(outcome, logits);
    this.#whenReady(answer, (picked) => {
      if (picked) this.#append(picked);
      if (picked !== answer) this.requestDrafts();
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

  #append({ token, ranking }: NonNullable<Picked>): void {
    if (ranking) this.#settings.logprobs?.onToken(token, ranking);
    this.tokens.push(token);
    this.drafts = [];
    if (this.#settings.stopTokens.has(token)) this.finishReason = "stop";
    else this.emit(token);
    if (this.finishReason === "stop" || this.tokens.length > this.totalRows) this.end();
  }
}

export class EvaluationJob extends Job<Evaluation> {
  readonly totalRows: number;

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
    return Math.min(rows, this.chunkRows) > fewRows || this.inputs.longestImage > 0 ? this.totalRows : 0;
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
