import type { ChatOptions } from "@plumbline/llm";
import { z } from "zod";
import { ANY_OBJECT, type AnswerRequest, FIELDS, UNSET } from "../../core/request.js";
import { isObject, JSON_OBJECT } from "../../http/parameters.js";

export const MAX_CHOICES = 128;

/** What OpenAI's older endpoints pass over, among their own parameters and those of llama.cpp and vLLM. */
export const PASSED_OVER = {
  ignored: [
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
    "prediction",
    "keep_alive",
    "id_slot",
    "priority",
    "request_id",
    "return_progress",
    "timings_per_token",
  ],
  neutral: {
    modalities: ["text"],
    suffix: "",
    best_of: 1,
    echo: false,
    typical_p: 1,
    tfs_z: 1,
    top_a: 0,
    mirostat: 0,
    dry_multiplier: 0,
    xtc_probability: 0,
    dynatemp_range: 0,
    grammar: "",
    min_tokens: 0,
    length_penalty: 1,
    use_beam_search: false,
    stop_token_ids: [],
    include_stop_str_in_output: false,
    add_generation_prompt: true,
    continue_final_message: false,
    verbosity: "medium",
    functions: [],
    function_call: "none",
  },
};

const RESPONSE_FORMAT = z.discriminatedUnion("type", [
  z.object({ type: z.literal("text") }),
  z.object({ type: z.literal("json_object"), schema: JSON_OBJECT.nullish() }),
  z.object({
    type: z.literal("json_schema"),
    json_schema: z.object({ schema: JSON_OBJECT.nullish(), strict: z.boolean().nullish() }),
  }),
]);

const LOGIT_BIAS = z.custom<Record<number, number>>(
  (biases) =>
    isObject(biases) &&
    Object.entries(biases).every(([id, bias]) => /^\d+$/.test(id) && typeof bias === "number" && Math.abs(bias) <= 100),
  "expected an object from token ids to numbers from -100 to 100",
);

const LENGTH = z.int().min(UNSET).optional();

/** What chat and plain completions share. */
export const SAMPLING = z.object({
  model: FIELDS.model,
  n: z.int().min(1).max(MAX_CHOICES).default(1),
  stream: z.boolean().default(false),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).optional(),
  max_tokens: LENGTH,
  temperature: FIELDS.temperature,
  top_p: FIELDS.top_p,
  seed: FIELDS.seed,
  stop: FIELDS.stop,
  presence_penalty: FIELDS.penalty,
  frequency_penalty: FIELDS.penalty,
  logit_bias: LOGIT_BIAS.optional(),
  response_format: RESPONSE_FORMAT.optional(),
  // From llama.cpp, vLLM and OpenRouter.
  n_predict: LENGTH,
  top_k: FIELDS.top_k,
  min_p: FIELDS.min_p,
  repetition_penalty: FIELDS.repeat_penalty,
  repeat_penalty: FIELDS.repeat_penalty,
  repeat_last_n: FIELDS.repeat_last_n,
  ignore_eos: z.boolean().optional(),
  cache_prompt: z.boolean().optional(),
  usage: z.object({ include: z.boolean().nullish() }).optional(),
});

export type Sampling = z.output<typeof SAMPLING>;

function formatOptions(format: Sampling["response_format"]): ChatOptions {
  if (!format || format.type === "text") return {};
  if (format.type === "json_object") return { schema: format.schema ?? ANY_OBJECT };
  return { schema: format.json_schema.schema ?? ANY_OBJECT, strict: format.json_schema.strict ?? undefined };
}

/** `options` are the endpoint's own, and `length` is its default for `max_tokens`. */
export function requestOf(
  body: Sampling,
  prompts: AnswerRequest["prompts"],
  options: ChatOptions,
  length: number = UNSET,
): AnswerRequest {
  const maxTokens = options.maxTokens ?? body.max_tokens ?? body.n_predict ?? length;
  return {
    model: body.model,
    prompts,
    n: body.n,
    seed: body.seed,
    options: {
      ...options,
      ...formatOptions(body.response_format),
      maxTokens: maxTokens === UNSET ? undefined : maxTokens,
      temperature: body.temperature,
      topP: body.top_p,
      topK: body.top_k,
      minP: body.min_p,
      stop: body.stop,
      presencePenalty: body.presence_penalty,
      frequencyPenalty: body.frequency_penalty,
      repetitionPenalty: body.repetition_penalty ?? body.repeat_penalty,
      penaltyWindow: body.repeat_last_n,
      logitBias: body.logit_bias,
      ignoreEos: body.ignore_eos,
      reusePrefix: body.cache_prompt,
    },
  };
}
