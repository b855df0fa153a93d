import type { GenerateResult } from "@plumbline/executor/internal";
import { asGeneration } from "./generation.js";
import type { Chunk, Generation, GenerationResult } from "./result.js";
import { Transcript, type Transcription } from "./transcript.js";

/** A request that is ready for the engine. */
export interface Request extends Transcription {
  /** However the tokens end, `onEnd` hears how many of the prompt's were cached. */
  start(onEnd: (cachedTokens: number) => void): AsyncGenerator<number, GenerateResult>;
  readonly promptTokens: number;
  /** Makes the result's object from a finished text. */
  readonly parse?: (text: string) => Promise<unknown>;
  readonly signal: AbortSignal | undefined;
}

export function startGeneration<Output>(begin: () => Promise<Request>): Generation<Output> {
  return asGeneration(async function* (onEnd) {
    yield* streamChunks(await begin(), onEnd);
  });
}

async function* streamChunks(request: Request, onEnd: (result: GenerationResult) => void): AsyncGenerator<Chunk> {
  const { promptTokens, signal } = request;
  const transcript = new Transcript(request);
  const started = performance.now();
  const arrivals: number[] = [];
  let cachedTokens = 0;
  let parsed: { object: unknown } | undefined;
  let finishReason: GenerationResult["finishReason"] | undefined = "abort";
  const tokens = request.start((count) => {
    cachedTokens = count;
  });

  function release(): Chunk {
    signal?.throwIfAborted();
    return transcript.release();
  }

  try {
    let next = await tokens.next();
    for (; !next.done; next = await tokens.next()) {
      arrivals.push(performance.now());
      if (transcript.hasPending) yield release();
      transcript.push(next.value);
      if (transcript.stopped) break;
      if (!transcript.holding) yield release();
    }
    transcript.end();
    if (transcript.hasPending) yield release();
    const ending = next.done && !transcript.stopped ? next.value.finishReason : "stop";
    finishReason = ending === "stop" && transcript.contents.toolCalls.length > 0 ? "tool-calls" : ending;
    if (finishReason === "stop" && request.parse) parsed = { object: await request.parse(transcript.contents.text) };
  } catch (error) {
    if (!signal?.aborted) finishReason = undefined;
    throw error;
  } finally {
    await tokens.return({ finishReason: "stop", cachedTokens });
    const first = arrivals[0] ?? performance.now();
    const timings = { promptMs: first - started, decodeMs: (arrivals.at(-1) ?? first) - first };
    const usage = { promptTokens, cachedTokens, ...transcript.usage };
    if (finishReason) onEnd({ ...transcript.contents, ...parsed, finishReason, usage, timings });
  }
}
