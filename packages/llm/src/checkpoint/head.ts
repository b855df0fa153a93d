// Which head a checkpoint has, from its own files or from the caller.
import { quote } from "../base/errors.js";
import { type Settings, unsupported } from "../formats/settings.js";
import type { Tensors } from "../formats/tensor.js";
import type { ModelConfig } from "../models/parts/config.js";
import type { Family } from "../models/parts/family.js";
import type { Dense, Head, Pooling } from "../models/parts/head.js";
import type { OpenOptions } from "./checkpoint.js";

/** For a checkpoint that says little more than its pooling. */
function pooledBy(pooling: Pooling, dense?: readonly Dense[]): Head {
  return { task: "embed", embedding: { pooling, normalize: true, prompts: {}, dense } };
}

/**
 * A config with the head that the files state. Failing that, an encoder embeds, and a language model generates unless it
 * is asked to embed.
 */
export function withHead(
  { heads }: Family,
  stated: Head | undefined,
  { embedding }: OpenOptions,
  readConfig: (head: Head) => ModelConfig,
): ModelConfig {
  if (stated && !heads[stated.task]) {
    throw unsupported(`The model has a head to ${stated.task} with, which is not supported in its family.`);
  }
  const config = readConfig(stated ?? (embedding ? pooledBy("last") : { task: "generate" }));
  const isEncoder = !heads.generate || config.layers.some(({ bidirectional }) => bidirectional);
  return isEncoder && !stated ? { ...config, head: pooledBy("mean") } : config;
}

/** By a GGUF's `pooling_type`. */
const GGUF_POOLINGS = [undefined, "mean", "first", "last", "rank"] as const;

/** The converter gives a cross-encoder no pooling type, so it is known by its classifier. */
export function ggufHead(metadata: Settings, tensors: Tensors): Head | undefined {
  metadata.allowOnly({ pooling_type: [...GGUF_POOLINGS.keys()] });
  const pooling = GGUF_POOLINGS[Number(metadata.get("pooling_type") ?? 0)];
  if (pooling === "rank" || tensors.has("cls.output.weight")) {
    const labels = [metadata.get("classifier.output_labels") ?? []].flat();
    if (labels.length < 2 || labels.join() === "yes,no") return { task: "score", scoring: { prompts: {} } };
    const problem = `The model is a classifier with the labels ${quote(labels)}; supported: a reranker.`;
    throw unsupported(problem, "use a cross-encoder that was trained to rank.");
  }
  const dense = ["dense_2", "dense_3"].filter((module) => tensors.has(`${module}.weight`));
  return (
    pooling &&
    pooledBy(
      pooling,
      dense.map((module) => ({ module, tanh: false })),
    )
  );
}
