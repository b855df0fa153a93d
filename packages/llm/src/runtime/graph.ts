import type { WeightReader } from "@plumbline/executor";
import type { Graph } from "@plumbline/ir";
import { buildModel } from "../checkpoint/build.js";
import type { ModelSource } from "../checkpoint/checkpoint.js";
import { openCheckpoint } from "../checkpoint/open.js";
import type { LoadOptions } from "./load.js";

/** What a model computes and the bytes of its weights, on no backend. */
export interface ModelGraph {
  readonly graph: Graph;
  readonly read: WeightReader;
  /** The most positions that `loadModel` would give it by default. */
  readonly context: number;
  close(): Promise<void>;
}

/** Opens a checkpoint for a tool that plans and runs the graph itself, such as the conformance harness. */
export async function openGraph(
  source: ModelSource,
  { onNotice, ...options }: Pick<LoadOptions, "quant" | "hub" | "offline" | "signal" | "onProgress" | "onNotice"> = {},
): Promise<ModelGraph> {
  const checkpoint = await openCheckpoint(source, { ...options, onWarning: onNotice });
  try {
    const { graph, context } = buildModel(checkpoint);
    await checkpoint.prepare();
    return { graph, context, read: (...range) => checkpoint.read(...range), close: () => checkpoint.close() };
  } catch (error) {
    await checkpoint.close();
    throw error;
  }
}
