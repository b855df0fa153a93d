import type { ChatMessage } from "@plumbline/llm";
import { wordsOf } from "../../core/messages.js";
import { invalid } from "../../http/parameters.js";

/** Neither of these bytes occurs in UTF-8. */
const [SYSTEM_START, TURN_START] = [0xfe, 0xff];
const MAX_TURNS = 20_000;

/**
 * A `context` is a list of numbers that clients send back unread. Ours are the bytes of the turns so far, and not
 * their tokens, so that the model's template lays out the whole conversation. As in Ollama, images are left out.
 */
export function contextOf(turns: readonly ChatMessage[]): Buffer {
  const startOf = (role: string): Buffer => Buffer.of(role === "system" ? SYSTEM_START : TURN_START);
  return Buffer.concat(turns.flatMap(({ role, content }) => [startOf(role), Buffer.from(wordsOf(content))]));
}

export function turnsIn(context: readonly number[]): ChatMessage[] {
  if (context.length === 0) return [];
  const [first, ...texts] = Buffer.from(context)
    .toString("latin1")
    .split(/[\xfe\xff]/, MAX_TURNS);
  const hasSystem = context[0] === SYSTEM_START;
  const isOurs =
    first === "" && texts.length % 2 === Number(hasSystem) && context.every((byte) => byte === (byte & 0xff));
  if (!isOurs || texts.length + 1 === MAX_TURNS) throw invalid("context", "it is not one that this server gave");
  return texts.map((text, index) => ({
    role: hasSystem && index === 0 ? "system" : (texts.length - index) % 2 === 0 ? "user" : "assistant",
    content: Buffer.from(text, "latin1").toString(),
  }));
}
