import { randomUUID } from "node:crypto";
import type { Chunk, Generation, GenerationResult } from "@plumbline/llm";
import { eventStream, type Send } from "./event-stream.js";
import { type Exchange, unixTime } from "./exchange.js";
import type { Sampling } from "./sampling.js";

/** One answer under way, and how its endpoint words it. */
export interface Choice {
  readonly generation: Generation;
  /** For a stream: the fields of its first event, of a token's if that says anything, and of its last. */
  readonly opening: object | undefined;
  piece(chunk: Chunk): object | undefined;
  readonly closing: object;
  /** For a response in one piece. */
  whole(result: GenerationResult, chunks: readonly Chunk[]): object;
}

/** The names that an endpoint gives its responses. */
export interface Kind {
  readonly idPrefix: string;
  readonly whole: string;
  readonly piece: string;
}

function finishReasonOf({ finishReason }: GenerationResult): string {
  return finishReason === "tool-calls" ? "tool_calls" : finishReason;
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

/** Runs all of a request's choices at once, and answers with them whole or as a stream. */
export async function answer(
  { c, visit, metrics, report }: Exchange,
  kind: Kind,
  model: string,
  body: Sampling,
  choices: readonly Choice[],
): Promise<Response> {
  visit.enqueue(model, choices.length);
  const head = { id: `${kind.idPrefix}-${randomUUID().replaceAll("-", "")}`, created: unixTime(), model };

  const firstTokens: Promise<void>[] = [];

  /** A prompt's other answers wait for the first's first token: it is then cached, and a bad one fails only once. */
  async function run(index: number, onChunk: (chunk: Chunk) => void): Promise<GenerationResult> {
    const { generation } = choices[index];
    let onToken = (): void => {};
    firstTokens[index] = new Promise((resolve) => {
      onToken = resolve;
    });
    if (index % body.n > 0) await firstTokens[index - (index % body.n)];
    try {
      for await (const chunk of generation) {
        onToken();
        onChunk(chunk);
      }
    } finally {
      if (generation.result) metrics.countAnswer(model, generation.result);
    }
    onToken();
    return generation.collect();
  }

  if (!body.stream) {
    const chunks = choices.map((): Chunk[] => []);
    const results = await Promise.all(choices.map((_, index) => run(index, (chunk) => chunks[index].push(chunk))));
    const whole = results.map((result, index) => ({
      index,
      ...choices[index].whole(result, chunks[index]),
      finish_reason: finishReasonOf(result),
    }));
    return c.json({ ...head, object: kind.whole, choices: whole, usage: usageOf(results, body.n) });
  }

  const wantsUsage = body.stream_options?.include_usage;
  const event = { ...head, object: kind.piece, ...(wantsUsage && { usage: null }) };

  async function stream(choice: Choice, index: number, send: Send): Promise<GenerationResult> {
    // The opening waits for the first token, so that a refusal can still be an HTTP error.
    let { opening } = choice;
    function say(fields: object | undefined, finishReason: string | null = null): void {
      const blank = { index, logprobs: null, finish_reason: null };
      if (opening) send({ ...event, choices: [{ ...blank, ...opening }] });
      if (fields) send({ ...event, choices: [{ ...blank, ...fields, finish_reason: finishReason }] });
      opening = undefined;
    }
    const result = await run(index, (chunk) => say(choice.piece(chunk)));
    say(choice.closing, finishReasonOf(result));
    return result;
  }

  async function produce(send: Send): Promise<void> {
    const results = await Promise.all(choices.map((choice, index) => stream(choice, index, send)));
    if (wantsUsage) send({ ...event, choices: [], usage: usageOf(results, body.n) });
  }
  return eventStream(c, produce, report);
}
