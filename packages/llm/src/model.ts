import type { Engine, Executor } from "@plumbline/executor";
import type { Checkpoint } from "./checkpoint/checkpoint.js";
import type { EmbeddingConfig } from "./checkpoint/embedding.js";
import { Embedder, type EmbedOptions } from "./embedding/embedder.js";
import { LlmError } from "./errors.js";
import { checkOptions, checkTokens, integer, SIGNAL, type TokenIds } from "./generation/checks.js";
import {
  CHAT_RULES,
  type ChatOptions,
  GENERATE_RULES,
  type GenerateOptions,
  samplingOf,
} from "./generation/options.js";
import { penalizer } from "./generation/penalties.js";
import { type Generation, type Request, startGeneration } from "./generation/stream.js";
import { type ChatFormat, type ChatMessage, encodeChat } from "./text/chat.js";
import { Detokenizer, detokenize, type Position } from "./text/detokenizer.js";
import type { Tokenizer } from "./text/tokenizer.js";

export interface LogitsOptions {
  /** The most tokens in one step; 1 takes the decode kernels. */
  readonly chunk?: number;
  readonly signal?: AbortSignal;
}

interface Parts {
  readonly executor: Executor;
  readonly engine: Engine;
  readonly checkpoint: Checkpoint;
  readonly vocabularySize: number;
  readonly tokenizer: Tokenizer | undefined;
  readonly chatFormat: ChatFormat;
  readonly endTokens: readonly number[];
  readonly embedding: EmbeddingConfig | undefined;
}

/** A loaded model. Any number of requests may run at once. */
export class Model {
  readonly #parts: Parts;
  readonly #embedder: Embedder | undefined;

  constructor(parts: Parts) {
    const { engine, embedding, vocabularySize } = parts;
    this.#parts = parts;
    this.#embedder = embedding && new Embedder(engine, embedding, vocabularySize, () => this.#tokenizer());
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

  get vocabularySize(): number {
    return this.#parts.vocabularySize;
  }

  /** Whether it serves `embed`. If so, it does not serve `generate`, `chat` or `logits`. */
  get embeds(): boolean {
    return this.#embedder !== undefined;
  }

  get hasChatTemplate(): boolean {
    return this.#parts.chatFormat.chatTemplate !== undefined;
  }

  /** The ids that `generate` or `embed` reads for a text, or `chat` for messages: with BOS first, if the model wants it. */
  async tokenize(input: string | readonly ChatMessage[], options: ChatOptions = {}): Promise<number[]> {
    checkOptions(options, CHAT_RULES);
    if (typeof input === "string") return this.#embedder?.tokenize(input) ?? this.#tokenizer().encode(input);
    return encodeChat(this.#tokenizer(), this.#parts.chatFormat, input, options);
  }

  /** The inverse of `tokenize`: it drops a leading BOS, and spells out other control tokens. */
  async detokenize(tokens: TokenIds): Promise<string> {
    return detokenize(this.#tokenizer(), checkTokens(tokens, this.vocabularySize));
  }

  /** Continues a text or a list of token ids. Control tokens in the text are read as such. */
  generate(prompt: string | TokenIds, options: GenerateOptions = {}): Generation {
    return startGeneration(async () => {
      this.#expectHead();
      checkOptions(options, GENERATE_RULES);
      return this.#request(typeof prompt === "string" ? this.#tokenizer().encode(prompt) : prompt, options, "continue");
    });
  }

  /** Answers as the assistant, through the model's own chat template. */
  chat(messages: readonly ChatMessage[], options: ChatOptions = {}): Generation {
    return startGeneration(async () => {
      this.#expectHead();
      checkOptions(options, CHAT_RULES);
      const prompt = await encodeChat(this.#tokenizer(), this.#parts.chatFormat, messages, options);
      return this.#request(prompt, options, "start");
    });
  }

  /** Yields, for each token in turn, the logits of the one after it. */
  async *logits(tokens: TokenIds, options: LogitsOptions = {}): AsyncGenerator<Float32Array, void, undefined> {
    this.#expectHead();
    checkOptions(options, { chunk: integer(1), signal: SIGNAL });
    const width = this.vocabularySize;
    const steps = this.#parts.engine.evaluate(checkTokens(tokens, width), { ...options, read: ["logits"] });
    for await (const { rows, values } of steps) {
      for (let row = 0; row < rows; row++) yield values.logits.subarray(row * width, (row + 1) * width);
    }
  }

  /** One vector for each text or list of token ids, in order. Ids are read as they are, with no prompt. */
  async embed(inputs: readonly (string | TokenIds)[], options: EmbedOptions = {}): Promise<Float32Array[]> {
    if (this.#embedder) return this.#embedder.embed(inputs, options);
    const problem = "This language model was loaded to generate, so it cannot embed.";
    throw new LlmError("wrong-task", problem, "load it with `embedding: true`, or use a model made for embedding.");
  }

  /** Frees the weights, and fails the requests under way. A process can exit without it. */
  async dispose(): Promise<void> {
    const { executor, checkpoint } = this.#parts;
    await executor.dispose();
    await checkpoint.close();
  }

  #request(tokens: TokenIds, options: GenerateOptions, position: Position): Request {
    const { engine, tokenizer, endTokens } = this.#parts;
    const { maxTokens, reusePrefix, speculate, signal } = options;
    const prompt = checkTokens(tokens, this.vocabularySize);
    const stop = [options.stop ?? []].flat();
    return {
      promptTokens: prompt.length,
      detokenizer: tokenizer || stop.length > 0 ? new Detokenizer(this.#tokenizer(), position) : undefined,
      stop,
      signal,
      tokens: engine.generate(prompt, {
        sampling: samplingOf(options, this.vocabularySize),
        maxTokens,
        stopTokens: options.ignoreEos ? [] : endTokens,
        adjust: penalizer(options, prompt.length),
        reusePrefix,
        speculate,
        signal,
      }),
    };
  }

  #expectHead(): void {
    if (!this.#embedder) return;
    const problem = `This ${this.#parts.checkpoint.config.family} model embeds text, and has no head to predict tokens with.`;
    throw new LlmError("wrong-task", problem, "embed with it, or load a language model to generate.");
  }

  #tokenizer(): Tokenizer {
    if (this.#parts.tokenizer) return this.#parts.tokenizer;
    const problem = "This model was loaded with no tokenizer, so it cannot read or write text.";
    const fix = "use a copy that has one (tokenizer.json beside safetensors), or pass token ids.";
    throw new LlmError("no-tokenizer", problem, fix);
  }
}
