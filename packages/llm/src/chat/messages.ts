import { LlmError, quote } from "../base/errors.js";
import { mapping, type Work } from "../base/slices.js";
import type { ToolCall } from "../generation/result.js";
import type { ImageInput } from "../images/image.js";
import { type ControlGuard, mark } from "../text/control-guard.js";
import { MAX_TEXT_LENGTH } from "../text/limits.js";
import { parseArguments, type Tally, toValue } from "./data.js";
import { type Dict, isDict, type List, type Value } from "./jinja/values.js";

type Arguments = Readonly<Record<string, unknown>>;

/** A piece of a message. Images are for a model that has a vision tower. */
export type ContentPart =
  { readonly type: "text"; readonly text: string } | { readonly type: "image"; readonly image: ImageInput };

export interface ChatMessage {
  /** `system`, `user`, `assistant`, `tool`, or any other that the model's template knows. */
  readonly role: string;
  /** Text, or text and images in the order that the model is to read them. */
  readonly content: string | readonly ContentPart[];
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
  /** Each image is a mark in it. */
  readonly content: string;
  /** What the template is given in place of the content. */
  readonly parts?: List;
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

/** The length of its text. */
function checkPart(index: number, part: ContentPart): number {
  if (part?.type === "text" && isText(part.text)) return part.text.length;
  if (part?.type === "image" && part.image !== undefined) return 0;
  const problem = `Message ${index} has a part of the type ${quote(part?.type)} with the fields ${quote(Object.keys(Object(part)).slice(0, 8))}.`;
  throw new LlmError("bad-prompt", problem, 'pass parts such as { type: "text", text } and { type: "image", image }.');
}

function checkMessages(messages: readonly ChatMessage[]): void {
  if (!Array.isArray(messages) || messages.length === 0) {
    const problem = `The messages are ${quote(messages)}; expected a list of one or more.`;
    throw new LlmError("bad-prompt", problem, 'pass messages such as [{ role: "user", content: "Hello" }].');
  }
  let length = 0;
  for (const [index, message] of (messages as readonly ChatMessage[]).entries()) {
    const hasParts = Array.isArray(message?.content);
    if (!isText(message?.role) || !(hasParts || isText(message.content))) {
      // An image's bytes are too many to quote.
      const found = hasParts ? { role: message.role } : message;
      refuse(index, found, "a role and a content, both strings, or a list of parts as the content");
    }
    const { content, reasoning = "", toolCalls = [], toolCallId = "" } = message;
    if (!isText(reasoning) || !isText(toolCallId)) refuse(index, { reasoning, toolCallId }, "strings");
    // Other libraries take images in such a field, which here would reach the template and not the model.
    if ([message.images, message.image].flat().some((each) => ArrayBuffer.isView(each) || each instanceof Blob)) {
      const fix = 'put each in the content, as in content: [{ type: "image", image }, { type: "text", text }].';
      throw new LlmError("bad-prompt", `Message ${index} has an image beside its content.`, fix);
    }
    if (!Array.isArray(toolCalls)) refuse(index, toolCalls, "a list of tool calls");
    if (typeof content === "string") length += content.length;
    else for (const part of content) length += checkPart(index, part);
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

export function imagesIn(messages: readonly ChatMessage[]): ImageInput[] {
  checkMessages(messages);
  const parts = messages.flatMap(({ content }) => (typeof content === "string" ? [] : content));
  return parts.flatMap((part) => (part.type === "image" ? [part.image] : []));
}

/** Texts in a row are joined first, so that no two can spell a control token between them. */
function markedText(content: ChatMessage["content"], guard: ControlGuard, images: readonly ImageInput[]): string {
  if (typeof content === "string") return guard.hide(content);
  let [marked, text] = ["", ""];
  for (const part of content) {
    if (part.type === "text") text += part.text;
    else [marked, text] = [marked + guard.hide(text) + mark(images.indexOf(part.image)), ""];
  }
  return marked + guard.hide(text);
}

/** Each image's mark has its place in `images`. */
export function turnsOf(
  messages: readonly ChatMessage[],
  guards: Guards,
  tally: Tally,
  images: readonly ImageInput[] = [],
): Work<Turn[]> {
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
      content: markedText(content, guard, images),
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
