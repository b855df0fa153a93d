import { PlumblineError } from "@plumbline/vocab";
import { LlmError, quote } from "../base/errors.js";
import type { TextSource } from "../formats/source.js";
import { textFromFiles } from "./from-files.js";
import { textFromGguf } from "./from-gguf.js";
import type { TextSpec, TokenizerSpec } from "./spec.js";
import type { Tokenizer } from "./tokenizer.js";

/** Reads enough to refuse an unsupported tokenizer, without building it. */
export function readText(source: TextSource, withTokenizer: boolean): Promise<TextSpec> {
  return blamingTheFile(async () => {
    const spec =
      source.kind === "gguf"
        ? textFromGguf(source.metadata, withTokenizer)
        : await textFromFiles(source, withTokenizer);
    return { ...spec, endTokens: [...new Set(spec.endTokens)] };
  });
}

export async function buildTokenizer(spec: TokenizerSpec): Promise<Tokenizer> {
  const { Tokenizer } = await import("./tokenizer.js");
  return blamingTheFile(async () => new Tokenizer(spec));
}

/** `tokenizer.json` has too many parts to check one by one; a part of the wrong shape shows when it is first read. */
async function blamingTheFile<Result>(work: () => Promise<Result>): Promise<Result> {
  try {
    return await work();
  } catch (cause) {
    if (!(cause instanceof Error) || cause instanceof PlumblineError || cause instanceof DOMException) throw cause;
    const problem = `The model's tokenizer is not in the form that transformers saves: ${quote(cause.message)}.`;
    throw new LlmError("corrupt-model", problem, "download or convert the model again.", { cause });
  }
}
