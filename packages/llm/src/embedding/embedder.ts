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
import type { EmbeddingConfig, InputConfig } from "../models/parts/head.js";
import { countedUpTo, excessOf } from "../text/fit.js";
import type { EncodeOptions, Tokenizer } from "../text/tokenizer.js";
import { type Input, lastRows } from "./last-rows.js";

/** What embedding and reranking both take. */
export interface InputOptions {
  /**
   * `true` cuts an input as sentence-transformers does: at the checkpoint's `max_seq_length`, or else at the context.
   * A number cuts it at that many tokens. By default an input is read whole, and one past the context is an error.
   */
  readonly truncate?: boolean | number;
  /** Hears how many tokens the inputs have in all, once they are cut. */
  readonly onUsage?: (usage: { readonly promptTokens: number }) => void;
  readonly signal?: AbortSignal;
}

export interface EmbedOptions extends InputOptions {
  /**
   * Which of the checkpoint's prompts goes before each text: `query`, `document`, or another that it names. If it has
   * none for a query or a document, `onNotice` hears so, once.
   */
  readonly as?: string;
  /** A prompt of your own, in place of `as`. */
  readonly prompt?: string;
  /** Whether each vector is scaled to length 1. By default it is, unless a sentence-transformers checkpoint omits that. */
  readonly normalize?: boolean;
}

export const INPUT_RULES = {
  prompt: ofType("string"),
  truncate: {
    expected: "true, false, or a number of tokens from 2 up",
    accepts: (value: unknown) => BOOLEAN.accepts(value) || integer(2).accepts(value),
  },
  onUsage: ofType("function"),
  signal: SIGNAL,
};

const RULES: Record<keyof EmbedOptions, Rule> = { ...INPUT_RULES, as: ofType("string"), normalize: BOOLEAN };

/** Any model takes these two kinds of text. Its prompt for one, if it has any, goes by one of these names. */
const PROMPT_NAMES = new Map([
  ["query", ["query"]],
  ["document", ["document", "passage", "corpus"]],
]);

/** The most tokens that an input may have. */
export function limitOf(engine: Engine, { maxTokens = Infinity }: InputConfig, { truncate }: InputOptions): number {
  return Math.min(engine.contextLength, truncate === true ? maxTokens : truncate || Infinity);
}

/** A vector of zeros has no direction, and stays as it is. */
function normalized(vector: Float32Array): Float32Array {
  const length = Math.hypot(...vector) || 1;
  return vector.map((value) => value / length);
}

/** Turns texts into vectors, on an engine whose graph has the output `embedding`. */
export class Embedder {
  /** The kinds of text that it has said it has no prompt for. */
  readonly #unprompted = new Set<string>();

  constructor(
    private readonly engine: Engine,
    private readonly config: EmbeddingConfig,
    private readonly vocabularySize: number,
    private readonly tokenizer: () => Tokenizer,
    private readonly notify: (message: string) => void,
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
    const vectors = await lastRows(this.engine, inputs, "embedding", options.signal);
    return (options.normalize ?? this.config.normalize) ? vectors.map(normalized) : vectors;
  }

  #promptFor({ as, prompt }: EmbedOptions): string {
    const { prompts, defaultPrompt = "" } = this.config;
    if (as === undefined) return prompt ?? defaultPrompt;
    if (prompt !== undefined) throw new LlmError("bad-option", "Both as and prompt are set.", "leave one of them out.");
    const name = (PROMPT_NAMES.get(as) ?? [as]).find((each) => Object.hasOwn(prompts, each));
    // sentence-transformers saves an empty prompt of each kind for a model that has none.
    const isMissing = name === undefined || !Object.values(prompts).some(Boolean);
    if (isMissing && PROMPT_NAMES.has(as) && !this.#unprompted.has(as)) {
      this.#unprompted.add(as);
      this.notify(
        `This checkpoint has no prompt for a ${as}, so asking for one changes nothing. ` +
          "If the model needs one, as its model card will say, give it with `prompt`.",
      );
    }
    if (name !== undefined) return prompts[name];
    if (PROMPT_NAMES.has(as)) return defaultPrompt;
    const known = [...new Set([...PROMPT_NAMES.keys(), ...Object.keys(prompts)])].map(quote).join(", ");
    throw new LlmError("bad-option", `as is ${quote(as)}; expected one of ${known}.`, "name one, or give a prompt.");
  }

  *#inputsOf(given: readonly (string | TokenIds)[], prompt: string, options: EmbedOptions): Work<Input[]> {
    const { truncate } = options;
    const limit = limitOf(this.engine, this.config, options);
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
      const skips = isText && prompt !== "" && this.config.skipsPrompt;
      if (skips) promptTokens ??= (yield* this.encoding(prompt, { most: limit })).length - closing;
      inputs.push({ tokens, secondPart: skips ? Math.min(promptTokens ?? 0, tokens.length - 1) : 0 });
      yield;
    }
    return inputs;
  }
}
