import { readFileSync } from "node:fs";
import { golden } from "../../../test/support/goldens.js";
import type { GgufMetadata, TextSource } from "../src/formats/source.js";
import { buildTokenizer, readText } from "../src/text/read.js";
import type { Tokenizer } from "../src/text/tokenizer.js";

export function goldenJson<Data = Record<string, unknown>>(path: string): Data {
  return JSON.parse(readFileSync(golden(path), "utf8"));
}

/** A GGUF's metadata; keys with no dot are under `tokenizer.ggml`. */
export function ggufWith(values: Record<string, unknown>): TextSource {
  const get = (key: string): unknown => values[key.replace("tokenizer.ggml.", "")];
  const metadata = {
    keys: () => Object.keys(values),
    string: get,
    number: get,
    boolean: get,
    numbers: get,
    strings: (key: string) => structuredClone(get(key)),
  };
  return { kind: "gguf", metadata: metadata as GgufMetadata };
}

export function folderWith(files: Record<string, unknown>): TextSource {
  const get = async (name: string): Promise<unknown> => files[name];
  return { kind: "files", read: get, readJson: get } as TextSource;
}

/** A golden model's text files, with some replaced. */
export function goldenFolder(model: string, changed: Record<string, unknown> = {}): TextSource {
  const names = ["config.json", "tokenizer.json", "tokenizer_config.json"];
  const files = Object.fromEntries(names.map((name) => [name, goldenJson(`models/${model}/${name}`)]));
  return folderWith({ ...files, ...changed });
}

export async function tokenizerOf(source: TextSource): Promise<Tokenizer> {
  const { tokenizer } = await readText(source, true);
  if (!tokenizer) throw new Error("The source has no tokenizer.");
  return buildTokenizer(tokenizer);
}
