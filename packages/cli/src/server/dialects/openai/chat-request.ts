import type { ChatMessage, ChatOptions } from "@plumbline/llm";
import { z } from "zod";
import { ARGUMENTS, contentOfPart, joinContents, OPENAI_PART, withCallIds } from "../../core/messages.js";
import { type AnswerRequest, type Choice, effortOptions, FIELDS, toolOf, toolOptions } from "../../core/request.js";
import { invalid, JSON_OBJECT, listOf, type Read, textOr, unsupported } from "../../http/parameters.js";
import { PASSED_OVER, requestOf, SAMPLING } from "./sampling.js";

const CALL = z.object({ name: z.string(), arguments: ARGUMENTS });

/** Some clients send reasoning back as a part. */
const PART = OPENAI_PART.extend({ thinking: z.string().nullish(), reasoning: z.string().nullish() });

/** Clients send an answer back as they got it, so other fields are passed over. */
const MESSAGE = z.object({
  role: z.enum(["system", "developer", "user", "assistant", "tool", "function"]),
  content: textOr(PART).nullish(),
  name: z.string().nullish(),
  tool_calls: listOf(z.object({ id: z.string().nullish(), function: CALL })).nullish(),
  tool_call_id: z.string().nullish(),
  function_call: CALL.nullish(),
  reasoning_content: z.string().nullish(),
  reasoning: z.string().nullish(),
  thinking: z.string().nullish().catch(null),
  audio: z.unknown().optional(),
  images: listOf(z.unknown()).nullish(),
});

const NAMED = z.object({ name: z.string() });
const NAMED_TOOL = z.object({ type: z.literal("function"), function: NAMED });

const FUNCTION = NAMED.extend({
  description: z.string().nullish(),
  parameters: JSON_OBJECT.nullish(),
  strict: z.boolean().nullish(),
});

const ALLOWED_TOOLS = z.object({
  type: z.literal("allowed_tools"),
  allowed_tools: z.object({ mode: z.enum(["auto", "required"]), tools: listOf(NAMED_TOOL) }),
});

export const CHAT = {
  ...PASSED_OVER,
  schema: SAMPLING.extend({
    messages: listOf(MESSAGE, { min: 1 }),
    max_completion_tokens: z.int().min(1).optional(),
    logprobs: z.boolean().default(false),
    top_logprobs: FIELDS.top_logprobs.default(0),
    tools: listOf(NAMED_TOOL.extend({ function: FUNCTION })).default([]),
    tool_choice: z
      .union([z.enum(["auto", "none", "required"]), z.discriminatedUnion("type", [NAMED_TOOL, ALLOWED_TOOLS])])
      .default("auto"),
    parallel_tool_calls: z.boolean().optional(),
    functions: listOf(FUNCTION).default([]),
    function_call: z.union([z.enum(["auto", "none"]), NAMED]).optional(),
    reasoning_effort: FIELDS.effort.optional(),
    verbosity: FIELDS.verbosity.optional(),
    // From Ollama, llama.cpp, vLLM, OpenRouter, and the APIs of Qwen and DeepSeek.
    reasoning: z.object({ effort: FIELDS.effort.nullish(), enabled: z.boolean().nullish() }).optional(),
    think: z.boolean().optional(),
    enable_thinking: z.boolean().optional(),
    thinking: z
      .union([z.boolean(), z.object({ type: z.enum(["enabled", "adaptive", "disabled"]) })])
      .transform((wish) => (typeof wish === "boolean" ? wish : wish.type !== "disabled"))
      .optional(),
    chat_template: z.string().optional(),
    chat_template_kwargs: JSON_OBJECT.default({}),
  }),
};

type Body = Read<typeof CHAT>;

const ROLES: Readonly<Record<string, string>> = { developer: "system", function: "tool" };

function messageOf(message: z.output<typeof MESSAGE>, index: number): ChatMessage {
  const at = `messages[${index}]`;
  const { role, name, content, function_call, audio, images } = message;
  for (const [field, value] of Object.entries({ audio, images: images?.[0] })) {
    if (value) throw unsupported(`${at}.${field}`);
  }
  if (content == null && role !== "assistant") throw invalid(`${at}.content`, `a ${role} message needs one`);
  const contents: ChatMessage["content"][] = typeof content === "string" ? [content] : [];
  let thought = "";
  for (const [place, part] of (Array.isArray(content) ? content : []).entries()) {
    if (part.type === "thinking" || part.type === "reasoning") thought += part[part.type] ?? part.text ?? "";
    else contents.push(contentOfPart(part, `${at}.content[${place}]`));
  }
  const calls = message.tool_calls ?? (function_call && [{ id: "", function: function_call }]);
  return {
    role: ROLES[role] ?? role,
    content: joinContents(contents),
    reasoning: message.reasoning_content || message.reasoning || message.thinking || thought || undefined,
    toolCalls: calls?.map(({ id, function: call }) => ({ id: id ?? "", ...call })),
    toolCallId: message.tool_call_id ?? undefined,
    ...(name && { name }),
  };
}

function choiceOf({ tool_choice: choice }: Body): Choice {
  if (typeof choice === "string") return choice;
  if (choice.type === "function") return choice.function;
  return { mode: choice.allowed_tools.mode, names: choice.allowed_tools.tools.map((tool) => tool.function.name) };
}

function toolOptionsOf(body: Body): ChatOptions {
  const { tools, functions, function_call } = body;
  if (functions.length > 0 && tools.length > 0)
    throw invalid("functions", "it is an older form of tools, which are set too");
  if (tools.length === 0 && (functions.length > 0 || function_call))
    return toolOptions(functions.map(toolOf), function_call, false);
  return toolOptions(
    tools.map((tool) => toolOf(tool.function)),
    choiceOf(body),
    body.parallel_tool_calls,
  );
}

function templateOptionsOf(body: Body): ChatOptions {
  const { thinking, templateVariables } = effortOptions(
    body.reasoning_effort ?? body.reasoning?.effort,
    body.verbosity,
  );
  const { chat_template_kwargs: variables } = body;
  const wishes = [variables.enable_thinking, body.enable_thinking, body.think, body.thinking, body.reasoning?.enabled];
  return {
    chatTemplate: body.chat_template,
    thinking: wishes.find((wish) => typeof wish === "boolean") ?? thinking,
    templateVariables: { ...templateVariables, ...variables },
  };
}

export function chatRequestOf(body: Body): AnswerRequest {
  if (body.top_logprobs > 0 && !body.logprobs) throw invalid("top_logprobs", "it needs logprobs to be true");
  return requestOf(body, [withCallIds(body.messages.map(messageOf))], {
    ...toolOptionsOf(body),
    ...templateOptionsOf(body),
    maxTokens: body.max_completion_tokens,
    logprobs: body.logprobs ? body.top_logprobs : undefined,
  });
}
