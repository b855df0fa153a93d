import type { Engine } from "@plumbline/executor";
import type { Sampling } from "@plumbline/executor/backends";
import { checkTokens, type TokenIds } from "../base/checks.js";
import { LlmError } from "../base/errors.js";
import { jsonSchemaOf, parseOutput } from "../grammar/schema.js";
import { type Value, value } from "../grammar/terms.js";
import type { ValueReader } from "../grammar/value-reader.js";
import type { Adapters } from "../lora/adapters.js";
import type { PlacedTile } from "../models/parts/vision.js";
import { Detokenizer, type Position } from "../text/detokenizer.js";
import type { Tokenizer } from "../text/tokenizer.js";
import type { Vision } from "../vision/vision.js";
import type { Constraint } from "./constraint.js";
import type { DraftModel } from "./draft-model.js";
import { Logprobs } from "./logprobs.js";
import { type GenerateOptions, samplingOf } from "./options.js";
import { plainReply, type Reply } from "./reply.js";
import { steer } from "./steering.js";
import type { Request } from "./stream.js";

/** What a request needs of its model. */
export interface ModelParts {
  readonly engine: Engine;
  readonly adapters: Adapters;
  readonly vision: Vision;
  readonly draft: DraftModel | undefined;
  readonly vocabularySize: number;
  readonly endTokens: readonly number[];
  /** Tokens that the checkpoint bans, unless a request gives them a bias of its own. */
  readonly suppressed: readonly number[];
  readonly tokenizer: Tokenizer | undefined;
}

export interface Prompt {
  readonly tokens: TokenIds;
  /** In the order of their positions. */
  readonly tiles?: readonly PlacedTile[];
  /** The answer's form, given the value that the request's schema asks for. By default it is all text. */
  readonly reply?: (answer: Value | undefined) => Reply | Promise<Reply>;
}

export function expectTokenizer(tokenizer: Tokenizer | undefined): Tokenizer {
  if (tokenizer) return tokenizer;
  const problem = "This model was loaded with no tokenizer, so it cannot read or write text.";
  const fix = "use a copy that has one (tokenizer.json beside safetensors), or pass token ids.";
  throw new LlmError("no-tokenizer", problem, fix);
}

/** The validator is loaded on use. */
async function constraintOf(
  { grammar }: Reply,
  model: ModelParts,
  sampling: Sampling,
): Promise<Constraint | undefined> {
  if (!grammar) return undefined;
  const { Constraint } = await import("./constraint.js");
  return new Constraint(grammar, { tokenizer: expectTokenizer(model.tokenizer), endTokens: model.endTokens }, sampling);
}

async function valueReader(): Promise<ValueReader> {
  const { ValueReader } = await import("../grammar/value-reader.js");
  return new ValueReader(value(true));
}

export async function createRequest(
  model: ModelParts,
  prompt: Prompt,
  options: GenerateOptions,
  position: Position,
): Promise<Request> {
  const { engine, tokenizer, endTokens, vocabularySize } = model;
  const { maxTokens, reusePrefix, speculate, signal, schema } = options;
  const images = prompt.tiles?.length
    ? await model.vision.promptOf([...prompt.tokens], prompt.tiles, signal)
    : undefined;
  const tokens = checkTokens(images?.tokens ?? prompt.tokens, vocabularySize);
  const stop = [options.stop ?? []].flat();
  const reply = await (prompt.reply ?? plainReply)(schema && value(jsonSchemaOf(schema), { strict: options.strict }));
  const sampling = samplingOf(options, vocabularySize);
  const constraint = await constraintOf(reply, model, sampling);
  const logprobs = options.logprobs === undefined ? undefined : new Logprobs(options.logprobs, tokenizer);
  const logitBias = { ...Object.fromEntries(model.suppressed.map((token) => [token, -100])), ...options.logitBias };
  const settings = {
    ...steer(
      { ...options, logitBias },
      { promptLength: tokens.length, vocabularySize, sampling, logprobs, constraint },
    ),
    sampling,
    reusePrefix,
    speculate: speculate ?? ("auto" as const),
    drafter: model.draft?.drafter(sampling, signal),
    signal,
    adapter: await model.adapters.slotOf(options, engine),
    // Nothing can follow the end of a grammar.
    stopTokens: options.ignoreEos && !constraint ? [] : endTokens,
  };
  return {
    promptTokens: tokens.length,
    detokenizer: tokenizer || stop.length > 0 ? new Detokenizer(expectTokenizer(tokenizer), position) : undefined,
    reader: reply.reader,
    stop,
    opening: schema && stop.length > 0 ? await valueReader() : undefined,
    logprobs: logprobs?.chosen,
    signal,
    parse: schema && ((text) => parseOutput(schema, text)),
    async *start(onEnd) {
      const imageInputs = await images?.encode(signal);
      if (!constraint) return yield* engine.generate(tokens, { ...settings, ...imageInputs?.(0), maxTokens, onEnd });
      // A later run finds the first one's tokens in the cache, which says nothing about the prompt.
      let cached: number | undefined;
      function run(written: readonly number[]) {
        logprobs?.chosen.splice(written.length);
        return engine.generate([...tokens, ...written], {
          ...settings,
          ...imageInputs?.(written.length),
          maxTokens: maxTokens && maxTokens - written.length,
          onEnd(count) {
            cached ??= count;
            onEnd(cached);
          },
        });
      }
      try {
        await constraint.prepare(signal);
        return yield* constraint.tokens(run);
      } finally {
        constraint.close();
      }
    },
  };
}
