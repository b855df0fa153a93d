import type { Graph, GraphBuilder, Rope, Value } from "@plumbline/ir";
import type { Metadata } from "../../formats/gguf/metadata.js";
import type { MetadataValues, ShapedTensor } from "../../formats/gguf/writer.js";
import type { Settings } from "../../formats/settings.js";
import type { GgufMetadata } from "../../formats/source.js";
import type { Tensor, Tensors } from "../../formats/tensor.js";
import type { ModelFile } from "../../hub/files.js";
import type { ModelConfig } from "./config.js";
import type { Tower } from "./tower.js";
import type { Weights } from "./weights.js";

export interface Unfinished<Config> {
  readonly config: Config;
  readonly tensors: readonly Tensor[];
}

/** How transformers stores one `model_type`. */
export interface TransformersDialect<Config extends ModelConfig = ModelConfig> {
  /** transformers' own values for the fields that a config leaves out. */
  readonly defaults: Readonly<Record<string, unknown>>;
  /** This model's names for the usual fields. */
  readonly fields?: Readonly<Record<string, string>>;
  /** The usual fields, for settings that this model spells in a way of its own. */
  restate?(config: Settings): Record<string, unknown>;
  /** Settings with the only values that are implemented. */
  readonly only: Readonly<Record<string, readonly unknown[]>>;
  /** What `layer_types` may hold, if more than kinds of attention. */
  readonly layerTypes?: readonly string[];
  /** Adds to what the usual fields say. */
  read?(config: Settings, usual: ModelConfig): Config;
  /** What may come before a module's name, if not `model`. */
  readonly prefix?: string;
  /** Canonical names by module, without the model's prefix; `#` is a layer's number, or an expert's. */
  readonly modules: Readonly<Record<string, string>>;
  /** Likewise, the whole canonical names of tensors that are no module's weight or bias. */
  readonly parameters?: Readonly<Record<string, string>>;
  /** Modules that store a column for each output. */
  readonly transposed?: RegExp;
  /** Tensors that are never run, and buffers that are computed from the config. */
  readonly ignored: RegExp;
  /** What else a model that does not score has no use for. */
  readonly scoringOnly?: RegExp;
  /** The canonical modules that have a bias, and no others do. */
  biased(config: Settings): readonly string[];
  /** Gives a tensor, under its canonical name, the values and the order that a GGUF stores. */
  convert?(tensor: Tensor, config: Config): Tensor | Tensor[];
  /** The last changes, which need all the converted tensors at once, or integers from the files. */
  finish?(model: Unfinished<Config>, settings: Settings, files: readonly ModelFile[]): Promise<Unfinished<Config>>;
}

/** How a GGUF stores a family. Its tensor names are the canonical ones, and keys are given without their prefix. */
export interface GgufDialect<Config extends ModelConfig = ModelConfig> {
  /** By default `attention.layer_norm_rms_epsilon`. */
  readonly epsilonKey?: string;
  /** Puts right the keys that another writer gets wrong. */
  correct?(metadata: Metadata): Metadata;
  /**
   * The usual keys, for a file of another writer's that spells them its own way or leaves them out. A key that the file
   * has keeps its value, but `undefined` removes it. A key under `tokenizer.` is whole.
   */
  restate?(metadata: Settings): MetadataValues;
  /** For a family with no rope, whose q and k rows llama.cpp's converter pairs all the same: whether this file has that. */
  hasPairs?(metadata: GgufMetadata): boolean;
  /** The canonical name of a tensor that another writer calls this. */
  rename?(name: string): string;
  /** Adds to what the usual keys say. */
  read?(metadata: Settings, usual: ModelConfig): Config;
  /** The optional parts of a layer's spec that can be written. By default linear and YaRN scaling. */
  readonly holds?: readonly ("window" | "linear" | "yarn" | "yarn_truncate" | "llama3" | "longrope")[];
  /** The `tokenizer.ggml.model` to write, where llama.cpp has one for this family alone. */
  readonly tokenizer?: string;
  /** The keys that `read` and llama.cpp need, beside the usual ones. */
  write?(config: Config, tensors: Tensors): MetadataValues;
  /** A tensor's shape, where it is not the one that transformers stores. */
  shape?(tensor: Tensor, config: Config): ShapedTensor["shape"];
}

/** Each head's graph, from the body's result. A family with no `generate` is an encoder. */
export interface HeadGraphs<Config extends ModelConfig = ModelConfig> {
  generate?(hidden: Value, weights: Weights, config: Config): Value;
  /** The rows to pool. */
  embed?(hidden: Value, weights: Weights, config: Config): Value;
  /** An output row with the score, or with a logit for "yes" and one for "no". */
  score?(hidden: Value, weights: Weights, config: Config): Value;
}

/** For the checkpoints of a family that have a multi-token prediction head. */
export interface MtpFamily<Config extends ModelConfig = ModelConfig> {
  /** If a tensor of transformers' is the head's, the name that it would have in a layer after the model's last. */
  nameAsLayer(name: string, config: Config): string | undefined;
  /** `choose` turns logits into a token. */
  build(weights: Weights, config: Config, choose: (logits: Value) => Value): Required<Graph>["mtp"];
}

/** All that is particular to one family of models. It is the default export of that family's file. */
export interface Family<Config extends ModelConfig = ModelConfig> {
  /** The models that it runs, by the names that people know. The manual's table of families is made from these. */
  readonly title: string;
  /**
   * `pairing` is the order of the q and k rows in a GGUF. With `sections`, an image's rows and columns turn pairs of
   * their own. Absent in a family without rope.
   */
  readonly rope?: { readonly pairing: Rope["pairing"]; readonly sections?: boolean };
  /** By `model_type`. */
  readonly transformers: Readonly<Record<string, TransformersDialect<Config>>>;
  readonly gguf: GgufDialect<Config>;
  /** Turns a stored tensor into those that the graph reads. By default only a fused `attn_qkv` is parted. */
  unpack?(tensor: Tensor, config: Config, stored: Tensors): Tensor[];
  /** The graph from the tokens to the rows that a head reads, for sequences of up to `context` positions. */
  body(graph: GraphBuilder, weights: Weights, config: Config, context: number): Value;
  readonly heads: HeadGraphs<Config>;
  readonly mtp?: MtpFamily<Config>;
  /** Loads the vision towers that its models may have. */
  towers?(): Promise<readonly Tower[]>;
}
