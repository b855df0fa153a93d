import type { WeightReader } from "@plumbline/executor";
import type { RecurrentHeads, Rope, Routing, Scan, Weight } from "@plumbline/ir";
import type { StoredModel } from "../formats/tensor.js";
import type { SessionOptions } from "../hub/resources.js";
import type { EmbeddingConfig } from "./embedding.js";

/** A file or folder, a URL, `owner/repo[:quant]` on the Hub, or the model's files in any order. */
export type ModelSource = string | URL | Blob | readonly Blob[];

export interface OpenOptions extends SessionOptions {
  /** A block format for the matrices that are stored as floats, or `none`, the default. */
  readonly quant?: string;
}

export type Family =
  | "llama"
  | "qwen2"
  | "qwen3"
  | "qwen3moe"
  | "qwen35"
  | "qwen35moe"
  | "nemotron_h"
  | "nemotron_h_moe"
  | "lfm2"
  | "phi3"
  | "gemma3"
  | "gpt2"
  | "bert";

export interface SlidingWindow {
  /** How many positions a token attends to, its own included. */
  readonly size: number;
  /** Whether each layer has the window. By default all do. */
  readonly layers?: readonly boolean[];
  /** Those layers' rope, if it is not the model's. */
  readonly rope?: Rope;
}

/** What a model's maths needs beyond its weights, the same from every container. */
export interface ModelConfig {
  readonly family: Family;
  readonly layers: number;
  readonly hidden: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headDim: number;
  readonly maxContext: number;
  readonly epsilon: number;
  readonly rope?: Rope;
  /** Multiplies attention scores; by default 1/√headDim. */
  readonly attentionScale?: number;
  /** How a mixture routes. A layer is one if it has a router. */
  readonly routing?: Routing & { readonly experts: number };
  /** The heads of its recurrent layers, and any limits on Mamba2's time step. */
  readonly recurrent?: RecurrentHeads & Partial<Pick<Scan, "stepLimits">>;
  /** LongRoPE: the rope that takes the place of `rope` when the context is longer than `past`. */
  readonly longRope?: { readonly past: number; readonly rope: Rope };
  readonly slidingWindow?: SlidingWindow;
  /** Present if the checkpoint is made for embedding. */
  readonly embedding?: EmbeddingConfig;
}

/** A GGUF's key-value pairs. An absent key gives `undefined`; a value of another type is an error. */
export interface GgufMetadata {
  keys(): string[];
  string(key: string): string | undefined;
  number(key: string): number | undefined;
  boolean(key: string): boolean | undefined;
  /** Arrays are decoded on each call, and not kept. */
  strings(key: string): string[] | undefined;
  numbers(key: string): number[] | undefined;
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

/** A model's files, opened as far as their headers. */
export interface Checkpoint {
  /** What the cache knows it by. */
  readonly name: string;
  /** The format that its float matrices are quantized to as they are read. */
  readonly quant?: string;
  /** Its files on this machine that have been opened so far. */
  paths(): string[];
  readonly container: "gguf" | "safetensors";
  readonly config: ModelConfig;
  /** By canonical name, such as `blk.0.attn_q.weight`, in the formats that `read` yields. */
  readonly weights: ReadonlyMap<string, Weight>;
  readonly text: TextSource;
  /** The files and tensors as they were found, before any was parted or quantized. */
  readonly stored: StoredModel;
  /** Downloads, quantizes and caches what `read` needs. Call it once the model is known to be wanted. */
  prepare(): Promise<void>;
  readonly read: WeightReader;
  /** Ends reading. The cascade reloads weights, so close only when the model is disposed of. */
  close(): Promise<void>;
}
