import type { GenerateOptions } from "@plumbline/llm";
import { z } from "zod";
import { invalid, JSON_OBJECT } from "./parameters.js";

export const MAX_CHOICES = 128;
export const MAX_TOP_LOGPROBS = 20;

/** For llama.cpp and vLLM, -1 is "no limit", or for a seed, "any". */
const UNSET = -1;
const SEED_BITS = 53;

const REPETITION_PENALTY = z.number().min(0.01).max(100).optional();
const PENALTY = z.number().min(-2).max(2).optional();
const STOP = z.string().max(1024);

const RESPONSE_FORMAT = z.discriminatedUnion("type", [
  z.object({ type: z.literal("text") }),
  z.object({ type: z.literal("json_object"), schema: JSON_OBJECT.nullish() }),
  z.object({ type: z.literal("json_schema"), json_schema: z.object({ schema: JSON_OBJECT.nullish() }) }),
]);

/** What chat and plain completions share, with OpenAI's ranges and defaults. */
export const SAMPLING = z.object({
  model: z.string().optional(),
  n: z.int().min(1).max(MAX_CHOICES).default(1),
  stream: z.boolean().default(false),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).optional(),
  max_tokens: z.int().min(UNSET).optional(),
  temperature: z.number().min(0).max(2).default(1),
  top_p: z.number().min(0).max(1).optional(),
  seed: z.number().refine(Number.isInteger, "expected an integer").default(UNSET),
  stop: z.union([STOP, z.array(STOP).max(64)], "expected a text or a list of texts").default([]),
  presence_penalty: PENALTY,
  frequency_penalty: PENALTY,
  logit_bias: z.record(z.string().regex(/^\d+$/), z.number().min(-100).max(100)).default({}),
  response_format: RESPONSE_FORMAT.optional(),
  // From llama.cpp and vLLM.
  top_k: z.int().min(UNSET).default(0),
  min_p: z.number().min(0).max(1).optional(),
  repetition_penalty: REPETITION_PENALTY,
  repeat_penalty: REPETITION_PENALTY,
  ignore_eos: z.boolean().optional(),
  cache_prompt: z.boolean().optional(),
});

export type Sampling = z.output<typeof SAMPLING>;

function schemaOf(format: Sampling["response_format"]): GenerateOptions["schema"] {
  if (!format || format.type === "text") return undefined;
  const { schema } = format.type === "json_schema" ? format.json_schema : format;
  return schema ?? { type: "object" };
}

/** The options for one of the `n` answers to a prompt. Each has a seed of its own, or all would be the same. */
export function optionsOf(body: Sampling, vocabularySize: number, choice: number): GenerateOptions {
  const biased = Object.keys(body.logit_bias);
  const unknown = biased.find((token) => Number(token) >= vocabularySize);
  if (unknown)
    throw invalid("logit_bias", `there is no token ${Number(unknown)}; expected ids below ${vocabularySize}`);
  return {
    maxTokens: body.max_tokens === UNSET ? undefined : body.max_tokens,
    temperature: body.temperature,
    topP: body.top_p,
    topK: Math.max(0, body.top_k),
    minP: body.min_p,
    seed: body.seed === UNSET ? undefined : Number(BigInt.asUintN(SEED_BITS, BigInt(body.seed) + BigInt(choice))),
    stop: [body.stop].flat().filter((stop) => stop !== ""),
    presencePenalty: body.presence_penalty,
    frequencyPenalty: body.frequency_penalty,
    repetitionPenalty: body.repetition_penalty ?? body.repeat_penalty,
    logitBias: biased.length > 0 ? body.logit_bias : undefined,
    schema: schemaOf(body.response_format),
    ignoreEos: body.ignore_eos,
    reusePrefix: body.cache_prompt,
  };
}
