import type { ChatMessage, ChatOptions } from "@plumbline/llm";
import { z } from "zod";
import type { ServedModel } from "./models.js";
import { invalid, JSON_OBJECT, unsupported } from "./parameters.js";
import { MAX_TOP_LOGPROBS, SAMPLING } from "./sampling.js";

const PART = z.object({ type: z.string(), text: z.string().optional(), refusal: z.string().optional() });

const TOOL_CALL = z.object({
  id: z.string().default(""),
  function: z.object({ name: z.string(), arguments: z.union([z.string(), JSON_OBJECT]).default("") }),
});

/** Clients send an answer back as they got it, so other fields are passed over. */
const MESSAGE = z.object({
  role: z.enum(["system", "developer", "user", "assistant", "tool"]),
  content: z.union([z.string(), z.array(PART)], "expected a text or a list of parts").nullish(),
  name: z.string().nullish(),
  tool_calls: z.array(TOOL_CALL).nullish(),
  tool_call_id: z.string().nullish(),
  reasoning_content: z.string().nullish(),
  reasoning: z.string().nullish(),
  function_call: z.unknown().optional(),
  audio: z.unknown().optional(),
  images: z.array(z.unknown()).nullish(),
});

const NAMED_TOOL = z.object({ type: z.literal("function"), function: z.object({ name: z.string() }) });

const TOOL = NAMED_TOOL.extend({
  function: z.object({
    name: z.string(),
    description: z.string().nullish(),
    parameters: JSON_OBJECT.nullish(),
    strict: z.boolean().nullish(),
  }),
});

const ALLOWED_TOOLS = z.object({
  type: z.literal("allowed_tools"),
  allowed_tools: z.object({ mode: z.enum(["auto", "required"]), tools: z.array(NAMED_TOOL) }),
});

const EFFORT = z.enum(["none", "minimal", "low", "medium", "high", "xhigh", "max"]);

export const CHAT = SAMPLING.extend({
  messages: z.array(MESSAGE).min(1),
  max_completion_tokens: z.int().min(1).optional(),
  logprobs: z.boolean().default(false),
  top_logprobs: z.int().min(0).max(MAX_TOP_LOGPROBS).default(0),
  tools: z.array(TOOL).default([]),
  tool_choice: z
    .union([z.enum(["auto", "none", "required"]), z.discriminatedUnion("type", [NAMED_TOOL, ALLOWED_TOOLS])])
    .default("auto"),
  parallel_tool_calls: z.boolean().optional(),
  reasoning_effort: EFFORT.optional(),
  // From Ollama, llama.cpp and vLLM.
  reasoning: z.object({ effort: EFFORT.optional() }).optional(),
  think: z.boolean().optional(),
  chat_template: z.string().optional(),
  chat_template_kwargs: JSON_OBJECT.default({}),
});

type ChatRequest = z.output<typeof CHAT>;
type Message = z.output<typeof MESSAGE>;

/** Parts are joined with nothing between them, as the templates that take parts do. */
function contentOf({ role, content }: Message, at: string): string {
  if (typeof content === "string") return content;
  if (!content && role !== "assistant") throw invalid(`${at}.content`, `a ${role} message needs one`);
  const texts = (content ?? []).map((part, index) => {
    const param = `${at}.content[${index}]`;
    if (part.type !== "text" && part.type !== "refusal") throw unsupported(param, part.type);
    const text = part[part.type];
    if (text === undefined) throw invalid(param, `it has no ${part.type}`);
    return text;
  });
  return texts.join("");
}

function messageOf(message: Message, index: number): ChatMessage {
  const at = `messages[${index}]`;
  const { role, name, function_call, audio, images } = message;
  for (const [field, value] of Object.entries({ function_call, audio, images: images?.[0] })) {
    if (value) throw unsupported(`${at}.${field}`);
  }
  return {
    role: role === "developer" ? "system" : role,
    content: contentOf(message, at),
    reasoning: message.reasoning_content ?? message.reasoning ?? undefined,
    toolCalls: message.tool_calls?.map(({ id, function: call }) => ({ id, ...call })),
    toolCallId: message.tool_call_id ?? undefined,
    ...(name && { name }),
  };
}

export function messagesOf({ messages }: ChatRequest): ChatMessage[] {
  return messages.map(messageOf);
}

export function toolOptionsOf({ tools, tool_choice: choice, parallel_tool_calls }: ChatRequest): ChatOptions {
  const all = tools.map(({ function: { name, description, parameters, strict } }) => ({
    name,
    description: description ?? undefined,
    parameters: parameters ?? undefined,
    strict: strict ?? false,
  }));
  const options = { tools: all, parallelToolCalls: parallel_tool_calls };
  if (typeof choice === "string") {
    if (all.length > 0) return { ...options, toolChoice: choice };
    if (choice === "required") throw invalid("tool_choice", "it requires a call, and there are no tools");
    return {};
  }

  const named = choice.type === "function" ? [choice] : choice.allowed_tools.tools;
  const names = named.map((tool) => tool.function.name);
  if (!names.every((name) => all.some((tool) => tool.name === name))) {
    throw invalid("tool_choice", "it names a function that is not in tools");
  }
  if (choice.type === "function") return { ...options, toolChoice: { name: names[0] } };
  return { ...options, tools: all.filter((tool) => names.includes(tool.name)), toolChoice: choice.allowed_tools.mode };
}

/** Whatever way a request has of asking for thinking, or for none, it wins over the server's flags. */
export function templateOptionsOf(body: ChatRequest, defaults: ServedModel["chatDefaults"]): ChatOptions {
  const { enable_thinking } = body.chat_template_kwargs;
  const effort = body.reasoning_effort ?? body.reasoning?.effort;
  const wishes = [enable_thinking, body.think, effort && effort !== "none", defaults.thinking];
  return {
    overflow: defaults.overflow,
    chatTemplate: body.chat_template ?? defaults.chatTemplate,
    thinking: wishes.find((wish) => typeof wish === "boolean"),
    templateVariables: {
      ...defaults.templateVariables,
      ...(effort && effort !== "none" && { reasoning_effort: effort }),
      ...body.chat_template_kwargs,
    },
  };
}
