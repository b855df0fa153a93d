import { LlmError, quote } from "../errors.js";
import { type ControlGuard, NO_GUARD } from "./control-guard.js";
import type { TextSpec } from "./spec.js";
import type { Tokenizer } from "./tokenizer.js";

export interface ChatMessage {
  /** `system`, `user`, `assistant`, `tool`, or any other that the model's template knows. */
  readonly role: string;
  readonly content: string;
  /** Further fields reach the template as they are. */
  readonly [field: string]: unknown;
}

export interface TemplateOptions {
  /** Jinja source to use in place of the model's own template. */
  readonly chatTemplate?: string;
  /** More variables for the template, such as `enable_thinking`. */
  readonly templateVariables?: Readonly<Record<string, unknown>>;
  /** Read text such as `<|im_end|>` in messages and variables as the control token. Only for text that you trust. */
  readonly allowControlTokens?: boolean;
}

export type ChatFormat = Pick<TextSpec, "chatTemplate" | "namedTokens">;

const MAX_NESTING = 64;

/** The prompt that asks for the assistant's next turn. */
export async function encodeChat(
  tokenizer: Tokenizer,
  format: ChatFormat,
  messages: readonly ChatMessage[],
  options: TemplateOptions,
): Promise<number[]> {
  checkMessages(messages);
  const source = options.chatTemplate ?? format.chatTemplate;
  if (source === undefined) {
    const fix = "continue plain text with `generate` (--raw), or pass a `chatTemplate` (--chat-template).";
    throw new LlmError("no-chat-template", "This model has no chat template.", fix);
  }
  const guard = options.allowControlTokens ? NO_GUARD : tokenizer.guard;
  const given = hideAll({ ...options.templateVariables, messages }, guard, 0) as object;
  const { renderTemplate } = await import("./template.js");
  const defaults = { ...format.namedTokens, tools: null, documents: null, add_generation_prompt: true };
  return tokenizer.encodeGuarded(renderTemplate(source, { ...defaults, ...given }));
}

function checkMessages(messages: readonly ChatMessage[]): void {
  const fix = 'pass messages such as [{ role: "user", content: "Hello" }].';
  if (!Array.isArray(messages) || messages.length === 0) {
    throw new LlmError("bad-prompt", `The messages are ${quote(messages)}; expected a list of one or more.`, fix);
  }
  const bad = messages.findIndex((each) => typeof each?.role !== "string" || typeof each.content !== "string");
  if (bad >= 0) {
    const problem = `Message ${bad} is ${quote(messages[bad])}; expected a role and a content, both strings.`;
    throw new LlmError("bad-prompt", problem, fix);
  }
}

/** Hides control tokens in every string of a value, keys included, since a template can print any of them. */
function hideAll(value: unknown, guard: ControlGuard, depth: number): unknown {
  if (typeof value === "string") return guard.hide(value);
  if (typeof value !== "object" || value === null) return value;
  if (depth > MAX_NESTING) {
    const problem = `A message or template variable nests deeper than the limit of ${MAX_NESTING}.`;
    throw new LlmError("bad-prompt", problem, "flatten it, and check that it does not contain itself.");
  }
  if (Array.isArray(value)) return value.map((each) => hideAll(each, guard, depth + 1));
  const entries = Object.entries(value).map(([key, each]) => [guard.hide(key), hideAll(each, guard, depth + 1)]);
  return Object.fromEntries(entries);
}
