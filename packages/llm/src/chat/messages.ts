import { LlmError, quote } from "../base/errors.js";
import { mapping, type Work } from "../base/slices.js";
import type { ToolCall } from "../generation/result.js";
import type { ControlGuard } from "../text/control-guard.js";
import { MAX_TEXT_LENGTH } from "../text/limits.js";
import { parseArguments, type Tally, toValue } from "./data.js";
import { type Dict, isDict, type Value } from "./jinja/values.js";

type Arguments = Readonly<Record<string, unknown>>;

export interface ChatMessage {
  /** `system`, `user`, `assistant`, `tool`, or any other that the model's template knows. */
  readonly role: string;
  readonly content: string;
  /** What the assistant thought before this answer. Most templates keep it only within the latest turn. */
  readonly reasoning?: string;
  /** The calls that the assistant made, as a result gives them, even if cut short, or with their arguments parsed. */
  readonly toolCalls?: readonly (Omit<ToolCall, "arguments"> & { readonly arguments: string | Arguments })[];
  /** The call that a `tool` message answers. */
  readonly toolCallId?: string;
  /** Further fields reach the template as they are. */
  readonly [field: string]: unknown;
}

export interface Call {
  readonly id: string;
  readonly name: string;
  readonly arguments: Dict;
}

/** A message that has been checked, and whose control tokens are hidden. */
export interface Turn {
  readonly role: string;
  readonly content: string;
  readonly reasoning?: string;
  readonly calls?: readonly Call[];
  /** The call that it answers. Its name is known if an earlier turn made it. */
  readonly answers?: { readonly id: string; readonly name?: string };
  readonly fields?: Dict;
}

export interface Guards {
  readonly guard: ControlGuard;
  readonly toolGuard: ControlGuard;
}

export function isInstruction({ role }: { readonly role: string }): boolean {
  return role === "system" || role === "developer";
}

const isText = (value: unknown): boolean => typeof value === "string";

function refuse(index: number, found: unknown, expected: string): never {
  const fix = 'pass messages such as { role: "user", content: "Hello" }, and tool calls as a result gave them.';
  throw new LlmError("bad-prompt", `Message ${index} has ${quote(found)}; expected ${expected}.`, fix);
}

function checkMessages(messages: readonly ChatMessage[]): void {
  if (!Array.isArray(messages) || messages.length === 0) {
    const problem = `The messages are ${quote(messages)}; expected a list of one or more.`;
    throw new LlmError("bad-prompt", problem, 'pass messages such as [{ role: "user", content: "Hello" }].');
  }
  let length = 0;
  for (const [index, message] of (messages as readonly ChatMessage[]).entries()) {
    if (!isText(message?.role) || !isText(message.content))
      refuse(index, message, "a role and a content, both strings");
    const { content, reasoning = "", toolCalls = [], toolCallId = "" } = message;
    if (!isText(reasoning) || !isText(toolCallId)) refuse(index, { reasoning, toolCallId }, "strings");
    if (!Array.isArray(toolCalls)) refuse(index, toolCalls, "a list of tool calls");
    length += content.length;
    for (const call of toolCalls) {
      if (!isText(call?.id) || !isText(call.name))
        refuse(index, call, "a tool call with an id and a name, both strings");
      if (isText(call.arguments)) length += call.arguments.length;
    }
  }
  // Left to the template, this would be reported as its fault.
  if (length > MAX_TEXT_LENGTH) {
    const problem = `The messages have ${length} characters; the limit is ${MAX_TEXT_LENGTH}.`;
    throw new LlmError("context-exceeded", problem, "shorten them.");
  }
}

export function turnsOf(messages: readonly ChatMessage[], guards: Guards, tally: Tally): Work<Turn[]> {
  checkMessages(messages);
  const toolOfCall = new Map<string, string>();
  return mapping(messages, ({ role, content, reasoning, toolCalls = [], toolCallId, ...rest }, index) => {
    const guard = role === "tool" ? guards.toolGuard : guards.guard;
    const calls = toolCalls.map(({ id, name, arguments: given }) => {
      const parsed = typeof given === "string" ? parseArguments(given, guard, tally) : toValue(given, guard, tally);
      if (!isDict(parsed)) refuse(index, given, `a JSON object as the arguments of ${quote(name)}`);
      toolOfCall.set(id, guard.hide(name));
      return { id: guard.hide(id), name: guard.hide(name), arguments: parsed };
    });
    return {
      role: guard.hide(role),
      content: guard.hide(content),
      reasoning: reasoning ? guard.hide(reasoning) : undefined,
      calls: calls.length > 0 ? calls : undefined,
      answers: toolCallId ? { id: guard.hide(toolCallId), name: toolOfCall.get(toolCallId) } : undefined,
      fields: toValue(rest, guard, tally) as Dict,
    };
  });
}

/** Leaves out what is undefined, since templates test whether a field is there. */
export function dictOf(fields: Readonly<Record<string, Value>>): Map<Value, Value> {
  const dict = new Map<Value, Value>();
  for (const name in fields) if (fields[name] !== undefined) dict.set(name, fields[name]);
  return dict;
}
