import type { Graph } from "@plumbline/ir";

/** What `buildModel(checkpoint, context?)` gives. */
export interface BuiltModel {
  /** Its outputs are `logits` and `token`. */
  readonly graph: Graph;
  /** The context in use: the one asked for, or else the smaller of the model's and 8,192. */
  readonly context: number;
  readonly maxContext: number;
  readonly vocabulary: number;
}
