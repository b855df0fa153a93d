import type { ChosenLogprob, Chunk, TokenLogprob } from "@plumbline/llm";

/** OpenAI's stand-in for the logarithm of 0, which JSON cannot hold. */
const VERY_UNLIKELY = -9999;

export function finite(logprob: number): number {
  return Math.max(logprob, VERY_UNLIKELY);
}

/** The scores of a chunk whose request asked for them. */
export function scoresOf({ token, bytes = [], logprob = 0, topLogprobs = [] }: Chunk): ChosenLogprob {
  return { token, text: Buffer.from(bytes).toString(), bytes, logprob, topLogprobs };
}

function entryOf({ text, logprob, bytes }: TokenLogprob): object {
  return { token: text, logprob: finite(logprob), bytes };
}

/** As OpenAI's chat and Ollama both list a token. */
export function logprobEntry(chosen: ChosenLogprob): object {
  return { ...entryOf(chosen), top_logprobs: chosen.topLogprobs.map(entryOf) };
}
