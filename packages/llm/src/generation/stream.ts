import type { GenerateResult } from "@plumbline/executor";
import type { Detokenizer } from "../text/detokenizer.js";
import { StopStrings } from "./stop-strings.js";

/** One token. Its text is empty while a character is unfinished or a stop string may be starting. */
export interface Chunk {
  readonly token: number;
  readonly text: string;
}

export interface GenerationResult {
  /** The chunks' texts, joined. */
  readonly text: string;
  /** `stop`: an end token or a stop string. `length`: `maxTokens` or a full context. `abort`: a signal or a `break`. */
  readonly finishReason: "stop" | "length" | "abort";
  readonly usage: {
    readonly promptTokens: number;
    /** How many of the prompt's tokens were already in the cache; not known after a stop string or an abort. */
    readonly cachedTokens: number | undefined;
    readonly completionTokens: number;
  };
  readonly timings: {
    /** Until the first token. */
    readonly promptMs: number;
    /** From the first token to the last. */
    readonly decodeMs: number;
  };
}

/** An answer as it is generated. Work starts when it is first read, and errors are thrown from there. */
export interface Generation extends AsyncGenerator<Chunk, void, undefined> {
  /** Set when the stream ends, unless by an error. */
  readonly result: GenerationResult | undefined;
}

/** A request that the engine has taken. */
export interface Request {
  readonly tokens: AsyncGenerator<number, GenerateResult>;
  readonly promptTokens: number;
  /** Absent if the model has no tokenizer; then every text is empty. */
  readonly detokenizer: Detokenizer | undefined;
  readonly stop: readonly string[];
  readonly signal: AbortSignal | undefined;
}

export function startGeneration(begin: () => Promise<Request>): Generation {
  const generation = Object.assign(run(), { result: undefined as GenerationResult | undefined });
  async function* run(): AsyncGenerator<Chunk, void, undefined> {
    yield* streamChunks(await begin(), (result) => {
      generation.result = result;
    });
  }
  return generation;
}

async function* streamChunks(request: Request, onEnd: (result: GenerationResult) => void): AsyncGenerator<Chunk> {
  const { tokens, promptTokens, detokenizer, signal } = request;
  const stops = new StopStrings(request.stop);
  const started = performance.now();
  const arrivals: number[] = [];
  let text = "";
  let completionTokens = 0;
  let cachedTokens: number | undefined;
  let finishReason: GenerationResult["finishReason"] | undefined = "abort";

  function emit(chunk: Chunk): Chunk {
    signal?.throwIfAborted();
    text += chunk.text;
    completionTokens++;
    return chunk;
  }

  try {
    // Text that is held back must leave with the last token, so its chunk waits to see whether another follows.
    let waiting: Chunk | undefined;
    let next = await tokens.next();
    for (; !next.done; next = await tokens.next()) {
      arrivals.push(performance.now());
      if (waiting) yield emit(waiting);
      waiting = { token: next.value, text: stops.push(detokenizer?.push(next.value) ?? "") };
      if (stops.stopped) break;
      if (stops.holding || detokenizer?.holding) continue;
      yield emit(waiting);
      waiting = undefined;
    }
    const rest = stops.push(detokenizer?.flush() ?? "") + stops.flush();
    if (waiting) yield emit({ token: waiting.token, text: waiting.text + rest });
    finishReason = next.done && !stops.stopped ? next.value.finishReason : "stop";
    if (next.done) cachedTokens = next.value.cachedTokens;
  } catch (error) {
    if (!signal?.aborted) finishReason = undefined;
    throw error;
  } finally {
    await tokens.return({ finishReason: "stop", cachedTokens: 0 });
    const first = arrivals[0] ?? performance.now();
    const timings = { promptMs: first - started, decodeMs: (arrivals.at(-1) ?? first) - first };
    if (finishReason) onEnd({ text, finishReason, usage: { promptTokens, cachedTokens, completionTokens }, timings });
  }
}
