import type { Chunk, GenerationResult } from "@plumbline/llm";
import type { Answers } from "../../core/answers.js";
import { type Exchange, newId, type Reply, unixTime } from "../../core/exchange.js";
import { DATA_EVENTS, eventStream, type Send } from "../../http/event-stream.js";
import { lazyList } from "../../http/json-text.js";
import { errorBody } from "./errors.js";
import type { Sampling } from "./sampling.js";

/** How an endpoint words its choices. Each function gives the fields of the one with this index. */
export interface Wording {
  readonly idPrefix: string;
  /** The `object` of a whole response, and of a stream's events. */
  readonly objects: readonly [whole: string, piece: string];
  /** The finish reason of an answer that ends in calls. */
  readonly called?: string;
  /** For a stream: the events before the first token. */
  opening(index: number): readonly object[];
  /** Hears of each token, streamed or not, and gives its event if that says anything. */
  piece(chunk: Chunk, index: number): object | undefined;
  readonly closing: object;
  whole(result: GenerationResult, index: number): object;
}

/** A prompt counts once, however many answers it has. */
function usageOf(results: readonly GenerationResult[], n: number): object {
  const sum = (some: readonly GenerationResult[], count: keyof GenerationResult["usage"]): number =>
    some.reduce((total, { usage }) => total + usage[count], 0);
  const prompts = results.filter((_, index) => index % n === 0);
  const promptTokens = sum(prompts, "promptTokens");
  const completionTokens = sum(results, "completionTokens");
  return {
    prompt_tokens: promptTokens,
    completion_tokens: completionTokens,
    total_tokens: promptTokens + completionTokens,
    prompt_tokens_details: { cached_tokens: sum(prompts, "cachedTokens") },
    completion_tokens_details: { reasoning_tokens: sum(results, "reasoningTokens") },
  };
}

/** Answers with all of a request's choices, whole or as a stream. */
export async function replyWithChoices(
  { c, report }: Exchange,
  body: Sampling,
  { name, run }: Answers,
  wording: Wording,
): Promise<Reply> {
  const { idPrefix, objects, called } = wording;
  const head = { id: newId(idPrefix), object: objects[Number(body.stream)], created: unixTime(), model: name };
  const reasonOf = ({ finishReason }: GenerationResult): unknown =>
    finishReason === "tool-calls" ? called : finishReason;

  if (!body.stream) {
    const results = await run((event, index) => event.type === "token" && wording.piece(event.chunk, index));
    const choices = lazyList(results, (result, index) => ({
      index,
      ...wording.whole(result, index),
      finish_reason: reasonOf(result),
    }));
    return { ...head, choices, usage: usageOf(results, body.n) };
  }

  const wantsUsage = body.stream_options?.include_usage ?? body.usage?.include;
  async function produce(send: Send): Promise<void> {
    const results = await run((event, index) => {
      function say(fields: object | undefined): void {
        const choices = [{ index, logprobs: null, finish_reason: null, ...fields }];
        if (fields) send({ ...head, ...(wantsUsage && { usage: null }), choices });
      }
      if (event.type === "start") wording.opening(index).forEach(say);
      if (event.type === "token") say(wording.piece(event.chunk, index));
      if (event.type === "end") say({ ...wording.closing, finish_reason: reasonOf(event.result) });
    });
    if (wantsUsage) send({ ...head, choices: [], usage: usageOf(results, body.n) });
  }
  return eventStream(c, DATA_EVENTS, produce, (error) => errorBody(report(error)));
}
