import { type Grammar, SPACE, type Value } from "../grammar/terms.js";
import type { Chunk } from "./result.js";

export type Delta = Required<Pick<Chunk, "text" | "reasoning" | "toolCalls">>;

/** Splits what a model writes, as it comes, into reasoning, text and tool calls. */
export interface ReplyReader {
  push(text: string, options?: { readonly last?: boolean }): Delta;
  readonly isReasoning: boolean;
  /** Whether the end of the answer may have anything to add. */
  readonly holding: boolean;
}

/** What an answer may be, and how it is read. */
export interface Reply {
  /** Absent if the model writes freely. It is compiled before `reader` is given any text. */
  readonly grammar?: Grammar;
  readonly reader: ReplyReader;
}

/** An answer that is all text: free, or the value that the request's schema asks for. */
export function plainReply(answer: Value | undefined): Reply {
  return {
    grammar: answer && { term: [SPACE, answer, SPACE] },
    reader: { push: (text) => ({ text, reasoning: "", toolCalls: [] }), isReasoning: false, holding: false },
  };
}
