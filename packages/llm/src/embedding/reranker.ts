import type { Engine } from "@plumbline/executor";
import { checkOptions, type Rule } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import { nextTask, SLICE_MS } from "../base/slices.js";
import type { ChatFormat } from "../chat/prompt.js";
import type { ScoringConfig } from "../models/parts/head.js";
import { countedUpTo, excessOf } from "../text/fit.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { INPUT_RULES, type InputOptions, limitOf } from "./embedder.js";
import { type Input, lastRows } from "./last-rows.js";
import { crossEncoderPairs, promptedPairs } from "./pairs.js";

export interface RerankOptions extends InputOptions {
  /**
   * The instruction for a reranker that takes one, such as Qwen3's, in place of its own. Any other reads it before the
   * query.
   */
  readonly prompt?: string;
}

const RULES: Record<keyof RerankOptions, Rule> = INPUT_RULES;

/** Scores documents for a query, on an engine whose graph has the output `score`. */
export class Reranker {
  /** A language model has a `format`, with which it is asked. A cross-encoder has none. */
  constructor(
    private readonly engine: Engine,
    private readonly config: ScoringConfig,
    private readonly tokenizer: () => Tokenizer,
    private readonly format: ChatFormat | undefined,
  ) {}

  /** Every document is checked before any is run. */
  async rerank(query: string, documents: readonly string[], options: RerankOptions): Promise<number[]> {
    checkOptions(options, RULES);
    if (
      typeof query !== "string" ||
      !Array.isArray(documents) ||
      [...documents].some((each) => typeof each !== "string")
    ) {
      const problem = `The query is ${quote(query)} and the documents are ${quote(documents)}; expected a text and a list of texts.`;
      throw new LlmError("bad-prompt", problem, "pass the query first, and put even one document in a list.");
    }
    options.signal?.throwIfAborted();
    const inputs = await this.#inputsOf(query, [...documents], options);
    options.onUsage?.({ promptTokens: inputs.reduce((sum, { tokens }) => sum + tokens.length, 0) });
    // A language model gives a logit for "yes", and one for "no".
    return (await lastRows(this.engine, inputs, "score", options.signal)).map(([yes, no = 0]) => yes - no);
  }

  async #inputsOf(query: string, documents: readonly string[], options: RerankOptions): Promise<Input[]> {
    const { config, format } = this;
    const { truncate, signal, prompt = config.defaultPrompt } = options;
    const tokenizer = this.tokenizer();
    const plain = (text: string): string => tokenizer.guard.hide(config.lowercase ? text.toLowerCase() : text);
    const limit = limitOf(this.engine, config, options);
    const request = {
      tokenizer,
      query: plain(query),
      prompt: prompt && plain(prompt),
      most: countedUpTo(limit),
      signal,
    };
    const pairWith = await (format ? promptedPairs(request, format, config) : crossEncoderPairs(request));

    const inputs: Input[] = [];
    let pauseAt = performance.now() + SLICE_MS;
    for (const [index, document] of documents.entries()) {
      // The tokenizer pauses only within a long text.
      if (performance.now() > pauseAt) {
        await nextTask();
        pauseAt = performance.now() + SLICE_MS;
      }
      const pair = await pairWith(plain(document));
      const input = pair.length <= limit || truncate ? pair.within(limit) : undefined;
      if (!input) {
        const fix = truncate
          ? "shorten the query, or allow more tokens."
          : "split it, or set `truncate` to drop its end.";
        throw new LlmError(
          "context-exceeded",
          `With the query, document ${index} ${excessOf(pair.length, limit)}.`,
          fix,
        );
      }
      inputs.push(input);
    }
    return inputs;
  }
}
