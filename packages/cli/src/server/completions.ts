import type { Chunk, Generation } from "@plumbline/llm";
import { z } from "zod";
import { answer, type Choice, type Kind } from "./choices.js";
import type { Exchange } from "./exchange.js";
import { completionLogprobs } from "./logprobs.js";
import { modelFor } from "./models.js";
import { invalid, readParameters, TEXTS_OR_TOKENS, unsupported } from "./parameters.js";
import { MAX_CHOICES, MAX_TOP_LOGPROBS, optionsOf, SAMPLING } from "./sampling.js";

const KIND: Kind = { idPrefix: "cmpl", whole: "text_completion", piece: "text_completion" };
const DEFAULT_MAX_TOKENS = 16;

const COMPLETIONS = SAMPLING.extend({
  prompt: TEXTS_OR_TOKENS,
  max_tokens: SAMPLING.shape.max_tokens.default(DEFAULT_MAX_TOKENS),
  echo: z.boolean().default(false),
  logprobs: z.int().min(0).max(MAX_TOP_LOGPROBS).optional(),
});

function choiceOf(generation: Generation, prompt: string, { echo, logprobs }: z.output<typeof COMPLETIONS>): Choice {
  const logprobsOf = (chunks: readonly Chunk[], offset: number): object | null =>
    logprobs === undefined ? null : completionLogprobs(chunks, offset);
  let streamed = prompt.length;
  return {
    generation,
    opening: echo ? { text: prompt } : undefined,
    piece(chunk) {
      const piece = { text: chunk.text, logprobs: logprobsOf([chunk], streamed) };
      streamed += chunk.text.length;
      return piece.text !== "" || piece.logprobs ? piece : undefined;
    },
    closing: { text: "" },
    whole: ({ text }, chunks) => ({ text: echo ? prompt + text : text, logprobs: logprobsOf(chunks, prompt.length) }),
  };
}

export async function completions(exchange: Exchange): Promise<Response> {
  const body = readParameters(exchange.bytes, COMPLETIONS);
  const { echo, logprobs, n } = body;
  if (echo && logprobs !== undefined) throw unsupported("echo", "echo with logprobs");
  if (body.prompt.length * n > MAX_CHOICES) {
    throw invalid("prompt", `it asks for ${body.prompt.length * n} completions; the limit is ${MAX_CHOICES}`);
  }
  const { name, model } = modelFor(exchange.models, body.model, "generate");
  const { signal } = exchange.visit;

  const choices: Choice[] = [];
  for (const prompt of body.prompt) {
    // Ids are spelt out only if the answer needs that, since a model can be without a tokenizer.
    const text = typeof prompt === "string" ? prompt : echo ? await model.detokenize(prompt) : "";
    for (let index = 0; index < n; index++) {
      const options = { ...optionsOf(body, model.vocabularySize, index), logprobs, signal };
      choices.push(choiceOf(model.generate(prompt, options), text, body));
    }
  }
  return answer(exchange, KIND, name, body, choices);
}
