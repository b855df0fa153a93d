import type { Chunk, TokenLogprob } from "@plumbline/llm";

/** OpenAI's stand-in for the logarithm of 0, which JSON cannot hold. */
const VERY_UNLIKELY = -9999;

interface Entry {
  readonly token: string;
  readonly logprob: number;
  readonly bytes: readonly number[];
}

function entryOf({ bytes = [], logprob = 0 }: Chunk | TokenLogprob): Entry {
  return { token: Buffer.from(bytes).toString(), logprob: Math.max(logprob, VERY_UNLIKELY), bytes };
}

export function chatLogprobs(chunks: readonly Chunk[]): object {
  const content = chunks.map((chunk) => ({ ...entryOf(chunk), top_logprobs: chunk.topLogprobs?.map(entryOf) ?? [] }));
  return { content, refusal: null };
}

/** Texts are keys here, so a token that is part of a character is spelt as OpenAI spells it: `bytes:\xe2\x80`. */
function spelt({ token, bytes }: Entry): string {
  if (Buffer.from(token).equals(Buffer.from(bytes))) return token;
  return `bytes:${Buffer.from(bytes).toString("hex").replace(/../g, "\\x$&")}`;
}

/** `offset` is where the first chunk's text starts, counted from the start of the prompt. */
export function completionLogprobs(chunks: readonly Chunk[], offset: number): object {
  const offsets: number[] = [];
  let next = offset;
  for (const { text } of chunks) {
    offsets.push(next);
    next += text.length;
  }
  const chosen = chunks.map(entryOf);
  // The token that was chosen is always among them.
  const likeliest = chunks.map((chunk) => [...(chunk.topLogprobs ?? []), chunk].map(entryOf));
  return {
    tokens: chosen.map(spelt),
    token_logprobs: chosen.map((entry) => entry.logprob),
    top_logprobs: likeliest.map((entries) => Object.fromEntries(entries.map((entry) => [spelt(entry), entry.logprob]))),
    text_offset: offsets,
  };
}
