import { storageOf } from "@plumbline/codecs";
import type { Weight } from "@plumbline/ir";
import { LlmError } from "../base/errors.js";
import { buildModel } from "../checkpoint/build.js";
import type { Checkpoint, ModelSource } from "../checkpoint/checkpoint.js";
import { openCheckpoint } from "../checkpoint/open.js";
import { readText } from "../text/read.js";
import type { TextSpec } from "../text/spec.js";
import { DEFAULT_MODEL, type LoadOptions } from "./load.js";

export interface TensorInfo {
  /** As a GGUF would name it, whatever the container. */
  readonly name: string;
  readonly format: string;
  readonly rows: number;
  readonly columns: number;
  readonly bytes: number;
}

export interface ModelInfo {
  /** The paths of the files on this machine that a load reads. */
  readonly files: readonly string[];
  readonly container: "gguf" | "safetensors";
  readonly architecture: string;
  readonly layers: number;
  readonly hidden: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headDim: number;
  readonly maxContext: number;
  /** Whether it is made to embed text, and not to generate. */
  readonly embeds: boolean;
  /** Whether it is made to score documents for a query. */
  readonly reranks: boolean;
  /** Whether it has a vision tower: among its weights, or in an mmproj file beside it. */
  readonly takesImages: boolean;
  readonly parameters: number;
  readonly bytes: number;
  readonly tokenizer: { readonly kind: "byte-level" | "sentencepiece" | "wordpiece"; readonly tokens: number } | null;
  readonly chatTemplate: string | null;
  readonly endTokens: readonly number[];
  readonly tensors: readonly TensorInfo[];
  /** Why `loadModel` would refuse it with default options, if it would. */
  readonly refusal: string | null;
}

/** Describes a checkpoint from its headers, and fetches none of its weights. */
export async function inspectModel(
  source: ModelSource = DEFAULT_MODEL,
  { quant, hub, offline, signal }: Pick<LoadOptions, "quant" | "hub" | "offline" | "signal"> = {},
): Promise<ModelInfo> {
  const checkpoint = await openCheckpoint(source, { quant, hub, offline, signal });
  let text: TextSpec | undefined;
  try {
    text = await readText(checkpoint.text, true);
    buildModel(checkpoint);
    return await describe(checkpoint, text, null);
  } catch (error) {
    if (!(error instanceof LlmError && error.code.startsWith("unsupported"))) throw error;
    return await describe(checkpoint, text ?? (await readText(checkpoint.text, false)), error.message);
  } finally {
    await checkpoint.close();
  }
}

async function hasTower(checkpoint: Checkpoint): Promise<boolean> {
  const { openTower } = await import("../vision/open.js");
  return openTower(checkpoint).then(Boolean, (error) => {
    if (!(error instanceof LlmError)) throw error;
    // The repository lists one that has not been fetched.
    return error.code === "offline";
  });
}

async function describe(checkpoint: Checkpoint, text: TextSpec, refusal: string | null): Promise<ModelInfo> {
  const { paths, container, config, weights } = checkpoint;
  const { architecture, layers, hidden, maxContext } = config;
  const [{ heads, kvHeads, headDim }] = layers;
  const tensors = [...weights.values()].map(describeTensor);
  return {
    files: paths(),
    container,
    architecture,
    layers: layers.length,
    hidden,
    heads,
    kvHeads,
    headDim,
    maxContext,
    embeds: config.head.task === "embed",
    reranks: config.head.task === "score",
    takesImages: await hasTower(checkpoint),
    parameters: tensors.reduce((sum, { rows, columns }) => sum + rows * columns, 0),
    bytes: tensors.reduce((sum, { bytes }) => sum + bytes, 0),
    tokenizer: text.tokenizer ? { kind: text.tokenizer.alphabet, tokens: text.tokenizer.tokens.length } : null,
    chatTemplate: text.chatTemplate ?? null,
    endTokens: text.endTokens,
    tensors,
    refusal,
  };
}

function describeTensor({ name, format, origin, rows, columns }: Weight): TensorInfo {
  const { blockValues, blockBytes } = storageOf(format);
  return { name, format: origin ?? format, rows, columns, bytes: (rows * columns * blockBytes) / blockValues };
}
