import { isDeepStrictEqual } from "node:util";
import { expect } from "vitest";
import { encodeChat } from "../../src/chat/prompt.js";
import { chatReply } from "../../src/chat/reply.js";
import type { Reply } from "../../src/generation/reply.js";
import { compile, matches } from "../../src/grammar/matcher.js";
import { type Term, value } from "../../src/grammar/terms.js";
import type { ChatMessage, ChatOptions } from "../../src/index.js";
import { detokenize } from "../../src/text/detokenizer.js";
import { goldenFolder, tokenizerOf } from "../text-sources.js";

export const tokenizer = await tokenizerOf(goldenFolder("qwen2"));
export const QUESTION = [{ role: "user", content: "Go" }];

export function encode(options: ChatOptions, messages: readonly ChatMessage[] = QUESTION) {
  return encodeChat(tokenizer, { namedTokens: { bos_token: "<s>", eos_token: "</s>" } }, messages, options);
}

export async function promptOf(options: ChatOptions, messages?: readonly ChatMessage[]): Promise<string> {
  return detokenize(tokenizer, (await encode(options, messages)).tokens);
}

/** Makes replies to one prompt, whose grammar has been compiled. */
export async function repliesTo(options: ChatOptions): Promise<() => Promise<Reply>> {
  const prompt = await encode(options);
  return async () => {
    const reply = await chatReply(prompt, options.schema && value(options.schema));
    if (reply.grammar) await compile(reply.grammar.term);
    return reply;
  };
}

export async function allows(options: ChatOptions, text: string): Promise<boolean> {
  const { grammar } = await (await repliesTo(options))();
  return matches(grammar?.term as Term, text);
}

export function read({ reader }: Reply, pieces: readonly string[]) {
  const deltas = pieces.map((piece, index) => reader.push(piece, { last: index === pieces.length - 1 }));
  const calls: { name?: string; arguments: string }[] = [];
  for (const { index, name, arguments: more } of deltas.flatMap(({ toolCalls }) => toolCalls)) {
    calls[index] ??= { name, arguments: "" };
    calls[index].arguments += more;
  }
  const all = (field: "text" | "reasoning") => deltas.map((delta) => delta[field]).join("");
  return { text: all("text"), reasoning: all("reasoning"), calls };
}

interface Expected {
  readonly text?: string;
  readonly reasoning?: string;
  readonly calls?: readonly { readonly name: string; readonly arguments: unknown }[];
}

/** The grammar allows the answer, and it reads the same a character at a time, and cut in two at every position. */
export async function expectReadBack(options: ChatOptions, written: string, expected: Expected, cuts = "every") {
  const next = await repliesTo(options);
  const { grammar } = await next();
  if (grammar) expect(await matches(grammar.term, written), `the grammar allows ${JSON.stringify(written)}`).toBe(true);
  const characters = [...written];
  const halves = (at: number) => [characters.slice(0, at).join(""), characters.slice(at).join("")];
  const whole = read(await next(), [written]);
  const calls = whole.calls.map((call) => ({ ...call, arguments: JSON.parse(call.arguments) }));
  expect({ ...whole, calls }).toEqual({ text: "", reasoning: "", calls: [], ...expected });
  for (const pieces of [characters, ...(cuts === "every" ? [...characters.keys()].map(halves) : [])]) {
    const result = read(await next(), pieces);
    if (!isDeepStrictEqual(result, whole)) expect(result, JSON.stringify(pieces)).toEqual(whole);
  }
}
