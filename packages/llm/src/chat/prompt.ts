import { LlmError } from "../base/errors.js";
import { inSlices } from "../base/slices.js";
import { type ControlGuard, NO_GUARD } from "../text/control-guard.js";
import type { TextSpec } from "../text/spec.js";
import { MAX_TEXT_LENGTH, type Tokenizer } from "../text/tokenizer.js";
import { type ChatMessage, templateMessages } from "./messages.js";
import { type Reasoning, settleReasoning } from "./reasoning.js";
import { fitToTemplate, noToolSupport, templateTools } from "./tools/offer.js";
import { SYNTAXES, syntaxOf } from "./tools/syntaxes.js";
import { type Calling, callingOf, offeredTools, type ToolOptions } from "./tools/tool.js";

export interface TemplateOptions {
  /** Jinja source to use in place of the model's own template. */
  readonly chatTemplate?: string;
  /** Turns reasoning on or off, in a model that can do without it. By default its template decides. */
  readonly thinking?: boolean;
  /** More variables for the template. */
  readonly templateVariables?: Readonly<Record<string, unknown>>;
  /** Read text such as `<|im_end|>` in messages and variables as the control token. Only for text that you trust. */
  readonly allowControlTokens?: boolean;
}

export type ChatFormat = Pick<TextSpec, "chatTemplate" | "namedTokens">;

export interface ChatPrompt {
  readonly tokens: number[];
  readonly reasoning?: Reasoning;
  readonly calling?: Calling;
}

const MAX_NESTING = 64;

/** The prompt that asks for the assistant's next turn. */
export async function encodeChat(
  tokenizer: Tokenizer,
  format: ChatFormat,
  messages: readonly ChatMessage[],
  options: TemplateOptions & ToolOptions,
  { most, signal }: { readonly most?: number; readonly signal?: AbortSignal } = {},
): Promise<ChatPrompt> {
  const turns = templateMessages(messages);
  // Left to the template, this would be reported as its fault.
  const length = turns.reduce((sum, turn) => sum + turn.content.length, 0);
  if (length > MAX_TEXT_LENGTH) {
    const problem = `The messages have ${length} characters; the limit is ${MAX_TEXT_LENGTH}.`;
    throw new LlmError("context-exceeded", problem, "shorten them.");
  }
  const source = options.chatTemplate ?? format.chatTemplate;
  if (source === undefined) {
    const fix = "continue plain text with `generate` (--raw), or pass a `chatTemplate` (--chat-template).";
    throw new LlmError("no-chat-template", "This model has no chat template.", fix);
  }
  const tools = offeredTools(options);
  const syntax = syntaxOf(source);
  if (tools.length > 0 && !syntax) throw noToolSupport();

  const { thinking, allowControlTokens, templateVariables } = options;
  const [guard, toolGuard] = allowControlTokens ? [NO_GUARD, NO_GUARD] : [tokenizer.guard, tokenizer.toolGuard];
  const input = {
    ...format.namedTokens,
    documents: null,
    add_generation_prompt: true,
    tools: null,
    ...hideAll(templateVariables, guard),
    ...(thinking !== undefined && { enable_thinking: thinking, thinking }),
    ...(tools.length > 0 && { tools: hideAll(templateTools(tools), toolGuard) }),
    messages: turns.map((turn) => hideAll(turn, turn.role === "tool" ? toolGuard : guard)),
  };
  const { render } = await import("./render.js");
  const text = await render(source, fitToTemplate(input, source, syntax && SYNTAXES[syntax]));
  if (!tools.every(({ name }) => text.includes(name))) throw noToolSupport();

  const { prompt, reasoning } = settleReasoning(source, text, thinking);
  const calling = syntax && tools.length > 0 ? callingOf(syntax, tools, options) : undefined;
  const tokens = await inSlices(tokenizer.encoding(prompt, { guarded: true, most }), signal);
  return { tokens, reasoning, calling };
}

/** Hides control tokens in every string of a value, keys included, since a template can print any of them. */
function hideAll<Value>(value: Value, guard: ControlGuard, depth = 0): Value {
  if (typeof value === "string") return guard.hide(value) as Value;
  if (typeof value !== "object" || value === null) return value;
  if (depth > MAX_NESTING) {
    const problem = `A message or template variable nests deeper than the limit of ${MAX_NESTING}.`;
    throw new LlmError("bad-prompt", problem, "flatten it, and check that it does not contain itself.");
  }
  if (Array.isArray(value)) return value.map((each) => hideAll(each, guard, depth + 1)) as Value;
  const entries = Object.entries(value).map(([key, each]) => [guard.hide(key), hideAll(each, guard, depth + 1)]);
  return Object.fromEntries(entries);
}
