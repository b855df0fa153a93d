import type { Sampling } from "@plumbline/executor/backends";
import { BOOLEAN, between, integer, ofType, type Rule, SIGNAL } from "../base/checks.js";
import { SCHEMA, type Schema } from "../grammar/schema.js";
import { LORA, type LoraOption } from "../lora/options.js";
import type { Penalties } from "./penalties.js";

export interface GenerateOptions<Output = unknown> extends Penalties, LoraOption {
  /** By default, as many as the context has room for. */
  readonly maxTokens?: number;
  /** 0, the default, always takes the likeliest token. */
  readonly temperature?: number;
  /** Samples among this many of the likeliest tokens; 0, the default, keeps all. */
  readonly topK?: number;
  /** Samples among the likeliest tokens that together have this probability; by default 1. */
  readonly topP?: number;
  /** Drops tokens less likely than this share of the likeliest; by default 0. */
  readonly minP?: number;
  /** Makes sampling repeatable; by default it is random. */
  readonly seed?: number;
  /** Added to the logits of these token ids: from -100, which bans a token, to 100. */
  readonly logitBias?: Readonly<Record<number, number>>;
  /** Reports each token's log-probability, and those of this many of the likeliest at its place: 0 to 20. */
  readonly logprobs?: number;
  /** Makes the answer JSON that is valid under this schema; `{ type: "object" }` allows any object. */
  readonly schema?: Schema<Output>;
  /** `false` passes over the keywords of `schema` that cannot be enforced. By default they are refused. */
  readonly strict?: boolean;
  /** Text that ends the answer, and is left out of it. It never cuts the value that `schema` asks for. */
  readonly stop?: string | readonly string[];
  /** Goes on past the model's end tokens, unless there is a schema or a tool. */
  readonly ignoreEos?: boolean;
  /** `false` computes the whole prompt, even where an earlier request left its start in the cache. */
  readonly reusePrefix?: boolean;
  /**
   * Guesses tokens and checks several at once: the same answer, sooner where the guesses are good. They come from repeats
   * in the text so far, and from the load's `draft` or the model's MTP head. By default that is done only where it
   * proves quicker; `true` does it always, and `false` never.
   */
  readonly speculate?: boolean;
  /** Ends the stream, which then throws the signal's reason. */
  readonly signal?: AbortSignal;
}

const MAX_STOPS = 64;
const MAX_STOP_LENGTH = 1024;

const STOP: Rule = {
  expected: `up to ${MAX_STOPS} strings of 1 to ${MAX_STOP_LENGTH} characters`,
  accepts(value) {
    const stops = [value].flat();
    const fits = (stop: unknown): boolean => typeof stop === "string" && stop !== "" && stop.length <= MAX_STOP_LENGTH;
    return stops.length <= MAX_STOPS && stops.every(fits);
  },
};

export const GENERATE_RULES: Record<keyof GenerateOptions, Rule> = {
  maxTokens: integer(0),
  temperature: between(0, 100),
  topK: integer(0),
  topP: between(0, 1),
  minP: between(0, 1),
  seed: integer(0),
  repetitionPenalty: between(0.01, 100),
  presencePenalty: between(-2, 2),
  frequencyPenalty: between(-2, 2),
  penaltyWindow: integer(0),
  logitBias: ofType("object"),
  logprobs: integer(0, 20),
  schema: SCHEMA,
  strict: BOOLEAN,
  stop: STOP,
  ignoreEos: BOOLEAN,
  reusePrefix: BOOLEAN,
  speculate: BOOLEAN,
  lora: LORA,
  signal: SIGNAL,
};

/** Below this, logits divided by the temperature can overflow f32, and the choice is greedy in all but name. */
const MIN_TEMPERATURE = 1e-5;

export function samplingOf(options: GenerateOptions, vocabulary: number): Sampling {
  const { temperature = 0, topK = 0, topP = 1, minP = 0, seed = Math.floor(Math.random() * 2 ** 32) } = options;
  const greedy = temperature < MIN_TEMPERATURE || topP === 0;
  return {
    temperature: greedy ? 0 : temperature,
    topK: topK < vocabulary ? topK : 0,
    topP: greedy ? 1 : topP,
    minP,
    // The sampler takes 32 bits; the high ones of a longer seed count too.
    seed: (seed ^ (seed / 2 ** 32)) >>> 0,
  };
}
