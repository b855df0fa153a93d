import type { ChatMessage } from "@plumbline/llm";
import { type Attachment, bytesOf } from "./attachment.js";

export const MAX_TOKENS = 400;
/** Four tiles and an overview. SmolVLM's own 17 are slow on a CPU. */
export const IMAGE_TOKENS = 320;
/** The pause after each token, at reading pace. */
export const READING_MS = 70;

export interface Question {
  readonly question: string;
  readonly images?: readonly Attachment[];
}

export interface Turn extends Question {
  answer: string;
  /** Unset while the answer is being written, and after it was stopped or its page was left. */
  ending?: "whole" | "token-limit" | "context-full";
  error?: string;
  /** How long the answer was when the reader destroyed the device. */
  destroyedAt?: number;
  /** Why the model left the GPU during this answer. */
  fallback?: string;
}

function messageOf({ question, images = [] }: Question): ChatMessage {
  const parts = images.map((each) => ({ type: "image" as const, image: bytesOf(each) }));
  return { role: "user", content: parts.length > 0 ? [...parts, { type: "text", text: question }] : question };
}

/**
 * What the model is shown. A question that got no answer is left out, since templates want roles to take turns. So are
 * earlier images, once the reader has changed to a model that takes none.
 */
export function messagesOf(earlier: readonly Turn[], latest: Question, takesImages = false): ChatMessage[] {
  const answered = earlier.filter(({ answer }) => answer !== "");
  return [
    ...answered.flatMap((turn) => [
      messageOf(takesImages ? turn : { question: turn.question }),
      { role: "assistant", content: turn.answer },
    ]),
    messageOf(latest),
  ];
}

/** Says so if an answer that has ended is not whole. */
export function endingOf({ ending, answer, error }: Turn): string | undefined {
  if (ending === "token-limit") return `Cut off: an answer here has at most ${MAX_TOKENS} tokens.`;
  if (ending === "context-full") return "Cut off: the model's context is full.";
  if (ending === "whole") return answer === "" ? "The model gave an empty answer." : undefined;
  if (error) return undefined;
  return answer === "" ? "Stopped before the answer began." : "Stopped before the end.";
}

export function fallbackOf({ fallback, destroyedAt, ending }: Turn): string | undefined {
  if (destroyedAt === undefined) return fallback && `The model moved from the GPU to the CPU. ${fallback}`;
  if (fallback) return "You destroyed the GPU device, so the model moved to the CPU. No word was lost or repeated.";
  return ending && "The GPU had already computed the rest of this answer. Destroy it earlier to see the CPU take over.";
}
