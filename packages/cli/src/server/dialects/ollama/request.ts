import type { ChatMessage } from "@plumbline/llm";
import { z } from "zod";
import { ARGUMENTS, withCallIds, withImages } from "../../core/messages.js";
import {
  ANY_OBJECT,
  type AnswerRequest,
  effortOptions,
  FIELDS,
  overflowOf,
  toolOf,
  toolOptions,
} from "../../core/request.js";
import { invalid, JSON_OBJECT, listOf, type Read, readParameters, TOKENS } from "../../http/parameters.js";
import { SENT_IMAGE } from "../../http/sent-image.js";
import { turnsIn } from "./context.js";

const UNIT_MS: Readonly<Record<string, number>> = { ns: 1e-6, us: 1e-3, µs: 1e-3, ms: 1, s: 1e3, m: 6e4, h: 3.6e6 };
const SPAN = /(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h)/g;
const DURATION = new RegExp(`^-?(?:\\d+|(?:${SPAN.source}){1,6})$`);

function millisecondsOf(given: number | string): number {
  if (typeof given === "number" || /\d$/.test(given)) return Number(given) * 1000;
  const spans = Array.from(given.matchAll(SPAN), ([, count, unit]) => Number(count) * UNIT_MS[unit]);
  return spans.reduce((a, b) => a + b) * (given.startsWith("-") ? -1 : 1);
}

/** Seconds, or a duration as Go writes one, such as `1h30m`, in milliseconds. A negative one is for ever. */
export const KEEP_ALIVE = z
  .union(
    [z.number(), z.string().max(64).regex(DURATION, "expected a duration like 5m")],
    "expected seconds or a duration",
  )
  .transform((given) => (millisecondsOf(given) < 0 ? Infinity : millisecondsOf(given)))
  .optional();

const OPTIONS = {
  schema: z.object({
    num_predict: z.int().optional(),
    temperature: z.number().min(0).max(100).optional(),
    top_k: FIELDS.top_k,
    top_p: FIELDS.top_p,
    min_p: FIELDS.min_p,
    seed: FIELDS.seed,
    stop: FIELDS.stop,
    repeat_penalty: FIELDS.repeat_penalty,
    repeat_last_n: FIELDS.repeat_last_n,
    presence_penalty: FIELDS.penalty,
    frequency_penalty: FIELDS.penalty,
  }),
  // These say how Ollama loads a model, which here the server's flags do; or they tune what is off.
  ignored: [
    "num_ctx",
    "num_keep",
    "num_batch",
    "num_gpu",
    "main_gpu",
    "num_thread",
    "numa",
    "low_vram",
    "f16_kv",
    "use_mmap",
    "use_mlock",
    "mirostat_tau",
    "mirostat_eta",
  ],
  neutral: {
    mirostat: 0,
    tfs_z: 1,
    typical_p: 1,
    penalize_newline: true,
    logits_all: false,
    vocab_only: false,
    embedding_only: false,
  },
};

/** Ollama's own, for a model whose files say nothing. */
const DEFAULTS = { temperature: 0.8, topK: 40, topP: 0.9, penaltyWindow: 64 };

const SHARED = z.object({
  model: FIELDS.model,
  stream: z.boolean().default(true),
  format: z.union([z.enum(["", "json"]), JSON_OBJECT], 'expected "json" or a JSON Schema').default(""),
  think: z.union([z.boolean(), FIELDS.effort], "expected true, false or an effort").optional(),
  keep_alive: KEEP_ALIVE,
  logprobs: z.boolean().default(false),
  top_logprobs: FIELDS.top_logprobs.default(0),
  truncate: z.boolean().optional(),
  options: JSON_OBJECT.default({}),
});

const CALL = z.object({ id: z.string().nullish(), function: z.object({ name: z.string(), arguments: ARGUMENTS }) });

const MESSAGE = z.object({
  role: z
    .string()
    .toLowerCase()
    .pipe(z.enum(["system", "developer", "user", "assistant", "tool"])),
  content: z.string().nullish(),
  thinking: z.string().nullish(),
  images: listOf(SENT_IMAGE).nullish(),
  tool_calls: listOf(CALL).nullish(),
  tool_name: z.string().nullish(),
  tool_call_id: z.string().nullish(),
});

const FUNCTION = z.object({ name: z.string(), description: z.string().nullish(), parameters: JSON_OBJECT.nullish() });

export const CHAT = {
  schema: SHARED.extend({
    messages: listOf(MESSAGE).default([]),
    tools: listOf(z.object({ function: FUNCTION })).default([]),
  }),
  neutral: { shift: false },
};

export const GENERATE = {
  schema: SHARED.extend({
    prompt: z.string().default(""),
    system: z.string().default(""),
    images: listOf(SENT_IMAGE).default([]),
    raw: z.boolean().default(false),
    context: TOKENS.default([]),
  }),
  neutral: { suffix: "", template: "", shift: false },
};

function requestOf(body: z.output<typeof SHARED>, prompt: string | readonly ChatMessage[]): AnswerRequest {
  const { format, think } = body;
  const given = readParameters(body.options, OPTIONS, "options");
  const forChat = typeof prompt !== "string" && {
    ...(typeof think === "string" ? effortOptions(think) : { thinking: think }),
    overflow: overflowOf(body.truncate),
  };
  return {
    model: body.model,
    prompts: [prompt],
    seed: given.seed,
    keepAlive: body.keep_alive,
    defaults: DEFAULTS,
    options: {
      ...forChat,
      ...(format !== "" && { schema: format === "json" ? ANY_OBJECT : format }),
      maxTokens: given.num_predict !== undefined && given.num_predict > 0 ? given.num_predict : undefined,
      temperature: given.temperature,
      topK: given.top_k,
      topP: given.top_p,
      minP: given.min_p,
      stop: given.stop,
      repetitionPenalty: given.repeat_penalty,
      penaltyWindow: given.repeat_last_n,
      presencePenalty: given.presence_penalty,
      frequencyPenalty: given.frequency_penalty,
      logprobs: body.logprobs ? body.top_logprobs : undefined,
    },
  };
}

function messageOf(message: z.output<typeof MESSAGE>, index: number): ChatMessage {
  const { role, content, thinking, images, tool_calls, tool_name: name, tool_call_id } = message;
  return {
    role: role === "developer" ? "system" : role,
    content: withImages(content ?? "", images, `messages[${index}].images`),
    reasoning: thinking ?? undefined,
    toolCalls: tool_calls?.map(({ id, function: call }) => ({ id: id ?? "", ...call })),
    toolCallId: tool_call_id ?? undefined,
    ...(name && { name }),
  };
}

export function chatRequestOf(body: Read<typeof CHAT>): AnswerRequest {
  const request = requestOf(body, withCallIds(body.messages.map(messageOf)));
  const tools = toolOptions(body.tools.map((tool) => toolOf(tool.function)));
  return { ...request, options: { ...request.options, ...tools } };
}

export function generateRequestOf(body: Read<typeof GENERATE>): AnswerRequest {
  const { prompt, system, raw, context, images } = body;
  if (raw && (system !== "" || context.length + images.length > 0))
    throw invalid("raw", "a raw prompt takes no system or context, and no images");
  if (raw) return requestOf(body, prompt);
  const earlier = turnsIn(context).filter(({ role }) => system === "" || role !== "system");
  const instructions = system === "" ? [] : [{ role: "system", content: system }];
  return requestOf(body, [
    ...instructions,
    ...earlier,
    { role: "user", content: withImages(prompt, images, "images") },
  ]);
}
