import { type ChatMessage, stringifyJson } from "@plumbline/llm";
import { z } from "zod";
import { invalid, JSON_OBJECT, unsupported } from "../http/parameters.js";

/** A call's arguments as JSON text, which may have been cut short, whether they come as that or as an object. */
export const ARGUMENTS = z
  .union([z.string(), JSON_OBJECT], "expected a text or an object")
  .nullish()
  .transform((given) => (typeof given === "string" ? given : given ? stringifyJson(given) : ""));

export const TEXT_PART = z.object({ type: z.string(), text: z.string().nullish(), refusal: z.string().nullish() });

const TEXT_TYPES = ["text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"];

/** Parts are joined with nothing between them, as the templates that take parts do. `at` names the list. */
export function textOf(content: string | readonly z.output<typeof TEXT_PART>[] | null | undefined, at: string): string {
  if (typeof content === "string") return content;
  return (content ?? []).map((part, index) => textOfPart(part, `${at}[${index}]`)).join("");
}

export function textOfPart({ type, text, refusal }: z.output<typeof TEXT_PART>, at: string): string {
  if (!TEXT_TYPES.includes(type)) throw unsupported(at, type);
  const own = type === "refusal" ? refusal : text;
  if (typeof own === "string") return own;
  throw invalid(at, `it has no ${type === "refusal" ? type : "text"}`);
}

/** For the APIs whose calls have no ids. A result answers the earliest open call of its `name`, or of any name. */
export function withCallIds(messages: readonly ChatMessage[]): ChatMessage[] {
  let open: { readonly id: string; readonly name: string }[] = [];
  let count = 0;
  return messages.map((message) => {
    if (message.toolCalls) {
      const toolCalls = message.toolCalls.map((call) => ({ ...call, id: call.id || `call_${count++}` }));
      open = [...toolCalls];
      return { ...message, toolCalls };
    }
    if (message.role !== "tool" || message.toolCallId) return message;
    const named = message.name === undefined ? 0 : open.findIndex(({ name }) => name === message.name);
    return { ...message, toolCallId: open.splice(Math.max(0, named), 1)[0]?.id };
  });
}

/** Makes one message of each run of messages by one of these roles. */
export function joinRuns(messages: readonly ChatMessage[], roles: readonly string[], between: string): ChatMessage[] {
  const runs: ChatMessage[][] = [];
  for (const message of messages) {
    const run = runs.at(-1);
    if (run?.[0].role === message.role && roles.includes(message.role)) run.push(message);
    else runs.push([message]);
  }
  return runs.map((run) => ({
    ...run[0],
    content: run.flatMap(({ content }) => content || []).join(between),
    reasoning: run.map(({ reasoning }) => reasoning).join(""),
    toolCalls: run.flatMap(({ toolCalls = [] }) => toolCalls),
  }));
}
