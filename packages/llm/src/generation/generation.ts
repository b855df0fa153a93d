import { LlmError } from "../base/errors.js";
import type { Chunk, Generation, GenerationResult } from "./result.js";

/** Gives a stream of chunks its `result` and `collect`. `stream` must do nothing until it is read. */
export function asGeneration<Output>(
  stream: (onEnd: (result: GenerationResult) => void) => AsyncGenerator<Chunk, void, undefined>,
): Generation<Output> {
  const chunks = stream((result) => {
    generation.result = result as GenerationResult<Output>;
  });
  const generation = Object.assign(chunks, { result: undefined as GenerationResult<Output> | undefined, collect });
  async function collect(): Promise<GenerationResult<Output>> {
    for await (const _chunk of generation);
    if (generation.result) return generation.result;
    throw new LlmError("no-result", "This stream failed, or was closed before it began.", "make a new request.");
  }
  return generation;
}
