import type { Sampling } from "../backend.js";
import { ExecutorError } from "../errors.js";
import { chooseToken } from "../sampler.js";
import { lookUp } from "./look-up.js";

export const GREEDY: Sampling = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0 };

/** How far a request gets ahead of a consumer that has stopped reading. */
const TOKENS_AHEAD = 16;
const PIECES_AHEAD = 2;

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
 * again from `tokens`.
 */
export abstract class Job<Item = unknown> {
  readonly #outbox: Item[] = [];
  #waiter: PromiseResolvers<Item | undefined> | undefined;
  #failure: { readonly error: unknown; readonly atOnce: boolean } | undefined;
  #ended = false;
  /** How many leading tokens were found in the cache when the job first ran. */
  cachedTokens: number | undefined;
  /** Tells the scheduler that the job has moved on between steps. */
  onChange: () => void = () => {};

  /** Those known so far. */
  abstract readonly tokens: readonly number[];
  /** The most rows that it will ever feed. */
  abstract readonly totalRows: number;
  abstract readonly pieceRows: number;
  abstract readonly sampling: Sampling;
  abstract readonly read: readonly string[];
  /** The first position whose result it still needs. */
  abstract readonly nextOutput: number;
  /** How many more results it has room for. */
  abstract readonly demand: number;
  /** How many of `tokens` go through the prefix cache. */
  abstract readonly shareable: number;

  /** Takes the results from `nextOutput` on, and the token that the backend sampled from the last. */
  abstract accept(evaluation: Evaluation, sampled: number): void;

  /** Tokens that may well follow `tokens`, to be checked in the same step as the last of those. */
  guess(): number[] {
    return [];
  }

  get ended(): boolean {
    return this.#ended;
  }

  /** Whether its consumer has stopped reading. */
  get stalled(): boolean {
    return this.demand <= 0;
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

interface PromiseResolvers<T> {
  resolve(value: T): void;
  reject(error: unknown): void;
}

/**
 * Changes the logits in place before a token is sampled. `tokens` is the prompt and all generated since. It is called
 * once for each token, whatever is recomputed. If it returns a promise, this request alone waits for it.
 */
export type Adjust = (logits: Float32Array, tokens: readonly number[]) => unknown;

export interface GenerationSettings {
  readonly sampling: Sampling;
  /** At least 1, and within the context. */
  readonly maxTokens: number;
  readonly stopTokens: ReadonlySet<number>;
  readonly adjust: Adjust | undefined;
  readonly onToken: ((token: number) => void) | undefined;
  readonly reusePrefix: boolean;
  readonly speculate: boolean;
}

export class GenerationJob extends Job<number> {
  readonly tokens: number[];
  readonly totalRows: number;
  readonly pieceRows = Number.POSITIVE_INFINITY;
  readonly sampling: Sampling;
  readonly read: readonly string[];
  readonly #settings: GenerationSettings;
  #adjusting = false;
  finishReason: "stop" | "length" = "length";

  constructor(prompt: readonly number[], settings: GenerationSettings) {
    super();
    this.tokens = [...prompt];
    // The last token generated is never fed.
    this.totalRows = prompt.length + settings.maxTokens - 1;
    this.sampling = settings.adjust ? GREEDY : settings.sampling;
    this.read = settings.adjust ? ["logits"] : [];
    this.#settings = settings;
  }

  get nextOutput(): number {
    return this.tokens.length - 1;
  }

  get demand(): number {
    if (this.#adjusting) return 0;
    const room = (this.#settings.adjust ? 1 : TOKENS_AHEAD) - this.unread;
    // A guess needs every token before it, so no step can run ahead.
    return this.#settings.speculate ? Math.min(room, 1) : room;
  }

  override get stalled(): boolean {
    return !this.#adjusting && super.stalled;
  }

  override guess(): number[] {
    return this.#settings.speculate ? lookUp(this.tokens).slice(0, this.totalRows - this.tokens.length) : [];
  }

  /** Unread tokens are left out: if the consumer breaks off, its next prompt will not have them. */
  get shareable(): number {
    if (!this.#settings.reusePrefix) return 0;
    return this.tokens.length - (this.ended ? 0 : this.unread);
  }

  accept({ values, position }: Evaluation, sampled: number): void {
    const { adjust } = this.#settings;
    const adjusted = adjust?.(values.logits, this.tokens);
    if (adjusted instanceof Promise) void this.#sampleAfter(adjusted, values.logits, position);
    else this.#append(adjust ? this.#sampleOnHost(values.logits, position) : sampled);
  }

  async #sampleAfter(adjusted: Promise<unknown>, logits: Float32Array, position: number): Promise<void> {
    this.#adjusting = true;
    try {
      await adjusted;
      if (!this.ended) this.#append(this.#sampleOnHost(logits, position));
    } catch (error) {
      if (!this.ended) this.fail(error);
    }
    this.#adjusting = false;
    this.onChange();
  }

  #append(token: number): void {
    const { stopTokens, onToken } = this.#settings;
    this.tokens.push(token);
    if (stopTokens.has(token)) {
      this.finishReason = "stop";
    } else {
      onToken?.(token);
      this.emit(token);
    }
    if (this.finishReason === "stop" || this.tokens.length > this.totalRows) this.end();
  }

  #sampleOnHost(logits: Float32Array, position: number): number {
    const token = chooseToken(logits, this.#settings.sampling, position);
    if (logits[token] > Number.NEGATIVE_INFINITY) return token;
    throw new ExecutorError(
      "invalid-input",
      `adjust left no token to choose after position ${position}.`,
      "leave at least one logit above -Infinity.",
    );
  }
}

export class EvaluationJob extends Job<Evaluation> {
  readonly totalRows: number;
  readonly sampling = GREEDY;
  readonly shareable = 0;
  nextOutput = 0;

  constructor(
    readonly tokens: readonly number[],
    readonly read: readonly string[],
    readonly pieceRows: number,
  ) {
    super();
    this.totalRows = tokens.length;
  }

  get demand(): number {
    return PIECES_AHEAD - this.unread;
  }

  accept(evaluation: Evaluation): void {
    this.nextOutput += evaluation.rows;
    this.emit(evaluation);
    if (this.nextOutput === this.totalRows) this.end();
  }
}
