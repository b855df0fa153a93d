import { type ChatMessage, type ContentPart, stringifyJson } from "@plumbline/llm";
import { z } from "zod";
import { invalid, JSON_OBJECT, unsupported } from "../http/parameters.js";
import { notSent, SENT_IMAGE, type SentImage } from "../http/sent-image.js";

/** A call's arguments as JSON text, which may have been cut short, whether they come as that or as an object. */
export const ARGUMENTS = z
  .union([z.string(), JSON_OBJECT], "expected a text or an object")
  .nullish()
  .transform((given) => (typeof given === "string" ? given : given ? stringifyJson(given) : ""));

export const TEXT_PART = z.object({ type: z.string(), text: z.string().nullish(), refusal: z.string().nullish() });

/** Chat completions wrap the URL in an object, and the Responses API does not. Clients mix the two up. */
export const OPENAI_PART = TEXT_PART.extend({
  image_url: z
    .union([SENT_IMAGE, z.object({ url: SENT_IMAGE }).transform(({ url }) => url)], "expected a URL")
    .nullish(),
  file_id: z.unknown().optional(),
});

type Content = ChatMessage["content"];

const TEXT_TYPES = ["text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"];

/** Parts are joined with nothing between them, as the templates that take parts do. `at` names the list. */
export function textOf(content: string | readonly z.output<typeof TEXT_PART>[] | null | undefined, at: string): string {
  if (typeof content === "string") return content;
  return (content ?? []).map((part, index) => textOfPart(part, `${at}[${index}]`)).join("");
}

export function textOfPart({ type, text, refusal }: z.output<typeof TEXT_PART>, at: string): string {
  if (!TEXT_TYPES.includes(type)) throw unsupported(at, type);
  const own = type === "refusal" ? refusal : text;
  if (typeof own === "string") return own;
  throw invalid(at, `it has no ${type === "refusal" ? type : "text"}`);
}

export function partsOf(content: Content): readonly ContentPart[] {
  return typeof content === "string" ? [{ type: "text", text: content }] : content;
}

/** The text alone. */
export function wordsOf(content: Content): string {
  return partsOf(content)
    .map((part) => (part.type === "text" ? part.text : ""))
    .join("");
}

/** Those that are not empty, one after another. It is a text unless there is an image. */
export function joinContents(contents: readonly Content[], between = ""): Content {
  const filled = contents.filter(({ length }) => length > 0);
  if (filled.every((content) => typeof content === "string")) return filled.join(between);
  return filled.flatMap((content, index) => [...partsOf(index > 0 ? between : []), ...partsOf(content)]);
}

export function contentOfPart(part: z.output<typeof OPENAI_PART>, at: string): Content {
  if (part.type !== "image_url" && part.type !== "input_image") return textOfPart(part, at);
  if (part.image_url) return [{ type: "image", image: part.image_url.bytes(`${at}.image_url`, "url") }];
  throw part.file_id ? notSent(`${at}.file_id`, "an uploaded file") : invalid(at, "it has no image_url");
}

/** `at` names the list. */
export function contentOf(
  content: string | readonly z.output<typeof OPENAI_PART>[] | null | undefined,
  at: string,
): Content {
  if (typeof content === "string") return content;
  return joinContents((content ?? []).map((part, index) => contentOfPart(part, `${at}[${index}]`)));
}

/** Ollama's form: bare base64 beside the text, which the model reads after the images. */
export function withImages(text: Content, images: readonly SentImage[] | null | undefined, at: string): Content {
  const parts = (images ?? []).map((each, index) => ({
    type: "image" as const,
    image: each.bytes(`${at}[${index}]`, "base64"),
  }));
  return joinContents([parts, text]);
}

/** For the APIs whose calls have no ids. A result answers the earliest open call of its `name`, or of any name. */
export function withCallIds(messages: readonly ChatMessage[]): ChatMessage[] {
  let open: { readonly id: string; readonly name: string }[] = [];
  let count = 0;
  return messages.map((message) => {
    if (message.toolCalls) {
      const toolCalls = message.toolCalls.map((call) => ({ ...call, id: call.id || `call_${count++}` }));
      open = [...toolCalls];
      return { ...message, toolCalls };
    }
    if (message.role !== "tool" || message.toolCallId) return message;
    const named = message.name === undefined ? 0 : open.findIndex(({ name }) => name === message.name);
    return { ...message, toolCallId: open.splice(Math.max(0, named), 1)[0]?.id };
  });
}

/** Makes one message of each run of messages by one of these roles. */
export function joinRuns(messages: readonly ChatMessage[], roles: readonly string[], between: string): ChatMessage[] {
  const runs: ChatMessage[][] = [];
  for (const message of messages) {
    const run = runs.at(-1);
    if (run?.[0].role === message.role && roles.includes(message.role)) run.push(message);
    else runs.push([message]);
  }
  return runs.map((run) => ({
    ...run[0],
    content: joinContents(
      run.map(({ content }) => content),
      between,
    ),
    reasoning: run.map(({ reasoning }) => reasoning).join(""),
    toolCalls: run.flatMap(({ toolCalls = [] }) => toolCalls),
  }));
}
