import { type ChatMessage, type ChatOptions, parseJson } from "@plumbline/llm";
import { z } from "zod";
import { ARGUMENTS, contentOf, joinRuns, OPENAI_PART, TEXT_PART, textOf } from "../../core/messages.js";
import { ANY_OBJECT, type AnswerRequest, effortOptions, FIELDS, overflowOf, toolOptions } from "../../core/request.js";
import { invalid, JSON_OBJECT, listOf, type Read, textOr, unsupported } from "../../http/parameters.js";
import type { Conversation, ResponseStore } from "./store.js";
import { choiceOf, flatName, type Offer, offersOf, TOOL, TOOL_CHOICE } from "./tools.js";

/** Of the items that one request refers to by id. */
const MAX_REFERRED_CHARACTERS = 2 ** 22;

/** The fields of every kind of item, of which each has a few. */
const ITEM = z.object({
  type: z.string().nullish(),
  id: z.string().nullish(),
  role: z.enum(["system", "developer", "user", "assistant"]).optional(),
  content: textOr(OPENAI_PART).nullish(),
  summary: listOf(TEXT_PART).nullish(),
  call_id: z.string().default(""),
  name: z.string().nullish(),
  namespace: z.string().nullish(),
  arguments: ARGUMENTS,
  input: z.string().default(""),
  output: textOr(OPENAI_PART).nullish(),
  tools: listOf(TOOL).default([]),
});

const FORMAT = z.discriminatedUnion("type", [
  z.object({ type: z.enum(["text", "json_object"]) }),
  z.object({
    type: z.literal("json_schema"),
    name: z.string().optional(),
    schema: JSON_OBJECT,
    strict: z.boolean().nullish(),
  }),
]);

export const RESPONSES = {
  schema: z.object({
    model: FIELDS.model,
    input: textOr(ITEM),
    instructions: z.string().optional(),
    previous_response_id: z.string().optional(),
    store: z.boolean().default(true),
    stream: z.boolean().default(false),
    max_output_tokens: z.int().min(1).optional(),
    temperature: FIELDS.temperature,
    top_p: FIELDS.top_p,
    tools: listOf(TOOL).default([]),
    tool_choice: TOOL_CHOICE.default("auto"),
    parallel_tool_calls: z.boolean().default(true),
    text: z.object({ format: FORMAT.nullish(), verbosity: FIELDS.verbosity.nullish() }).default({}),
    reasoning: z.object({ effort: FIELDS.effort.nullish(), summary: z.string().nullish() }).default({}),
    truncation: z.enum(["auto", "disabled"]).optional(),
    include: listOf(z.string()).default([]),
    metadata: JSON_OBJECT.default({}),
    // From vLLM and llama.cpp.
    top_k: FIELDS.top_k,
    min_p: FIELDS.min_p,
    seed: FIELDS.seed,
    presence_penalty: FIELDS.penalty,
    frequency_penalty: FIELDS.penalty,
    chat_template_kwargs: JSON_OBJECT.default({}),
  }),
  ignored: [
    "user",
    "service_tier",
    "safety_identifier",
    "client_metadata",
    "access_programs",
    "request_country",
    "stream_options",
    "max_tool_calls",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
  ],
  neutral: { background: false, top_logprobs: 0, context_management: [] },
};

export type Body = Read<typeof RESPONSES>;

type Item = z.output<typeof ITEM>;

function messageOf(item: Item, at: string): ChatMessage | [] {
  const { role, call_id: id, namespace } = item;
  const name = item.type === "tool_search_call" ? "tool_search" : item.name;
  const callOf = (text: string): ChatMessage => {
    if (!name) throw invalid(at, "it has no name");
    return {
      role: "assistant",
      content: "",
      toolCalls: [{ id, name: flatName({ name, namespace }), arguments: text }],
    };
  };
  switch (item.type ?? "message") {
    case "message":
      if (!role) throw invalid(at, "it has no role");
      return { role: role === "developer" ? "system" : role, content: contentOf(item.content, `${at}.content`) };
    case "reasoning": {
      const reasoning = textOf(item.content, `${at}.content`) || textOf(item.summary, `${at}.summary`);
      return { role: "assistant", content: "", reasoning };
    }
    case "function_call":
    case "tool_search_call":
      return callOf(item.arguments);
    case "custom_tool_call":
      return callOf(JSON.stringify({ input: item.input }));
    case "function_call_output":
    case "custom_tool_call_output":
      return { role: "tool", toolCallId: id, content: contentOf(item.output, `${at}.output`) };
    case "tool_search_output": {
      const names = offersOf([], item.tools).map(({ tool }) => tool.name);
      return { role: "tool", toolCallId: id, content: `Tools that can now be called: ${names.join(", ") || "none"}.` };
    }
    case "additional_tools":
      return [];
    default:
      throw unsupported(at, String(item.type));
  }
}

/** All that comes before the answer. */
export function conversationOf({ input, previous_response_id: previous }: Body, store: ResponseStore): Conversation {
  const earlier =
    previous === undefined ? { turns: [], tools: [] } : store.response(previous, "previous_response_id").conversation;
  if (typeof input === "string") return { ...earlier, turns: [...earlier.turns, { role: "user", content: input }] };
  let referred = 0;
  const items = input.map((item, index) => {
    const at = `input[${index}]`;
    const isReference = item.type === "item_reference" || !(item.type || item.role);
    if (!item.id || !isReference) return item;
    const json = store.item(item.id, at);
    referred += json.length;
    if (referred <= MAX_REFERRED_CHARACTERS) return ITEM.parse(parseJson(json));
    throw invalid(
      "input",
      `the items that it refers to have more than the limit of ${MAX_REFERRED_CHARACTERS} characters`,
    );
  });
  const messages = [...earlier.turns, ...items.flatMap((item, index) => messageOf(item, `input[${index}]`))];
  if (messages.length === 0) throw invalid("input", "it is empty");
  // The reasoning, text and calls of one answer are separate items. Codex sends a turn's context as a user's item too.
  const turns = joinRuns(messages, ["assistant", "user"], "\n\n");
  return { turns, tools: [...earlier.tools, ...items.flatMap(({ tools }) => tools)] };
}

function formatOptions({ format }: Body["text"]): ChatOptions {
  if (format?.type === "json_schema") return { schema: format.schema, strict: format.strict ?? undefined };
  return format?.type === "json_object" ? { schema: ANY_OBJECT } : {};
}

export function requestOf(body: Body, conversation: readonly ChatMessage[], offers: readonly Offer[]): AnswerRequest {
  const { instructions, text, chat_template_kwargs: variables } = body;
  // The rest of what can be included belongs to items that this server never makes, or that it sends in the clear.
  if (body.include.includes("message.output_text.logprobs"))
    throw unsupported("include", "message.output_text.logprobs");
  const { thinking, templateVariables } = effortOptions(body.reasoning.effort, text.verbosity);
  const tools = offers.map(({ tool }) => tool);
  return {
    model: body.model,
    prompts: [[...(instructions ? [{ role: "system", content: instructions }] : []), ...conversation]],
    seed: body.seed,
    options: {
      ...toolOptions(tools, choiceOf(body.tool_choice), body.parallel_tool_calls),
      ...formatOptions(text),
      thinking: typeof variables.enable_thinking === "boolean" ? variables.enable_thinking : thinking,
      templateVariables: { ...templateVariables, ...variables },
      overflow: overflowOf(body.truncation && body.truncation === "auto"),
      maxTokens: body.max_output_tokens,
      temperature: body.temperature,
      topP: body.top_p,
      topK: body.top_k,
      minP: body.min_p,
      presencePenalty: body.presence_penalty,
      frequencyPenalty: body.frequency_penalty,
    },
  };
}
