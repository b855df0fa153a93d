import type { Engine, Executor, Occupancy } from "@plumbline/executor";
import { rankingOf } from "@plumbline/executor/internal";
import { BOOLEAN, checkOptions, checkTokens, integer, SIGNAL, type TokenIds } from "../base/checks.js";
import { LlmError } from "../base/errors.js";
import { inSlices } from "../base/slices.js";
import type { ChatMessage } from "../chat/messages.js";
import { CHAT_RULES, type ChatOptions } from "../chat/options.js";
import { fitChat } from "../chat/overflow.js";
import { type ChatFormat, type ChatPrompt, encodeChat } from "../chat/prompt.js";
import { chatReply } from "../chat/reply.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import type { Embedder, EmbedOptions } from "../embedding/embedder.js";
import type * as Encoding from "../embedding/on-use.js";
import type { Reranker, RerankOptions } from "../embedding/reranker.js";
import type { DraftModel } from "../generation/draft-model.js";
import { logprobOf } from "../generation/logprobs.js";
import { GENERATE_RULES, type GenerateOptions } from "../generation/options.js";
import { createRequest, expectTokenizer } from "../generation/request.js";
import type { ChosenLogprob, Generation } from "../generation/result.js";
import { type Request, startGeneration } from "../generation/stream.js";
import type { Adapters } from "../lora/adapters.js";
import { LORA, type LoraOption } from "../lora/options.js";
import type { EmbeddingConfig, ScoringConfig } from "../models/parts/head.js";
import { decoding } from "../text/detokenizer.js";
import { countedUpTo, excessOf } from "../text/fit.js";
import type { RecommendedSampling } from "../text/sampling.js";
import type { Tokenizer } from "../text/tokenizer.js";
import type { Vision } from "../vision/vision.js";
import { type ImageOpener, tilesOf } from "./chat-images.js";

export interface LogitsOptions extends LoraOption {
  /** The most tokens in one step; 1 takes the decode kernels. */
  readonly chunk?: number;
  readonly signal?: AbortSignal;
}

export interface LogprobsOptions extends LoraOption {
  /** How many of the likeliest tokens to report at each place: 0, the default, to 20. */
  readonly top?: number;
  readonly signal?: AbortSignal;
}

export interface TokenizeOptions extends ChatOptions {
  /** `false` leaves out what the model wants around a plain text, such as BOS or `[CLS]`. */
  readonly addSpecialTokens?: boolean;
}

/** A prompt that has been tokenized, and fits the context. */
export interface PreparedPrompt<Output = unknown> {
  readonly tokens: readonly number[];
  /** An answer to it, under the options that it was prepared with and these changes to them, such as a `seed`. */
  start(changes?: GenerateOptions<Output>): Generation<Output>;
}

interface Requests {
  readonly tokens: readonly number[];
  create(options: GenerateOptions): Promise<Request>;
}

interface Parts {
  readonly executor: Executor;
  readonly engine: Engine;
  readonly adapters: Adapters;
  readonly vision: Vision;
  readonly checkpoint: Checkpoint;
  readonly openImages: ImageOpener;
  readonly draft: DraftModel | undefined;
  readonly draftCheckpoint: Checkpoint | undefined;
  readonly vocabularySize: number;
  readonly tokenizer: Tokenizer | undefined;
  readonly chatFormat: ChatFormat;
  readonly endTokens: readonly number[];
  readonly suppressed: readonly number[];
  readonly sampling: RecommendedSampling;
  readonly embedding: EmbeddingConfig | undefined;
  /** Loaded only for a model that embeds or scores. */
  readonly encoding?: typeof Encoding;
  readonly scoring: ScoringConfig | undefined;
  notify(message: string): void;
}

/** A loaded model. Any number of requests may run at once. */
export class Model {
  readonly #parts: Parts;
  readonly #embedder: Embedder | undefined;
  readonly #reranker: Reranker | undefined;

  /** @internal */
  constructor(parts: Parts) {
    const { engine, embedding, scoring, vocabularySize, checkpoint, chatFormat, notify } = parts;
    const tokenizer = (): Tokenizer => this.#tokenizer();
    this.#parts = parts;
    const { encoding } = parts;
    this.#embedder =
      embedding && encoding && new encoding.Embedder(engine, embedding, vocabularySize, tokenizer, notify);
    this.#reranker =
      scoring &&
      encoding &&
      new encoding.Reranker(engine, scoring, tokenizer, checkpoint.family.heads.generate && chatFormat);
  }

  /** As `listCachedModels` names it, such as `owner/repo:Q8_0`, or `owner/repo+q8_0` if it was quantized as it loaded. */
  get name(): string {
    const { name, quant } = this.#parts.checkpoint;
    return quant ? `${name}+${quant}` : name;
  }

  /** Where it runs now; a fallback changes it. */
  get backend(): "gpu" | "cpu" | "reference" {
    return this.#parts.engine.backend;
  }

  get executor(): Executor {
    return this.#parts.executor;
  }

  /** The most tokens that one request can read. */
  get contextLength(): number {
    return this.#parts.engine.contextLength;
  }

  /** How many requests run and wait, and how full the cache is. */
  get occupancy(): Occupancy {
    return this.#parts.engine.occupancy;
  }

  /** What its weights, activations and KV cache take, once that is full, with those of any draft model and vision tower. */
  get memoryBytes(): number {
    const { engine, draft, vision } = this.#parts;
    return engine.memoryBytes + (draft?.memoryBytes ?? 0) + vision.memoryBytes;
  }

  get vocabularySize(): number {
    return this.#parts.vocabularySize;
  }

  /** Whether it serves `embed`. If so, it does not serve `generate`, `chat` or `logits`. */
  get embeds(): boolean {
    return this.#embedder !== undefined;
  }

  /** Whether it serves `rerank`. If so, that is all that it does. */
  get reranks(): boolean {
    return this.#reranker !== undefined;
  }

  /**
   * The sampling settings that the model's files recommend, if any. A request is greedy unless it takes them:
   * `model.chat(messages, { ...model.recommendedSampling, maxTokens: 100 })`.
   */
  get recommendedSampling(): RecommendedSampling {
    return this.#parts.sampling;
  }

  get hasChatTemplate(): boolean {
    return this.#parts.chatFormat.chatTemplate !== undefined;
  }

  /** The ids that `generate` or `embed` reads for a text, or `chat` for messages: with BOS first, if the model wants it. */
  async tokenize(input: string | readonly ChatMessage[], options: TokenizeOptions = {}): Promise<number[]> {
    checkOptions(options, { ...CHAT_RULES, addSpecialTokens: BOOLEAN });
    if (typeof input === "string") {
      const bare = options.addSpecialTokens === false ? ({ frame: "none" } as const) : {};
      return inSlices((this.#embedder ?? this.#tokenizer()).encoding(input, bare), options.signal);
    }
    // A chat that is too long can still be counted.
    const context = options.overflow === "drop-oldest" ? this.contextLength : Number.POSITIVE_INFINITY;
    return (await this.#chatPrompt(input, options, context)).tokens;
  }

  /** The inverse of `tokenize`: it drops a leading BOS, and spells out other control tokens. */
  async detokenize(tokens: TokenIds): Promise<string> {
    return inSlices(decoding(this.#tokenizer(), checkTokens(tokens, this.vocabularySize)));
  }

  /** The bytes that each token stands for, which may be part of a character. */
  async tokenBytes(tokens: TokenIds): Promise<Uint8Array[]> {
    return checkTokens(tokens, this.vocabularySize).map((token) => this.#tokenizer().bytesOf(token));
  }

  /** Continues a text or a list of token ids. Control tokens in the text are read as such. */
  generate<Output = unknown>(prompt: string | TokenIds, options: GenerateOptions<Output> = {}): Generation<Output> {
    return startGeneration(async () => {
      this.#expectHead();
      checkOptions(options, GENERATE_RULES);
      return (await this.#plainRequests(prompt, options)).create(options);
    });
  }

  /** Answers as the assistant, through the model's own chat template. */
  chat<Output = unknown>(messages: readonly ChatMessage[], options: ChatOptions<Output> = {}): Generation<Output> {
    return startGeneration(async () => {
      this.#expectHead();
      checkOptions(options, CHAT_RULES);
      return (await this.#chatRequests(messages, options)).create(options);
    });
  }

  /** Renders and tokenizes what `chat` or `generate` would take, once for any number of answers, and checks that it fits. */
  async prepare<Output = unknown>(
    input: string | TokenIds | readonly ChatMessage[],
    options: ChatOptions<Output> = {},
  ): Promise<PreparedPrompt<Output>> {
    this.#expectHead();
    const isChat = Array.isArray(input) && typeof input[0] !== "number";
    checkOptions(options, isChat ? CHAT_RULES : GENERATE_RULES);
    const { tokens, create } = await (isChat
      ? this.#chatRequests(input, options)
      : this.#plainRequests(input as string | TokenIds, options));
    const start = (changes: GenerateOptions<Output> = {}): Generation<Output> =>
      startGeneration(async () => {
        checkOptions(changes, GENERATE_RULES);
        return create({ ...options, ...changes });
      });
    return { tokens, start };
  }

  /** Yields, for each token in turn, the logits of the one after it. */
  async *logits(tokens: TokenIds, options: LogitsOptions = {}): AsyncGenerator<Float32Array, void, undefined> {
    this.#expectHead();
    checkOptions(options, { chunk: integer(1), lora: LORA, signal: SIGNAL });
    const width = this.vocabularySize;
    const { engine, adapters } = this.#parts;
    const ids = checkTokens(tokens, width);
    const adapter = await adapters.slotOf(options, engine);
    const steps = engine.evaluate(ids, { ...options, adapter, read: ["logits"] });
    for await (const { rows, values } of steps) {
      for (let row = 0; row < rows; row++) yield values.logits.subarray(row * width, (row + 1) * width);
    }
  }

  /** Yields, for each token but the first, how likely the model finds it after those before it. */
  async *logprobs(tokens: TokenIds, options: LogprobsOptions = {}): AsyncGenerator<ChosenLogprob, void, undefined> {
    checkOptions(options, { top: GENERATE_RULES.logprobs, lora: LORA, signal: SIGNAL });
    const ids = checkTokens(tokens, this.vocabularySize);
    if (ids.length < 2) return;
    let next = 1;
    for await (const logits of this.logits(ids.slice(0, -1), { lora: options.lora, signal: options.signal })) {
      const [token, top] = [ids[next++], options.top ?? 0];
      yield logprobOf(token, rankingOf(logits, token, top), top, this.#parts.tokenizer);
    }
  }

  /** One vector for each text or list of token ids, in order. Ids are read as they are, with no prompt. */
  async embed(inputs: readonly (string | TokenIds)[], options: EmbedOptions = {}): Promise<Float32Array[]> {
    if (this.#embedder) return this.#embedder.embed(inputs, options);
    if (this.#reranker) throw this.#onlyReranks("embed");
    const problem = "This language model was loaded to generate, so it cannot embed.";
    throw new LlmError("wrong-task", problem, "load it with `embedding: true`, or use a model made for embedding.");
  }

  /**
   * How well each document answers the query, in order: higher is better. A score is the model's raw logit, so it may
   * be negative.
   */
  async rerank(query: string, documents: readonly string[], options: RerankOptions = {}): Promise<number[]> {
    if (this.#reranker) return this.#reranker.rerank(query, documents, options);
    const problem = `This ${this.#parts.checkpoint.config.architecture} model has no head to score documents with.`;
    throw new LlmError("wrong-task", problem, "use a reranker, such as cross-encoder/ms-marco-MiniLM-L6-v2.");
  }

  /** Frees the weights, and fails the requests under way. A process can exit without it. */
  async dispose(): Promise<void> {
    const { executor, checkpoint, draftCheckpoint, adapters } = this.#parts;
    adapters.close();
    await executor.dispose();
    await Promise.all([checkpoint.close(), draftCheckpoint?.close()]);
  }

  async #plainRequests(prompt: string | TokenIds, { signal }: GenerateOptions): Promise<Requests> {
    const context = this.contextLength;
    const tokens =
      typeof prompt === "string"
        ? await inSlices(this.#tokenizer().encoding(prompt, { most: countedUpTo(context) }), signal)
        : prompt;
    if (tokens?.length > context) {
      const fix = "shorten the prompt, or load the model with a longer `context`.";
      throw new LlmError("context-exceeded", `The prompt ${excessOf(tokens.length, context)}.`, fix);
    }
    const checked = checkTokens(tokens, this.vocabularySize);
    return {
      tokens: checked,
      create: (options) => createRequest(this.#parts, { tokens: checked }, options, "continue"),
    };
  }

  async #chatRequests(messages: readonly ChatMessage[], options: ChatOptions): Promise<Requests> {
    const prompt = await this.#chatPrompt(messages, options, this.contextLength);
    const { tokens } = prompt;
    const tiles = await tilesOf(prompt, options.signal);
    return {
      tokens,
      create: (each) =>
        createRequest(this.#parts, { tokens, tiles, reply: (answer) => chatReply(prompt, answer) }, each, "start"),
    };
  }

  async #chatPrompt(messages: readonly ChatMessage[], options: ChatOptions, context: number): Promise<ChatPrompt> {
    const { signal } = options;
    const extras = { most: countedUpTo(context), signal, images: await this.#parts.openImages(messages, signal) };
    const encode = (kept: readonly ChatMessage[]): Promise<ChatPrompt> =>
      encodeChat(this.#tokenizer(), this.#parts.chatFormat, kept, options, extras);
    return fitChat(messages, encode, { ...options, context });
  }

  #onlyReranks(task: string): LlmError {
    const problem = `This ${this.#parts.checkpoint.config.architecture} model is a reranker, so it cannot ${task}.`;
    return new LlmError("wrong-task", problem, `rerank with it, or load another model to ${task}.`);
  }

  #expectHead(): void {
    if (this.#reranker) throw this.#onlyReranks("generate");
    if (!this.#embedder) return;
    const problem = `This ${this.#parts.checkpoint.config.architecture} model embeds text, and has no head to predict tokens with.`;
    throw new LlmError("wrong-task", problem, "embed with it, or load a language model to generate.");
  }

  #tokenizer(): Tokenizer {
    return expectTokenizer(this.#parts.tokenizer);
  }
}
