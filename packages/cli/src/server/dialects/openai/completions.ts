import { setImmediate as pause } from "node:timers/promises";
import type { ChatOptions, Chunk, Model, TokenLogprob } from "@plumbline/llm";
import { z } from "zod";
import { MAX_LOGPROBS, prepareAnswers } from "../../core/answers.js";
import type { Exchange, Reply } from "../../core/exchange.js";
import { finite, scoresOf } from "../../core/logprobs.js";
import { FIELDS } from "../../core/request.js";
import { lazyList } from "../../http/json-text.js";
import { invalid, textsOrTokens } from "../../http/parameters.js";
import { replyWithChoices } from "./choices.js";
import { MAX_CHOICES, PASSED_OVER, requestOf, SAMPLING } from "./sampling.js";

const DEFAULT_MAX_TOKENS = 16;

const COMPLETIONS = {
  ...PASSED_OVER,
  schema: SAMPLING.extend({
    prompt: textsOrTokens(MAX_CHOICES),
    echo: z.boolean().default(false),
    logprobs: FIELDS.top_logprobs,
  }),
};

/** A token and its place in the text, counted from the start of the prompt. A prompt's first has no scores. */
interface Placed {
  readonly bytes: readonly number[];
  readonly offset: number;
  readonly logprob?: number;
  readonly topLogprobs?: readonly TokenLogprob[];
}

/** Texts are keys here, so a token that is part of a character is spelt as OpenAI spells it: `bytes:\xe2\x80`. */
function spelt({ bytes }: Pick<Placed, "bytes">): string {
  const own = Buffer.from(bytes);
  const text = own.toString();
  return Buffer.from(text).equals(own) ? text : `bytes:${own.toString("hex").replace(/../g, "\\x$&")}`;
}

function logprobsOf(tokens: readonly Placed[]): object {
  // The token that was chosen is always among them.
  const likeliest = ({ bytes, logprob, topLogprobs = [] }: Placed): object | null =>
    logprob === undefined
      ? null
      : Object.fromEntries([...topLogprobs, { bytes, logprob }].map((each) => [spelt(each), finite(each.logprob)]));
  return {
    tokens: lazyList(tokens, spelt),
    token_logprobs: lazyList(tokens, ({ logprob }) => (logprob === undefined ? null : finite(logprob))),
    top_logprobs: lazyList(tokens, likeliest),
    text_offset: lazyList(tokens, ({ offset }) => offset),
  };
}

async function scorePrompt(
  model: Model,
  ids: readonly number[],
  text: string,
  top: number,
  { lora, signal }: Pick<ChatOptions, "lora" | "signal">,
): Promise<Placed[]> {
  const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });
  let next = 0;
  function place(token: Omit<Placed, "offset">): Placed {
    const offset = next;
    // BOS, and a space that the tokenizer puts first, are not in the text.
    const own = utf8.decode(Uint8Array.from(token.bytes), { stream: true });
    next +=
      [own, own.trimStart()].find((each) => text.startsWith(each, offset))?.length ?? (offset > 0 ? own.length : 0);
    return { ...token, offset };
  }
  const [first = []] = await model.tokenBytes(ids.slice(0, 1));
  const placed = [place({ bytes: [...first] })];
  for await (const token of model.logprobs(ids, { top, lora, signal })) {
    placed.push(place(token));
    await pause();
  }
  return placed;
}

export async function completions(exchange: Exchange): Promise<Reply> {
  const body = await exchange.read(COMPLETIONS);
  const { prompt: given, echo, logprobs: top, n, stream } = body;
  if (given.length * n > MAX_CHOICES) {
    throw invalid("prompt", `it asks for ${given.length * n} completions; the limit is ${MAX_CHOICES}`);
  }
  const answers = await prepareAnswers(exchange, requestOf(body, given, { logprobs: top }, DEFAULT_MAX_TOKENS));
  const { model, prompts } = answers;
  const isScored = echo && top !== undefined;
  const count = isScored ? prompts.reduce((sum, { tokens }) => sum + tokens.length * n * (top + 1), 0) : 0;
  if (count > MAX_LOGPROBS)
    throw invalid("echo", `it asks for ${count} log-probabilities; the limit is ${MAX_LOGPROBS}`);

  const choices: { readonly echoed: string; readonly tokens: Placed[]; offset: number }[] = [];
  for (const [index, prompt] of given.entries()) {
    // Ids are spelt out only if the answer needs that, since a model can be without a tokenizer.
    const text = typeof prompt === "string" ? prompt : echo ? await model.detokenize(prompt) : "";
    const scored = isScored ? await scorePrompt(model, prompts[index].tokens, text, top, answers.options) : [];
    for (let each = 0; each < n; each++)
      choices.push({ echoed: echo ? text : "", tokens: [...scored], offset: text.length });
  }

  function piece(chunk: Chunk, index: number): object | undefined {
    const { text } = chunk;
    if (top === undefined) return text === "" ? undefined : { text };
    const choice = choices[index];
    const token = { ...scoresOf(chunk), offset: choice.offset };
    choice.offset += text.length;
    if (stream) return { text, logprobs: logprobsOf([token]) };
    choice.tokens.push(token);
    return undefined;
  }

  return replyWithChoices(exchange, body, answers, {
    idPrefix: "cmpl-",
    objects: ["text_completion", "text_completion"],
    opening(index) {
      const { echoed, tokens } = choices[index];
      return echo ? [{ text: echoed, logprobs: isScored ? logprobsOf(tokens) : null }] : [];
    },
    piece,
    closing: { text: "" },
    whole({ text }, index) {
      const { echoed, tokens } = choices[index];
      return { text: echoed + text, logprobs: top === undefined ? null : logprobsOf(tokens) };
    },
  });
}
