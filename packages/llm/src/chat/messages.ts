import { LlmError, quote } from "../base/errors.js";
import type { ToolCall } from "../generation/result.js";

type Arguments = Readonly<Record<string, unknown>>;

export interface ChatMessage {
  /** `system`, `user`, `assistant`, `tool`, or any other that the model's template knows. */
  readonly role: string;
  readonly content: string;
  /** What the assistant thought before this answer. Most templates keep it only within the latest turn. */
  readonly reasoning?: string;
  /** The calls that the assistant made, as a result gives them, or with their arguments parsed. */
  readonly toolCalls?: readonly (Omit<ToolCall, "arguments"> & { readonly arguments: string | Arguments })[];
  /** The call that a `tool` message answers. */
  readonly toolCallId?: string;
  /** Further fields reach the template as they are. */
  readonly [field: string]: unknown;
}

export interface TemplateCall {
  readonly id: string;
  readonly type: "function";
  readonly function: { readonly name: string; readonly arguments: Arguments };
}

/** A message as templates written for transformers expect it. */
export interface TemplateMessage {
  readonly role: string;
  readonly content: string;
  readonly tool_calls?: readonly TemplateCall[];
  readonly tool_call_id?: string;
  readonly [field: string]: unknown;
}

const isText = (value: unknown): boolean => typeof value === "string";

function refuse(index: number, found: unknown, expected: string): never {
  const fix = 'pass messages such as { role: "user", content: "Hello" }, and tool calls as a result gave them.';
  throw new LlmError("bad-prompt", `Message ${index} has ${quote(found)}; expected ${expected}.`, fix);
}

/** Checks the messages, and renames their fields. One that is absent stays absent, since templates test for that. */
export function templateMessages(messages: readonly ChatMessage[]): TemplateMessage[] {
  if (!Array.isArray(messages) || messages.length === 0) {
    const problem = `The messages are ${quote(messages)}; expected a list of one or more.`;
    throw new LlmError("bad-prompt", problem, 'pass messages such as [{ role: "user", content: "Hello" }].');
  }
  const toolOfCall = new Map<string, string>();
  return Array.from(messages, (message: ChatMessage, index) => {
    if (!isText(message?.role) || !isText(message.content))
      refuse(index, message, "a role and a content, both strings");
    const { reasoning = "", toolCalls = [], toolCallId = "", ...rest } = message;
    if (!isText(reasoning) || !isText(toolCallId)) refuse(index, { reasoning, toolCallId }, "strings");
    if (!Array.isArray(toolCalls)) refuse(index, toolCalls, "a list of tool calls");
    const calls = toolCalls.map((call) => templateCall(call, index));
    for (const call of calls) toolOfCall.set(call.id, call.function.name);
    return {
      ...(reasoning !== "" && { reasoning_content: reasoning }),
      ...(calls.length > 0 && { tool_calls: calls }),
      ...(toolCallId !== "" && { tool_call_id: toolCallId }),
      ...(toolOfCall.has(toolCallId) && { name: toolOfCall.get(toolCallId) }),
      ...rest,
    };
  });
}

function templateCall(call: NonNullable<ChatMessage["toolCalls"]>[number], index: number): TemplateCall {
  if (!isText(call?.id) || !isText(call.name)) refuse(index, call, "a tool call with an id and a name, both strings");
  const parsed = typeof call.arguments === "string" ? parseArguments(call.arguments) : call.arguments;
  if (typeof parsed !== "object" || parsed === null || Array.isArray(parsed)) {
    refuse(index, call.arguments, `a JSON object as the arguments of ${quote(call.name)}`);
  }
  return { id: call.id, type: "function", function: { name: call.name, arguments: parsed as Arguments } };
}

function parseArguments(text: string): unknown {
  try {
    return text.trim() === "" ? {} : JSON.parse(text);
  } catch {
    return undefined;
  }
}
