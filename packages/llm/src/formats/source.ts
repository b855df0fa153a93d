import { isObject } from "../base/checks.js";
import type { Work } from "../base/slices.js";

export type Container = "gguf" | "safetensors";

/** A GGUF's key-value pairs. An absent key gives `undefined`; a value of another type is an error. */
export interface GgufMetadata {
  keys(): string[];
  string(key: string): string | undefined;
  number(key: string): number | undefined;
  boolean(key: string): boolean | undefined;
  /** Arrays are decoded on each call, and not kept. */
  strings(key: string): string[] | undefined;
  numbers(key: string): number[] | undefined;
  /** A copy that has these arrays of strings ready, for one use. */
  decoding?(keys: readonly string[]): Work<GgufMetadata>;
}

/** Where the tokenizer, chat template and generation defaults are. */
export type TextSource =
  | { readonly kind: "gguf"; readonly metadata: GgufMetadata }
  | {
      readonly kind: "files";
      /** A file beside the weights, such as `chat_template.jinja`, less any BOM; `undefined` if there is none. */
      read(name: string): Promise<string | undefined>;
      /** The same, parsed; an error unless it holds a JSON object. */
      readJson(name: string): Promise<Record<string, unknown> | undefined>;
    };

/** A multimodal model's config holds its language model's. Either may say that the head is tied. */
export function textConfig(json: Record<string, unknown>): Record<string, unknown> {
  if (!isObject(json.text_config)) return json;
  return { ...json, ...json.text_config, ...(json.tie_word_embeddings === true && { tie_word_embeddings: true }) };
}
