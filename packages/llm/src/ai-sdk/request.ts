import type {
  LanguageModelV3CallOptions,
  LanguageModelV3Message,
  LanguageModelV3ToolResultOutput,
  SharedV3Warning,
} from "@ai-sdk/provider";
import { isObject } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import type { ChatMessage, ContentPart } from "../chat/messages.js";
import type { ChatOptions } from "../chat/options.js";
import type { Tool, ToolOptions } from "../chat/tools/tool.js";
import type { Model } from "../runtime/model.js";

/** The provider's name, and its key in `providerOptions` and `providerMetadata`. */
export const PROVIDER = "plumbline";

/** A model that may not be loaded yet. */
export interface ModelHandle {
  readonly id: string;
  get(signal: AbortSignal | undefined): Promise<Model>;
}

const READABLE_PARTS = ["text", "file", "reasoning", "tool-call", "tool-result", "tool-approval-response"];

function refusePart({ type }: { readonly type: string }): never {
  throw new LlmError(
    "bad-prompt",
    `A message has a part of type ${quote(type)}; expected text or an image.`,
    "pass it as one of those.",
  );
}

interface FilePart {
  readonly type: string;
  readonly mediaType?: string;
  readonly data?: unknown;
  readonly url?: unknown;
}

function bytesOf(given: unknown): Uint8Array {
  // AI SDK 7 wraps it in an object that says which form it is in.
  const data = isObject(given) && "type" in given ? (given.data ?? given.url) : given;
  if (ArrayBuffer.isView(data)) return data as Uint8Array;
  let binary: string;
  try {
    binary = atob(String(data).replace(/^data:[^,]*;base64,/, ""));
  } catch {
    const problem = `A message has the image ${quote(String(data))}, which is neither bytes nor base64. No address is fetched.`;
    throw new LlmError("bad-image", problem, "fetch the image yourself, and pass its bytes.");
  }
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

function partOf(part: FilePart & { readonly text?: string }): ContentPart {
  const { type, text = "", mediaType = type, data, url } = part;
  if (type === "text") return { type, text };
  if (!mediaType.startsWith("image") || (data ?? url) === undefined) refusePart({ type: mediaType });
  return { type: "image", image: bytesOf(data ?? url) };
}

function contentOf(output: LanguageModelV3ToolResultOutput): ChatMessage["content"] {
  switch (output.type) {
    case "text":
    case "error-text":
      return output.value;
    case "json":
    case "error-json":
      return JSON.stringify(output.value);
    case "execution-denied":
      return output.reason ?? "The call was denied.";
    case "content":
      return output.value.map(partOf);
  }
}

/** A template takes each tool's result as a message of its own. */
function messagesOf({ role, content }: LanguageModelV3Message): ChatMessage[] {
  if (role === "system") return [{ role, content }];
  const results: ChatMessage[] = [];
  const toolCalls = [];
  const parts: ContentPart[] = [];
  let reasoning = "";
  for (const part of content) {
    // AI SDK 7 has more kinds of part than version 3 of its interface lists.
    if (!READABLE_PARTS.includes(part.type)) refusePart(part);
    if (part.type === "text" || part.type === "file") parts.push(partOf(part));
    if (part.type === "reasoning") reasoning += part.text;
    if (part.type === "tool-call") {
      // A call that did not parse comes back with its text as its input, which no template can print as arguments.
      toolCalls.push({ id: part.toolCallId, name: part.toolName, arguments: isObject(part.input) ? part.input : {} });
    }
    if (part.type === "tool-result") {
      results.push({ role: "tool", content: contentOf(part.output), toolCallId: part.toolCallId });
    }
  }
  return role === "tool" ? results : [{ role, content: parts, reasoning, toolCalls }, ...results];
}

function toolOptionsOf({ tools: given = [], toolChoice }: LanguageModelV3CallOptions): ToolOptions {
  const tools = given.flatMap((tool): Tool[] => {
    if (tool.type !== "function") return [];
    return [
      { name: tool.name, description: tool.description, parameters: tool.inputSchema, strict: tool.strict ?? false },
    ];
  });
  if (tools.length === 0) return {};
  return { tools, toolChoice: toolChoice?.type === "tool" ? { name: toolChoice.toolName } : toolChoice?.type };
}

/** AI SDK 7 adds `reasoning` to the calls of every model. A template that knows levels reads `reasoning_effort`. */
function reasoningOf(call: LanguageModelV3CallOptions & { readonly reasoning?: string }): ChatOptions {
  const { reasoning = "provider-default" } = call;
  if (reasoning === "provider-default") return {};
  if (reasoning === "none") return { thinking: false };
  return { thinking: true, templateVariables: { reasoning_effort: reasoning } };
}

export interface Request {
  readonly messages: ChatMessage[];
  readonly options: ChatOptions;
  readonly warnings: SharedV3Warning[];
}

/** A call of the SDK's, as `Model.chat` takes it. Any other option of `chat` can be in `providerOptions.plumbline`. */
export function requestOf(call: LanguageModelV3CallOptions): Request {
  const { temperature, topP, topK, seed, presencePenalty, frequencyPenalty, responseFormat, tools = [] } = call;
  const [reasoning, own]: ChatOptions[] = [reasoningOf(call), call.providerOptions?.[PROVIDER] ?? {}];
  const options: ChatOptions = {
    maxTokens: call.maxOutputTokens,
    temperature,
    topP,
    topK,
    seed,
    presencePenalty,
    frequencyPenalty,
    stop: call.stopSequences,
    schema: responseFormat?.type === "json" ? (responseFormat.schema ?? { type: "object" }) : undefined,
    ...toolOptionsOf(call),
    ...reasoning,
    ...own,
    templateVariables: { ...reasoning.templateVariables, ...own.templateVariables },
    signal: call.abortSignal,
  };
  const warnings = tools
    .filter((tool) => tool.type === "provider")
    .map((tool): SharedV3Warning => ({ type: "unsupported", feature: `another provider's tool, ${tool.id}` }));
  return { messages: call.prompt.flatMap(messagesOf), options, warnings };
}
