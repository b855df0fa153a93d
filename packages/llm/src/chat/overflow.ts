import { LlmError } from "../base/errors.js";
import { excessOf } from "../text/fit.js";
import { type ChatMessage, isInstruction } from "./messages.js";
import type { ChatPrompt } from "./prompt.js";

/** Unless `maxTokens` says otherwise, this share of the context is kept free for the answer. */
const ANSWER_SHARE = 1 / 8;

interface Room {
  readonly context: number;
  readonly maxTokens?: number;
  readonly overflow?: "error" | "drop-oldest";
}

/**
 * The prompt of a chat that fits the context. A turn runs from one user's message to the next, so no tool's result
 * loses its call. System messages and the last turn are never dropped.
 */
export async function fitChat(
  messages: readonly ChatMessage[],
  encode: (messages: readonly ChatMessage[]) => Promise<ChatPrompt>,
  { context, maxTokens = Math.ceil(context * ANSWER_SHARE), overflow = "error" }: Room,
): Promise<ChatPrompt> {
  let prompt = await encode(messages);
  const budget = context - Math.min(maxTokens, Math.floor(context / 2));
  if (overflow === "drop-oldest" && prompt.tokens.length > budget) {
    const starts = messages.flatMap(({ role }, index) => (role === "user" && index > 0 ? index : []));
    let [first, last] = [0, starts.length - 1];
    while (first <= last) {
      const middle = Math.floor((first + last) / 2);
      const kept = messages.filter((message, index) => index >= starts[middle] || isInstruction(message));
      const shorter = await encode(kept);
      const fits = shorter.tokens.length <= budget;
      if (fits || prompt.tokens.length > budget) prompt = shorter;
      if (fits) last = middle - 1;
      else first = middle + 1;
    }
  }
  if (prompt.tokens.length <= context) return prompt;

  const [what, fix] =
    overflow === "error"
      ? ["The chat", 'shorten it, load the model with a longer `context`, or pass `overflow: "drop-oldest"`.']
      : ["Without its earlier turns, the chat still", "shorten the last turn, or load with a longer `context`."];
  const problem = `${what} ${excessOf(prompt.tokens.length, context)}.`;
  const pictured = prompt.images.flatMap(({ image }) => image.lengths).reduce((sum, length) => sum + length, 0);
  if (pictured === 0) throw new LlmError("context-exceeded", problem, fix);
  const fewer = `${fix} A smaller \`imageTokens\` at load makes each image take fewer.`;
  throw new LlmError("context-exceeded", `${problem} Its images take ${pictured}.`, fewer);
}
