// What a family says of its vision tower. The towers themselves are in ../towers, and load at the first image.
import type { Value } from "@plumbline/ir";
import type { Settings } from "../../formats/settings.js";
import type { Container } from "../../formats/source.js";
import type { Tensor, Tensors } from "../../formats/tensor.js";
import type { TowerGeometry } from "./vision.js";
import type { Weights } from "./weights.js";

export interface TowerConfig {
  readonly layers: number;
  readonly heads: number;
  readonly hidden: number;
  readonly epsilon: number;
  /** A patch's side, in pixels. */
  readonly patch: number;
  /** The side, in patches, of the square that becomes one token. */
  readonly merge: number;
  /** The side of every tile, in a tower that takes only one size. */
  readonly tilePixels?: number;
  readonly ropeBase?: number;
  /** The id that the language model's other tables read at an image's positions, if not the prompt's own. */
  readonly token?: number;
}

/** A patch's place in its tile, or a tile's size, in patches. */
export type Place = readonly [row: number, column: number];

/** The rows of the position table that a patch adds up, each with its weight. */
export type Taps = (place: Place, grid: Place) => readonly (readonly [row: number, weight: number])[];

export interface Tower {
  readonly processor: TowerGeometry["processor"];
  /** Where tiles differ in size, it is planned for this many tokens. A larger tile doubles that, which takes a reload. */
  readonly usualTokens?: number;
  readonly transformers: {
    readonly modelTypes: readonly string[];
    /** The tensors of a folder that belong to the tower. */
    readonly owns: RegExp;
    /** Canonical names, which are a GGUF projector's, by the end of a module's path; `#` is a layer's number. */
    readonly modules: Readonly<Record<string, string>>;
    /** Likewise, the whole names of tensors that are no module's weight or bias. */
    readonly parameters?: Readonly<Record<string, string>>;
    /** transformers' own values for what `vision_config` leaves out. */
    readonly defaults: Readonly<Record<string, unknown>>;
    read(vision: Settings, whole: Settings): TowerConfig;
  };
  readonly gguf: {
    readonly projectorType: string;
    /** `keys` are those under `clip.`. */
    read(keys: Settings): TowerConfig;
  };
  /** The tensors that the graph reads in place of a stored one. */
  unpack(tensor: Tensor, config: TowerConfig, stored: Tensors, container: Container): Tensor | Tensor[];
  /** Whether a patch's values go pixel by pixel, and not colour by colour. */
  isInterleaved(kernel: Tensor, container: Container): boolean;
  /** What the tower itself does to a normalised pixel. */
  rescale?(level: number): number;
  /** `rows` are those of the position table. */
  positions(rows: number, config: TowerConfig, container: Container): { taps: Taps; mostSide?: number };
  /** From a row for each patch, in runs that become one token, to a row for each token. */
  graph(patches: Value, positions: Value, weights: Weights, config: TowerConfig): Value;
}
