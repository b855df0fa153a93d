import type { Engine } from "@plumbline/executor";
import {
  BOOLEAN,
  checkOptions,
  checkTokens,
  integer,
  ofType,
  type Rule,
  SIGNAL,
  type TokenIds,
} from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import { inSlices, type Work } from "../base/slices.js";
import type { EmbeddingConfig } from "../models/parts/head.js";
import { countedUpTo, excessOf } from "../text/fit.js";
import type { EncodeOptions, Tokenizer } from "../text/tokenizer.js";
import { Pool } from "./pooling.js";

export interface EmbedOptions {
  /** Which of the checkpoint's prompts goes before each text: `query`, `document`, or another that it names. */
  readonly as?: string;
  /** A prompt of your own, in place of `as`. */
  readonly prompt?: string;
  /** Whether each vector is scaled to length 1. By default it is, unless a sentence-transformers checkpoint omits that. */
  readonly normalize?: boolean;
  /**
   * `true` cuts an input as sentence-transformers does: at the checkpoint's `max_seq_length`, or else at the context.
   * A number cuts it at that many tokens. By default an input is embedded whole, and one past the context is an error.
   */
  readonly truncate?: boolean | number;
  /** Hears how many tokens the inputs have in all, once they are cut. */
  readonly onUsage?: (usage: { readonly promptTokens: number }) => void;
  readonly signal?: AbortSignal;
}

const RULES: Record<keyof EmbedOptions, Rule> = {
  as: ofType("string"),
  prompt: ofType("string"),
  normalize: BOOLEAN,
  truncate: {
    expected: "true, false, or a number of tokens from 2 up",
    accepts: (value) => BOOLEAN.accepts(value) || integer(2).accepts(value),
  },
  onUsage: ofType("function"),
  signal: SIGNAL,
};

/** Any model takes these two kinds of text. Its prompt for one, if it has any, goes by one of these names. */
const PROMPT_NAMES = new Map([
  ["query", ["query"]],
  ["document", ["document", "passage", "corpus"]],
]);

/** Enough inputs to fill the next step. */
const UNDER_WAY = 64;

interface Input {
  readonly tokens: readonly number[];
  /** How many leading rows are left out of the pooling. */
  readonly skipped: number;
}

/** A loop that throws ends it for every other loop that shares it. */
function* closable<T>(items: Iterable<T>): Generator<T> {
  yield* items;
}

/** Turns texts into vectors, on an engine whose graph has the output `hidden`. */
export class Embedder {
  constructor(
    private readonly engine: Engine,
    private readonly config: EmbeddingConfig,
    private readonly vocabularySize: number,
    private readonly tokenizer: () => Tokenizer,
  ) {}

  encoding(text: string, options?: EncodeOptions): Work<number[]> {
    return this.tokenizer().encoding(this.config.lowercase ? text.toLowerCase() : text, { frame: "whole", ...options });
  }

  /** Every input is checked before any is run. */
  async embed(given: readonly (string | TokenIds)[], options: EmbedOptions): Promise<Float32Array[]> {
    checkOptions(options, RULES);
    if (!Array.isArray(given)) {
      throw new LlmError(
        "bad-prompt",
        `The inputs are ${quote(given)}; expected a list.`,
        "put even one text in a list.",
      );
    }
    options.signal?.throwIfAborted();
    const inputs = await inSlices(this.#inputsOf([...given], this.#promptFor(options), options), options.signal);
    options.onUsage?.({ promptTokens: inputs.reduce((sum, { tokens }) => sum + tokens.length, 0) });

    const vectors = new Array<Float32Array>(inputs.length);
    const waiting = closable(inputs.entries());
    // The engine takes requests that share a signal for one caller's, so others get their turn beside a long list.
    const { signal = new AbortController().signal } = options;
    const work = async (): Promise<void> => {
      for (const [index, input] of waiting) vectors[index] = await this.#run(input, { ...options, signal });
    };
    await Promise.all(Array.from({ length: Math.min(UNDER_WAY, inputs.length) }, work));
    return vectors;
  }

  #promptFor({ as, prompt }: EmbedOptions): string {
    const { prompts, defaultPrompt = "" } = this.config;
    if (as === undefined) return prompt ?? defaultPrompt;
    if (prompt !== undefined) throw new LlmError("bad-option", "Both as and prompt are set.", "leave one of them out.");
    const name = (PROMPT_NAMES.get(as) ?? [as]).find((each) => Object.hasOwn(prompts, each));
    if (name !== undefined) return prompts[name];
    if (PROMPT_NAMES.has(as)) return defaultPrompt;
    const known = [...new Set([...PROMPT_NAMES.keys(), ...Object.keys(prompts)])].map(quote).join(", ");
    throw new LlmError("bad-option", `as is ${quote(as)}; expected one of ${known}.`, "name one, or give a prompt.");
  }

  *#inputsOf(given: readonly (string | TokenIds)[], prompt: string, { truncate }: EmbedOptions): Work<Input[]> {
    const { skipsPrompt, pooling, maxTokens = Infinity } = this.config;
    const context = this.engine.contextLength;
    const limit = Math.min(context, truncate === true ? maxTokens : truncate || Infinity);
    const inputs: Input[] = [];
    let promptTokens: number | undefined;
    for (const [index, each] of given.entries()) {
      const isText = typeof each === "string";
      const ids = isText ? yield* this.encoding(prompt + each, { most: truncate ? limit : countedUpTo(limit) }) : each;
      if (ids?.length > limit && !truncate) {
        const fix = "split it, or set `truncate` to drop its end.";
        throw new LlmError("context-exceeded", `Input ${index} ${excessOf(ids.length, limit)}.`, fix);
      }
      const tokens = checkTokens(ids, this.vocabularySize);
      if (tokens.length === 0) {
        throw new LlmError("bad-prompt", `Input ${index} has no tokens; expected at least 1.`, "leave it out.");
      }
      // A text that is cut keeps its closing token, which the model was trained to find there.
      const closing = isText && this.tokenizer().closing !== undefined ? 1 : 0;
      tokens.splice(limit - closing, Math.max(0, tokens.length - limit));
      const skips = isText && prompt !== "" && skipsPrompt && pooling !== "first";
      if (skips) promptTokens ??= (yield* this.encoding(prompt, { most: limit })).length - closing;
      inputs.push({ tokens, skipped: skips ? Math.min(promptTokens ?? 0, tokens.length - 1) : 0 });
      yield;
    }
    return inputs;
  }

  async #run({ tokens, skipped }: Input, { normalize, signal }: EmbedOptions): Promise<Float32Array> {
    const pool = new Pool(this.config.pooling);
    for await (const { position, rows, values } of this.engine.evaluate(tokens, { read: ["hidden"], signal })) {
      const width = values.hidden.length / rows;
      for (let row = Math.max(0, skipped - position); row < rows; row++) {
        pool.add(values.hidden.subarray(row * width, (row + 1) * width));
      }
    }
    return pool.result(normalize ?? this.config.normalize);
  }
}
