import { PlumblineError } from "@plumbline/vocab";
import { LlmError, quote } from "../base/errors.js";
import { inSlices, nextTask } from "../base/slices.js";
import type { GgufMetadata, TextSource } from "../formats/source.js";
import { textFromFiles } from "./from-files.js";
import { textFromGguf } from "./from-gguf.js";
import type { TextSpec, TokenizerSpec } from "./spec.js";
import type { Tokenizer } from "./tokenizer.js";

async function withLists(metadata: GgufMetadata, withMerges: boolean): Promise<GgufMetadata> {
  const keys = ["tokens", ...(withMerges ? ["merges"] : [])].map((name) => `tokenizer.ggml.${name}`);
  return metadata.decoding ? inSlices(metadata.decoding(keys)) : metadata;
}

/** Reads enough to refuse an unsupported tokenizer, without building it. */
export function readText(source: TextSource, withTokenizer: boolean): Promise<TextSpec> {
  return blamingTheFile(async () => {
    const spec =
      source.kind === "gguf"
        ? textFromGguf(await withLists(source.metadata, withTokenizer), withTokenizer)
        : await textFromFiles(source, withTokenizer);
    await nextTask();
    return { ...spec, endTokens: [...new Set(spec.endTokens)] };
  });
}

export async function buildTokenizer(spec: TokenizerSpec): Promise<Tokenizer> {
  const [{ Tokenizer }] = await Promise.all([import("./tokenizer.js"), nextTask()]);
  return blamingTheFile(() => inSlices(Tokenizer.building(spec)));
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
