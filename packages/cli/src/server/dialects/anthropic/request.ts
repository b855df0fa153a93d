import type { ChatMessage, ChatOptions, ToolCall } from "@plumbline/llm";
import { z } from "zod";
import { ARGUMENTS, joinContents, joinRuns, TEXT_PART, textOfPart } from "../../core/messages.js";
import { type AnswerRequest, effortOptions, FIELDS, toolOf, toolOptions } from "../../core/request.js";
import { invalid, JSON_OBJECT, listOf, type Read, readParameters, textOr, unsupported } from "../../http/parameters.js";
import { notSent, SENT_IMAGE } from "../../http/sent-image.js";

/** Starts a signature that holds the thinking itself, for a client that asked not to be shown it. */
export const SEALED = "plumbline:";

/** Claude Code puts this line first. It is no instruction, and it changes in ways that would defeat prefix caching. */
const BILLING_LINE = "x-anthropic-billing-header:";

const CONTENT = TEXT_PART.extend({
  tool_name: z.string().optional(),
  source: z
    .union([
      z.object({ type: z.literal("base64"), data: SENT_IMAGE }).transform(({ type, data }) => ({ type, image: data })),
      z.object({ type: z.literal("url"), url: SENT_IMAGE }).transform(({ type, url }) => ({ type, image: url })),
      z.object({ type: z.string(), data: z.string().optional() }),
    ])
    .optional()
    .catch(undefined),
});

/** The fields of every kind of block, of which each has a few. */
const BLOCK = CONTENT.extend({
  thinking: z.string().default(""),
  signature: z.string().nullish(),
  id: z.string().default(""),
  name: z.string().default(""),
  input: ARGUMENTS,
  tool_use_id: z.string().optional(),
  content: textOr(CONTENT).nullish(),
  is_error: z.boolean().nullish(),
});

const TOOL = z.object({
  type: z.string().nullish(),
  name: z.string(),
  description: z.string().nullish(),
  input_schema: JSON_OBJECT.optional(),
  strict: z.boolean().nullish(),
  defer_loading: z.boolean().nullish(),
});

const PARALLEL = { disable_parallel_tool_use: z.boolean().nullish() };
const FORMAT = z.object({ type: z.literal("json_schema"), schema: JSON_OBJECT });

const OUTPUT_CONFIG = { schema: z.object({ effort: FIELDS.effort.optional(), format: FORMAT.optional() }) };

export const COUNT = {
  schema: z.object({
    model: FIELDS.model,
    messages: listOf(z.object({ role: z.enum(["user", "assistant", "system"]), content: textOr(BLOCK) }), { min: 1 }),
    system: textOr(TEXT_PART).default(""),
    tools: listOf(TOOL).default([]),
    tool_choice: z
      .discriminatedUnion("type", [
        z.object({ type: z.enum(["auto", "any", "none"]), ...PARALLEL }),
        z.object({ type: z.literal("tool"), name: z.string(), ...PARALLEL }),
      ])
      .default({ type: "auto" }),
    thinking: z
      .object({ type: z.enum(["enabled", "adaptive", "between_tools", "disabled"]), display: z.string().nullish() })
      .optional(),
    output_config: JSON_OBJECT.default({}),
    output_format: FORMAT.optional(),
    context_management: z.object({ edits: listOf(z.object({ type: z.string() })).default([]) }).optional(),
  }),
  ignored: [
    "metadata",
    "cache_control",
    "service_tier",
    "speed",
    "inference_geo",
    "diagnostics",
    "billing_policy",
    "server_timeout_minutes",
    "fallbacks",
  ],
  neutral: { mcp_servers: [], resumption: { type: "disabled" } },
};

export const MESSAGES = {
  ...COUNT,
  schema: COUNT.schema.extend({
    max_tokens: z.int().min(0),
    stream: z.boolean().default(false),
    stop_sequences: FIELDS.stop,
    temperature: FIELDS.temperature,
    top_p: FIELDS.top_p,
    top_k: FIELDS.top_k,
  }),
};

type Body = Read<typeof COUNT> & Partial<Read<typeof MESSAGES>>;
type Block = z.output<typeof BLOCK>;

function imageOf({ source }: z.output<typeof CONTENT>, at: string): Uint8Array {
  if (source && "image" in source) return source.image.bytes(at, source.type);
  throw source?.type === "file" ? notSent(at, "an uploaded file") : invalid(at, 'expected the type "base64", and data');
}

function contentOfBlock(part: z.output<typeof CONTENT>, at: string): ChatMessage["content"] {
  if (part.type === "image") return [{ type: "image", image: imageOf(part, `${at}.source`) }];
  if (part.type === "document" && part.source?.type === "text") return part.source.data ?? "";
  return part.type === "tool_reference" ? `The tool ${part.tool_name} can now be called.\n` : textOfPart(part, at);
}

function resultOf({ tool_use_id: toolCallId, content, is_error }: Block, at: string): ChatMessage {
  const parts = Array.isArray(content) ? content : [{ type: "text", text: content ?? "" }];
  const contents = parts.map((part, index) => contentOfBlock(part, `${at}.content[${index}]`));
  // Templates have no flag for a failure, so the model is told in words.
  return { role: "tool", toolCallId, content: joinContents([is_error ? "Error: " : "", ...contents]) };
}

function thinkingOf({ thinking, signature }: Block): string {
  return signature?.startsWith(SEALED) ? Buffer.from(signature.slice(SEALED.length), "base64").toString() : thinking;
}

/** A user's turn holds the results of calls, which become messages of their own before it. */
function turnOf({ role, content }: Body["messages"][number], index: number): ChatMessage[] {
  if (typeof content === "string") return [{ role, content }];
  const results: ChatMessage[] = [];
  const toolCalls: ToolCall[] = [];
  const contents: ChatMessage["content"][] = [];
  let reasoning = "";
  for (const [place, block] of content.entries()) {
    const at = `messages[${index}].content[${place}]`;
    if (block.type === "tool_result") results.push(resultOf(block, at));
    else if (block.type === "tool_use") toolCalls.push({ id: block.id, name: block.name, arguments: block.input });
    else if (block.type === "thinking") reasoning += thinkingOf(block);
    // Only Anthropic can read redacted thinking.
    else if (block.type !== "redacted_thinking") contents.push(contentOfBlock(block, at));
  }
  const own = joinContents(contents);
  return results.length > 0 && own === "" ? results : [...results, { role, content: own, reasoning, toolCalls }];
}

function messagesOf({ system, messages }: Body): ChatMessage[] {
  const texts =
    typeof system === "string" ? [system] : system.map((part, index) => textOfPart(part, `system[${index}]`));
  const instructions = texts.filter((text) => typeof system === "string" || !text.startsWith(BILLING_LINE)).join("");
  const turns = [...(instructions ? [{ role: "system", content: instructions }] : []), ...messages.flatMap(turnOf)];
  // The API takes turns in a row by the same speaker for one, and many templates insist on that.
  return joinRuns(turns, ["user", "assistant"], "\n\n");
}

/** A deferred tool is offered once a result has referred to it. */
function toolOptionsOf({ tools, tool_choice: choice, messages }: Body): ChatOptions {
  const blocksOf = <Part>(content: string | readonly Part[] | null | undefined): readonly Part[] =>
    typeof content === "string" ? [] : (content ?? []);
  const parts = messages.flatMap(({ content }) => blocksOf(content)).flatMap(({ content }) => blocksOf(content));
  const referred = new Set(parts.map(({ tool_name }) => tool_name));
  const offered = tools.flatMap((tool, index) => {
    if (tool.type && tool.type !== "custom") throw unsupported(`tools[${index}]`, tool.type);
    return tool.defer_loading && !referred.has(tool.name) ? [] : toolOf({ ...tool, parameters: tool.input_schema });
  });
  const wish = choice.type === "tool" ? { name: choice.name } : choice.type === "any" ? "required" : choice.type;
  return toolOptions(offered, wish, !choice.disable_parallel_tool_use);
}

export function requestOf(body: Body): AnswerRequest {
  // Templates drop earlier thinking themselves.
  const edit = body.context_management?.edits.find(({ type }) => !type.startsWith("clear_thinking"));
  if (edit) throw unsupported("context_management", edit.type);
  const { effort, format = body.output_format } = readParameters(body.output_config, OUTPUT_CONFIG, "output_config");
  return {
    model: body.model,
    prompts: [messagesOf(body)],
    defaults: { thinking: false },
    options: {
      ...toolOptionsOf(body),
      ...effortOptions(effort),
      thinking: body.thinking && body.thinking.type !== "disabled",
      schema: format?.schema,
      maxTokens: body.max_tokens,
      stop: body.stop_sequences,
      temperature: body.temperature,
      topP: body.top_p,
      topK: body.top_k,
    },
  };
}

/** In this API a last turn of the assistant's is the start of its answer. Answering after it would be another thing. */
export function refusePrefill({ messages }: Body): void {
  if (messages.at(-1)?.role !== "assistant") return;
  throw invalid(`messages[${messages.length - 1}]`, "an answer cannot go on from a prefill; end with the user's turn");
}
