import { LlmError } from "../base/errors.js";
import { inSlices } from "../base/slices.js";
import type { ImageInput } from "../images/image.js";
import type { OpenImage } from "../images/images.js";
import type { Processor } from "../images/read-processor.js";
import { NO_GUARD } from "../text/control-guard.js";
import type { TextSpec } from "../text/spec.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { Tally, toValue } from "./data.js";
import type { PlacedImage } from "./images.js";
import type { Dict, List } from "./jinja/values.js";
import { type ChatMessage, type Guards, turnsOf } from "./messages.js";
import type { Reasoning } from "./reasoning.js";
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

export type ChatFormat = Pick<TextSpec, "chatTemplate" | "namedTokens"> & Partial<Pick<TextSpec, "namedTemplates">>;

export interface ChatPrompt {
  readonly tokens: number[];
  readonly images: readonly PlacedImage[];
  readonly reasoning?: Reasoning;
  readonly calling?: Calling;
  /** The tokenizer's control tokens, of which an answer's markers may be made. */
  readonly controls: Tokenizer["controls"];
}

/** The images of a chat, of which some may have been dropped from it since. */
export interface ChatImages {
  readonly processor: Processor;
  readonly given: readonly ImageInput[];
  readonly opened: readonly OpenImage[];
}

interface Extras {
  readonly most?: number;
  readonly signal?: AbortSignal;
  readonly images?: ChatImages;
}

/** An image's placeholder is hidden even where control tokens are allowed: it would have no image. */
function guardsOf(tokenizer: Tokenizer, { allowControlTokens }: TemplateOptions, images?: ChatImages): Guards {
  const { guard, toolGuard } = allowControlTokens ? { guard: NO_GUARD, toolGuard: NO_GUARD } : tokenizer;
  if (!images) return { guard, toolGuard };
  const { placeholder } = images.processor;
  return { guard: guard.and(placeholder), toolGuard: toolGuard.and(placeholder) };
}

/** As in transformers, a model's `tool_use` template is the one for a chat with tools. */
function templateOf({ chatTemplate, namedTemplates }: ChatFormat, hasTools: boolean): string {
  const source = hasTools ? (namedTemplates?.tool_use ?? chatTemplate) : chatTemplate;
  if (source !== undefined) return source;
  const fix = "continue plain text with `generate`, or pass a `chatTemplate`.";
  throw new LlmError("no-chat-template", "This model has no chat template.", fix);
}

/** The prompt that asks for the assistant's next turn. */
export async function encodeChat(
  tokenizer: Tokenizer,
  format: ChatFormat,
  messages: readonly ChatMessage[],
  options: TemplateOptions & ToolOptions,
  { most, signal, images }: Extras = {},
): Promise<ChatPrompt> {
  const guards = guardsOf(tokenizer, options, images);
  const tally = new Tally();
  const turns = await inSlices(turnsOf(messages, guards, tally, images?.given), signal);
  const offered = offeredTools(options);
  const hasTools = offered.length > 0;
  const source = options.chatTemplate ?? templateOf(format, hasTools);
  const described = offered.map(({ strict: _strict, ...tool }) => ({ type: "function", function: tool }));
  const tools = hasTools ? (toValue(described, guards.toolGuard, tally) as List) : undefined;
  const given = toValue(options.templateVariables ?? {}, guards.guard, tally) as Dict;
  const variables = new Map([...Object.entries(format.namedTokens), ...given]);

  const { renderChat } = await import("./conversation.js");
  const { prompt, marks, reasoning, syntax } = await renderChat(
    source,
    { turns, tools, variables },
    options.thinking,
    images?.processor,
  );
  const calling = hasTools ? callingOf(syntax, offered, options) : undefined;
  const rest = { reasoning, calling, controls: tokenizer.controls };
  if (!images)
    return { ...rest, tokens: await inSlices(tokenizer.encoding(prompt, { guarded: true, most }), signal), images: [] };
  const { encodingWithImages } = await import("./images.js");
  const shown = marks.map((mark) => images.opened[mark]);
  return { ...rest, ...(await inSlices(encodingWithImages(prompt, shown, images.processor, tokenizer, most), signal)) };
}
