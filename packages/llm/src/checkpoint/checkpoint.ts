import type { WeightReader } from "@plumbline/executor";
import type { Weight } from "@plumbline/ir";
import type { Container, TextSource } from "../formats/source.js";
import type { Tensors } from "../formats/tensor.js";
import type { ModelFile } from "../hub/files.js";
import type { SessionOptions } from "../hub/resources.js";
import type { ModelConfig } from "../models/parts/config.js";
import type { Family } from "../models/parts/family.js";

/** A file or folder, a URL, `owner/repo[:quant]` on the Hub, or the model's files in any order. */
export type ModelSource = string | URL | Blob | readonly Blob[];

export interface OpenOptions extends SessionOptions {
  /** A block format for the matrices that are stored as floats, or `none`, the default. */
  readonly quant?: string;
  /** Gives a language model the head that embeds. */
  readonly embedding?: boolean;
  /** A GGUF's vision tower, where that is not beside it. */
  readonly mmproj?: string | URL | Blob;
}

/** What a container's reader finds. */
export interface StoredModel {
  readonly container: Container;
  readonly family: Family;
  readonly config: ModelConfig;
  readonly text: TextSource;
  /** By canonical name. */
  readonly tensors: Tensors;
  /** The files that hold the tensors. */
  readonly files: readonly ModelFile[];
  /** Names of small files in the same folder that belong with them. */
  readonly companions: readonly string[];
}

/** A model's files, opened as far as their headers. */
export interface Checkpoint extends Pick<StoredModel, "container" | "family" | "config" | "text"> {
  /** What the cache knows it by. */
  readonly name: string;
  /** The format that its float matrices are quantized to as they are read. */
  readonly quant?: string;
  /** Those of its Modelfile, if it is read from Ollama's store. */
  readonly parameters?: Record<string, unknown>;
  /** The path of its Modelfile's `ADAPTER`, which `weights` and `read` leave out. */
  readonly adapter?: string;
  /** Its files on this machine that have been opened so far. */
  paths(): string[];
  /** By canonical name, such as `blk.0.attn_q.weight`, in the formats that `read` yields. */
  readonly weights: ReadonlyMap<string, Weight>;
  /** The files and tensors as they were found, before any was parted or quantized. */
  readonly stored: StoredModel;
  /** The file that holds a GGUF model's vision tower, opened but not downloaded. Nothing looks for it before this. */
  projector(): Promise<ModelFile | undefined>;
  /** A small file in the model's folder, which is in the cache from then on. */
  fetchBeside(name: string): Promise<ModelFile | undefined>;
  /** Downloads, quantizes and caches what `read` needs. Call it once the model is known to be wanted. */
  prepare(): Promise<void>;
  readonly read: WeightReader;
  /** Ends reading. The cascade reloads weights, so close only when the model is disposed of. */
  close(): Promise<void>;
}
