import { LlmError } from "../base/errors.js";
import { inSlices } from "../base/slices.js";
import type { TextSource } from "../formats/source.js";
import { buildTokenizer, readText } from "../text/read.js";

/** llama.cpp's length of a chunk, for perplexity and for importance. */
export const CHUNK_TOKENS = 512;

export interface TokenizedText {
  readonly ids: readonly number[];
  readonly bos: number | undefined;
}

/** A text's ids, with anything that looks like a control token read as text. */
export async function tokenizeText(source: TextSource, text: string): Promise<TokenizedText> {
  const { tokenizer: spec } = await readText(source, true);
  if (!spec) {
    const fix = "use a copy that has one (tokenizer.json beside safetensors).";
    throw new LlmError("no-tokenizer", "The model has no tokenizer, so it cannot read the text.", fix);
  }
  const tokenizer = await buildTokenizer(spec);
  return { ids: await inSlices(tokenizer.encoding(tokenizer.guard.hide(text), { guarded: true })), bos: tokenizer.bos };
}

/** The whole chunks of a text. As in llama.cpp, BOS takes the place of each one's first token if the model wants it. */
export function chunksOf({ ids, bos }: TokenizedText, length: number): number[][] {
  return Array.from({ length: Math.floor(ids.length / length) }, (_, index) => {
    const [first, ...rest] = ids.slice(index * length, (index + 1) * length);
    return [bos ?? first, ...rest];
  });
}
