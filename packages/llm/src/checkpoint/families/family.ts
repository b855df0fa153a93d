import type { Rope } from "@plumbline/ir";
import type { Family, ModelConfig } from "../checkpoint.js";
import type { Settings } from "../settings.js";

/** How transformers stores one `model_type`. */
export interface TransformersDialect {
  /** transformers' own values for the fields that a config leaves out. */
  readonly defaults: Readonly<Record<string, unknown>>;
  /** This model's names for the usual fields. */
  readonly fields?: Readonly<Record<string, string>>;
  /** Settings with the only values that are implemented. */
  readonly only: Readonly<Record<string, readonly unknown[]>>;
  /** Canonical names by module, without the model's prefix; `#` is a layer's number, or an expert's. */
  readonly modules: Readonly<Record<string, string>>;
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
  /** The order of the q and k rows in a GGUF; absent in a family without rope. */
  readonly ggufPairing?: Rope["pairing"];
  readonly ggufEpsilon: "attention.layer_norm_rms_epsilon" | "attention.layer_norm_epsilon";
  /** What else a GGUF of this family says. */
  ggufExtras?(metadata: Settings): Partial<ModelConfig>;
  readonly modelTypes: Readonly<Record<string, TransformersDialect>>;
}
