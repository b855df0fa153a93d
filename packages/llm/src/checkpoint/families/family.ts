import type { Rope } from "@plumbline/ir";
import type { MetadataValues, ShapedTensor } from "../../formats/gguf/writer.js";
import type { Tensor } from "../../formats/tensor.js";
import type { Family, ModelConfig } from "../checkpoint.js";
import type { Settings } from "../settings.js";

/** How transformers stores one `model_type`. */
export interface TransformersDialect {
  /** transformers' own values for the fields that a config leaves out. */
  readonly defaults: Readonly<Record<string, unknown>>;
  /** This model's names for the usual fields. */
  readonly fields?: Readonly<Record<string, string>>;
  /** The usual fields, for settings that this model spells in a way of its own. */
  restate?(config: Settings): Record<string, unknown>;
  /** Settings with the only values that are implemented. */
  readonly only: Readonly<Record<string, readonly unknown[]>>;
  /** Canonical names by module, without the model's prefix; `#` is a layer's number, or an expert's. */
  readonly modules: Readonly<Record<string, string>>;
  /** Likewise, the whole canonical names of tensors that are no module's weight or bias. */
  readonly parameters?: Readonly<Record<string, string>>;
  /** What `layer_types` may hold, if more than kinds of attention. */
  readonly layerTypes?: readonly string[];
  /** Gives a tensor, under its canonical name, the values and the order that a GGUF stores. */
  convert?(tensor: Tensor, config: ModelConfig): Tensor;
  /** Modules that store a column for each output. */
  readonly transposed?: RegExp;
  /** Buffers that were saved with the weights but are computed from the config. */
  readonly ignored: RegExp;
  /** The canonical modules that have a bias, and no others do. */
  biased(config: Settings): readonly string[];
  /** What else this model's config says. */
  extras?(config: Settings): Partial<ModelConfig>;
}

/** How a family's checkpoints are written down. Its GGUF `general.architecture` is its name. */
export interface FamilyFormat {
  readonly name: Family;
  /** Its tokens attend in both directions, and it has no head: it can only embed. */
  readonly isEncoder?: boolean;
  /** The order of the q and k rows in a GGUF; absent in a family without rope. */
  readonly ggufPairing?: Rope["pairing"];
  readonly ggufEpsilon: "attention.layer_norm_rms_epsilon" | "attention.layer_norm_epsilon";
  /** What else a GGUF of this family says. */
  ggufExtras?(metadata: Settings): Partial<ModelConfig>;
  /** The keys that `ggufExtras` and llama.cpp read, for a GGUF that is being written. */
  ggufKeys?(config: ModelConfig, tensors: ReadonlyMap<string, Tensor>): MetadataValues;
  /** A tensor's shape in such a GGUF, where it is not the one that was stored. */
  ggufShape?(tensor: Tensor, config: ModelConfig): ShapedTensor["shape"];
  /** Its rope has sections for an image's axes. Text has the same position in each, so they change nothing. */
  readonly hasRopeSections?: boolean;
  /** Cuts a stored tensor into those that the architecture reads. By default only a fused `attn_qkv` is parted. */
  unpack?(tensor: Tensor, config: ModelConfig): Tensor[];
  readonly modelTypes: Readonly<Record<string, TransformersDialect>>;
}
