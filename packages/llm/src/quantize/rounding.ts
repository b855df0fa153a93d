// Runs the model a layer at a time, and rounds each matrix with error feedback from what it multiplies.
import { CodecError } from "@plumbline/codecs";
import { encodeWithFeedback, FEEDBACK_ROWS, fitFeedback, type Samples } from "@plumbline/codecs/internal/feedback";
import { hasTrait } from "@plumbline/ir";
import type { BlockFormat } from "@plumbline/vocab/internal";
import { problemOf } from "../base/errors.js";
import type { Move } from "../formats/rescaled.js";
import { readValues, type Tensor, tensorBytes } from "../formats/tensor.js";
import type { Formats } from "./assign.js";
import { balance } from "./balance/index.js";
import { type Batch, batchesOf, emphasisOf, samplesOf } from "./batches.js";
import type { Passages } from "./calibrate.js";
import { SharedCrew } from "./crew.js";
import { type Encoders, refusal } from "./encoders.js";
import { graphFor, passedOn, sectionsOf } from "./sections.js";
import type { Trials, Values } from "./trials.js";

/** A matrix, and the bytes that it is rounded into. */
interface Target {
  readonly matrix: Tensor;
  readonly format: BlockFormat;
  readonly bytes: Uint8Array;
}

function held({ matrix: { name, rows, columns }, format, bytes }: Target): Tensor {
  const rowBytes = bytes.length / rows;
  return {
    name,
    format,
    rows,
    columns,
    read: async (first, count) => bytes.slice(first * rowBytes, (first + count) * rowBytes),
  };
}

class Rounder {
  /** Two, since the feedback outlives each run of rows that it rounds. */
  readonly #fitting: SharedCrew;
  readonly #encoding: SharedCrew;

  constructor(
    { executor }: Trials,
    encoders: Encoders,
    private readonly onWeights: (count: number) => void,
  ) {
    this.#fitting = new SharedCrew(executor, encoders);
    this.#encoding = new SharedCrew(executor, encoders);
  }

  /** Rounds one expert's rows of each target, which all multiply the samples. A plain matrix is one expert. */
  async round(targets: readonly Target[], samples: Samples, expert: number, experts: number): Promise<void> {
    this.#fitting.release();
    const feedback = await fitFeedback(samples, this.#fitting);
    for (const { matrix, format, bytes } of targets) {
      const rows = matrix.rows / experts;
      for (let row = expert * rows, end = row + rows; row < end; row += FEEDBACK_ROWS) {
        const values = await readValues(matrix, row, Math.min(FEEDBACK_ROWS, end - row));
        this.#encoding.release();
        const part = await encodeWithFeedback(format, values, feedback, this.#encoding).catch((error) => {
          if (!(error instanceof CodecError)) throw error;
          throw refusal(matrix, format, row, { problem: problemOf(error), index: error.index ?? 0 });
        });
        bytes.set(part, tensorBytes({ ...matrix, format, rows: row }));
        this.onWeights(values.length);
      }
    }
  }
}

/**
 * The stored matrices that have a block format in `formats` and multiply something, rounded to it; and the norm of a
 * head that has been balanced. Only one layer's float weights and inputs are in memory at a time.
 */
export async function roundedByLayers(
  trials: Trials,
  encoders: Encoders,
  passages: Passages,
  formats: Formats,
): Promise<{ rounded: Map<string, Tensor>; moves: Move[] }> {
  const sections = sectionsOf(trials.graph);
  const nodes = sections.flat();
  const batches = batchesOf(nodes, trials, formats);
  const emphasis = emphasisOf(passages);
  const changed = new Map<string, Tensor>();
  const moves: Move[] = [];

  const total = emphasis.length;
  const weights = [...batches.values()]
    .flatMap(({ matrices }) => matrices)
    .reduce((sum, { rows, columns }) => sum + rows * columns, 0);
  let done = 0;
  const advance = (count: number): void => {
    done += count;
    trials.options.onProgress?.({ phase: "calibrate", loaded: Math.floor((total * done) / (weights || 1)), total });
  };
  advance(0);
  const rounder = new Rounder(trials, encoders, advance);

  async function round({ node, matrices }: Batch, values: Values): Promise<void> {
    const targets = matrices.map((stored): Target => {
      const matrix = changed.get(stored.name) ?? stored;
      const format = formats.get(matrix.name) as BlockFormat;
      return { matrix, format, bytes: new Uint8Array(tensorBytes({ ...matrix, format })) };
    });
    let expert = 0;
    for (const samples of samplesOf(node, values, emphasis)) {
      await rounder.round(targets, samples, expert++, hasTrait(node, "routed") ? node.experts : 1);
    }
    for (const target of targets) changed.set(target.matrix.name, held(target));
  }

  const values = new Map<string, Float32Array>();
  // The last layer's arrays, which the garbage collector would be slow to free.
  let spare: Float32Array[] = [];
  let end = 0;
  for (const section of sections) {
    end += section.length;
    const due = section.flatMap(({ name }) => batches.get(name) ?? []);
    if (due.length === 0 && end > section.length) continue;
    const later = nodes.slice(end);
    const kept = later.some(({ name }) => batches.has(name)) ? passedOn(nodes.slice(0, end), later) : [];
    const wanted = new Set([...due.flatMap(({ node }) => node.inputs), ...kept]);
    const outputs = [...wanted].filter((name) => !values.has(name));
    const graph = graphFor(nodes, outputs, (name) => values.has(name));
    for (const [name, rows] of await trials.values(graph, passages, values, spare)) values.set(name, rows);
    for (const { tensors, move } of await balance(trials, nodes, due, values, emphasis)) {
      for (const tensor of tensors) changed.set(tensor.name, tensor);
      moves.push(move);
    }
    for (const batch of due) await round(batch, values);
    spare = [...values].flatMap(([name, rows]) => (kept.includes(name) ? [] : [rows]));
    for (const name of values.keys()) if (!kept.includes(name)) values.delete(name);
  }
  return { rounded: changed, moves };
}
