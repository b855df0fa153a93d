import { PlumblineError } from "@plumbline/vocab";

export type LlmErrorCode =
  | "bad-option"
  | "model-not-found"
  | "access-denied"
  | "offline"
  | "download-failed"
  | "storage-failed"
  | "not-a-model"
  | "corrupt-model"
  | "missing-file"
  | "no-tokenizer"
  | "unsupported-tokenizer"
  | "no-chat-template"
  | "bad-chat-template"
  | "bad-prompt"
  | "bad-image"
  | "no-image-decoder"
  | "context-exceeded"
  | "bad-schema"
  | "no-tool-support"
  | "invalid-output"
  | "no-result"
  | "wrong-task"
  | "worker-failed"
  | "unsupported-model";

export class LlmError extends PlumblineError<LlmErrorCode> {}

/** Quotes text from a user or a file: short, and with nothing left that a terminal would obey. */
export function quote(value: unknown): string {
  // JSON would print an infinite one as null.
  if (typeof value === "number") return String(value);
  const text = JSON.stringify(value, (_key, each) => (typeof each === "bigint" ? Number(each) : each)) ?? "nothing";
  const shown = text.length > 300 ? `${text.slice(0, 300)}…` : text;
  return shown.replace(/\p{Cc}/gu, (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** An error's message without its fix, for quoting in another. */
export function problemOf({ message, fix }: PlumblineError): string {
  return message.slice(0, -` Fix: ${fix}`.length);
}
