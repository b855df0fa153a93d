import type { Rope, Routing } from "@plumbline/ir";
import type { Head } from "./head.js";
import type { RopeSettings } from "./rope.js";

export const MAX_LAYERS = 1024;
export const MAX_HEAD_DIM = 4096;

/** How one layer attends. A hybrid model's other layers have one too, and never read it. */
export interface LayerSpec {
  readonly heads: number;
  readonly kvHeads: number;
  readonly headDim: number;
  readonly rope?: RopeSettings;
  /** For the queries' rope alone. */
  readonly temperature?: Rope["temperature"];
  /** How many positions a token attends to, its own included. By default all before it. */
  readonly window?: number;
  /** Whether a token attends to later ones too. A window then reaches half of its size each way. */
  readonly bidirectional?: boolean;
  /** As the model's, in a layer that attends both ways within an image. */
  readonly imageRows?: number;
  /** Multiplies attention scores; by default 1/√headDim. */
  readonly scale?: number;
}

export interface Mixture extends Routing {
  readonly experts: number;
}

/** What every model's maths needs beyond its weights, the same from every container. A family may extend it. */
export interface ModelConfig {
  /** As a GGUF's `general.architecture` has it. */
  readonly architecture: string;
  readonly hidden: number;
  readonly maxContext: number;
  readonly epsilon: number;
  readonly layers: readonly LayerSpec[];
  /** How the layers that have a router use it. */
  readonly routing?: Mixture;
  /** If an image's tokens attend to each other both ways, the most that it may have. */
  readonly imageRows?: number;
  readonly head: Head;
}

export function withLayers<Config extends ModelConfig>(
  config: Config,
  change: (index: number, spec: LayerSpec) => Partial<LayerSpec>,
): Config {
  return { ...config, layers: config.layers.map((spec, index) => ({ ...spec, ...change(index, spec) })) };
}

/** The layer that a tensor belongs to, or -1. */
export function layerOf({ name }: { readonly name: string }): number {
  return Number(/^blk\.(\d+)\./.exec(name)?.[1] ?? -1);
}

/** A GGUF has a multi-token prediction head as the layer after the model's last. */
export function hasMtpHead(tensors: ReadonlyMap<string, unknown>, { layers, head }: ModelConfig): boolean {
  return head.task === "generate" && tensors.has(`blk.${layers.length}.nextn.eh_proj.weight`);
}
