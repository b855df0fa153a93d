import { availableParallelism } from "node:os";
import type { WeightFormat } from "@plumbline/ir";
import { isQuantized } from "@plumbline/vocab/internal";
import { LlmError, quote } from "../base/errors.js";
import { buildModel } from "../checkpoint/build.js";
import type { Checkpoint, ModelSource } from "../checkpoint/checkpoint.js";
import { openCheckpoint } from "../checkpoint/open.js";
import { ggufBytes, ggufChunks, paddedBytes, type ShapedTensor } from "../formats/gguf/writer.js";
import { type Move, RESCALED, recordIn, recordOf, recordRoom } from "../formats/rescaled.js";
import { tensorBytes } from "../formats/tensor.js";
import type { TensorInfo } from "../runtime/inspect.js";
import { DEFAULT_MODEL } from "../runtime/load.js";
import { type Formats, fitting, isMatrix, mixFormats, overriddenFormats, remarksOn } from "./assign.js";
import { type Contents, contentsOf } from "./contents.js";
import { Encoders } from "./encoders.js";
import { readImatrix } from "./imatrix.js";
import { type GgufFormat, MIXES, type Mix } from "./mixes.js";
import { type QuantizeOptions, readOptions } from "./options.js";
import { checkOutput, writeOutput } from "./output.js";
import { candidatesFor } from "./sensitivity.js";
import { type Budget, study } from "./study.js";

/** The revision of ggml's block layouts. */
const QUANTIZATION_VERSION = 2;

export interface QuantizedTensor extends TensorInfo {
  /** The format that it had. */
  readonly from: WeightFormat;
}

export interface QuantizeResult {
  /** The size of the file. A dry run knows it too, but for the few bytes that record any rescaled outliers. */
  readonly bytes: number;
  readonly sourceBytes: number;
  readonly bitsPerWeight: number;
  /** How many tokens the model was run on to guide the rounding; 0 if it was not. */
  readonly calibrationTokens: number;
  readonly tensors: readonly QuantizedTensor[];
  /** What `onNotice` heard. */
  readonly notices: readonly string[];
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}

function formatOf(tensor: ShapedTensor, formats: Formats): WeightFormat {
  return fitting(tensor, formats.get(tensor.name) ?? "f32");
}

function described({ metadata }: Contents, fileType: number): Contents["metadata"] {
  return { ...metadata, "general.file_type": fileType, "general.quantization_version": QUANTIZATION_VERSION };
}

function withMoves(contents: Contents, { text }: Checkpoint, moves: readonly Move[], maxBytes?: number): Contents {
  const record = recordOf(recordIn(text), moves, maxBytes && recordRoom(maxBytes));
  return { ...contents, metadata: { ...contents.metadata, [RESCALED]: record } };
}

/** A file of measured formats goes by the one that holds most of its weights. */
function commonestType(tensors: readonly ShapedTensor[]): number {
  const weightsIn = (format: WeightFormat): number =>
    sum(tensors.filter((tensor) => tensor.format === format).map(({ rows, columns }) => rows * columns));
  const [commonest] = [...new Set(tensors.map(({ format }) => format))].sort((a, b) => weightsIn(b) - weightsIn(a));
  return MIXES[commonest as GgufFormat].fileType;
}

/** What is left of `maxBytes` for the matrices that have no format yet. */
function budgetOf(contents: Contents, formats: Formats, maxBytes: number): Budget {
  const matrices = contents.tensors.filter((tensor) => isMatrix(tensor) && !formats.has(tensor.name));
  const planned = contents.tensors.map((tensor) => ({ ...tensor, format: formatOf(tensor, formats) }));
  const sizeIn = (matrix: ShapedTensor, format: WeightFormat): number => paddedBytes({ ...matrix, format });
  const fixed =
    recordRoom(maxBytes) +
    ggufBytes(described(contents, 0), planned) -
    sum(matrices.map((matrix) => sizeIn(matrix, "f32")));
  const least = fixed + sum(matrices.map((matrix) => sizeIn(matrix, candidatesFor(matrix)[0])));
  if (least <= maxBytes) return { matrices, bytes: maxBytes - fixed };
  const problem = `The size is ${maxBytes} bytes; this model needs at least ${least}.`;
  throw new LlmError("bad-option", problem, `allow ${Math.ceil(least / 1e4) / 100} MB or more.`);
}

async function quantizeCheckpoint(
  checkpoint: Checkpoint,
  { mix, overrides }: { mix: Mix; overrides: Formats },
  encoders: Encoders,
  options: QuantizeOptions & { onNotice(notice: string): void },
): Promise<Omit<QuantizeResult, "notices">> {
  const { out, dryRun, maxBytes, signal, onProgress, onNotice } = options;
  const { stored, config } = checkpoint;
  // Refuses weights that make no model. Any context will do for that.
  const { embedding, scoring } = buildModel(checkpoint, 1);
  const needsLogits = maxBytes !== undefined || options.calibration !== undefined;
  if ((embedding || scoring) && (needsLogits || stored.container !== "gguf")) {
    const problem = `This is ${scoring ? "a reranker" : "an embedding model"}, which is quantized only from a GGUF, with no calibration or size limit.`;
    throw new LlmError("unsupported-model", problem, "use `quant`, which quantizes it as it loads.");
  }
  const contents = await contentsOf(stored, onNotice);
  if (out !== undefined) await checkOutput(out, checkpoint.paths());

  const matrices = contents.tensors.filter(isMatrix);
  const asked = new Map([
    ...(maxBytes === undefined ? mixFormats(matrices, mix, config) : []),
    ...overriddenFormats(matrices, overrides),
  ]);
  // Rows that no block divides leave nothing to measure.
  const unfit = matrices.filter((matrix) => !asked.has(matrix.name) && !candidatesFor(matrix).some(isQuantized));
  for (const { name } of unfit) asked.set(name, "q8_0");
  const budget = maxBytes === undefined ? undefined : budgetOf(contents, asked, maxBytes);
  for (const remark of remarksOn(matrices, asked)) onNotice(remark);
  const importance = options.imatrix && (await readImatrix(options.imatrix, matrices, onNotice));

  const runsModel = budget !== undefined || (options.calibration !== undefined && !dryRun);
  if (runsModel || !dryRun) await checkpoint.prepare();
  const fitted: Formats = new Map(matrices.map((matrix) => [matrix.name, formatOf(matrix, asked)]));
  const findings = runsModel
    ? await study(checkpoint, encoders, options, { formats: fitted, budget, importance })
    : undefined;
  const formats = new Map([...asked, ...(findings?.formats ?? [])]);
  const tensors = contents.tensors.map((tensor): ShapedTensor => {
    const rounded = findings?.rounded.get(tensor.name);
    if (rounded) return { ...contents.arrange(rounded), shape: tensor.shape };
    return encoders.encoded(tensor, formatOf(tensor, formats), importance?.get(tensor.name));
  });
  const metadata = described(
    findings?.moves.length ? withMoves(contents, checkpoint, findings.moves, maxBytes) : contents,
    budget ? commonestType(tensors) : mix.fileType,
  );

  const total = sum(tensors.map(tensorBytes));
  if (out !== undefined && !dryRun) {
    const onBytes = (loaded: number): void => {
      onProgress?.({ phase: "quantize", loaded, total });
      signal?.throwIfAborted();
    };
    // Each thread has a run in hand and more waiting, so that none idles while an earlier run is written.
    await writeOutput(out, ggufChunks(metadata, tensors, { ahead: 4 * encoders.limit, onBytes }));
  }
  return {
    bytes: ggufBytes(metadata, tensors),
    sourceBytes: sum(stored.files.map(({ size }) => size)),
    bitsPerWeight: (8 * total) / sum(tensors.map(({ rows, columns }) => rows * columns)),
    calibrationTokens: findings?.tokens ?? 0,
    tensors: tensors.map((tensor, index) => {
      const { name, format, rows, columns } = tensor;
      return { name, from: contents.tensors[index].format, format, rows, columns, bytes: tensorBytes(tensor) };
    }),
  };
}

/** Writes a model as a GGUF that llama.cpp runs. With no source, it takes the model that `loadModel` would. */
export async function quantizeModel(
  source: ModelSource | undefined,
  options: QuantizeOptions,
): Promise<QuantizeResult> {
  const choices = readOptions(options);
  const { signal, threads = availableParallelism() } = options;
  const notices: string[] = [];
  const onNotice = (notice: string): void => {
    notices.push(notice);
    (options.onNotice ?? console.error)(notice);
  };
  const opening = { signal, onProgress: options.onProgress, onWarning: onNotice };
  const checkpoint = await openCheckpoint(source ?? DEFAULT_MODEL, opening);
  const encoders = new Encoders(threads, signal);
  try {
    if (checkpoint.adapter) {
      const problem = `${quote(checkpoint.name)} has a LoRA adapter, which the quantized file would lack.`;
      throw new LlmError("unsupported-model", problem, "quantize its base model, and load that with `lora`.");
    }
    return { ...(await quantizeCheckpoint(checkpoint, choices, encoders, { ...options, onNotice })), notices };
  } finally {
    await encoders.close();
    await checkpoint.close();
  }
}
