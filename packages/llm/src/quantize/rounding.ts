// Runs the model a layer at a time, and rounds each matrix with error feedback from what it multiplies.
import { fitFeedback, MAX_FEEDBACK_COLUMNS } from "@plumbline/codecs/internal/feedback";
import { hasTrait, type Node, type NodeOf, type WeightFormat } from "@plumbline/ir";
import { isQuantized } from "@plumbline/vocab/internal";
import { unpacked } from "../checkpoint/build.js";
import { type Tensor, tensorBytes } from "../formats/tensor.js";
import type { Formats } from "./assign.js";
import { type Passages, spread } from "./calibrate.js";
import { SharedCrew } from "./crew.js";
import type { Encoders } from "./encoders.js";
import { graphFor, passedOn, sectionsOf } from "./sections.js";
import type { Trials, Values } from "./trials.js";

type Matmul = NodeOf<"linear" | "lm_head" | "router" | "expert_gate_up" | "expert_down">;

/** Stored matrices that multiply the same values, and so share their statistics. */
interface Batch {
  readonly node: Matmul;
  readonly matrices: Tensor[];
}

/** By the name of the node that needs each first. A fused matrix goes with its parts' input. */
function batchesOf(nodes: readonly Node[], { checkpoint: { stored } }: Trials, formats: Formats): Map<string, Batch> {
  const matmuls = nodes.filter((node) => hasTrait(node, "matmul")) as Matmul[];
  const readers = new Map(matmuls.map((node) => [node.weight.name, node]));
  const byInputs = new Map<string, Batch>();
  for (const matrix of stored.tensors.values()) {
    const format = formats.get(matrix.name);
    if (!format || !isQuantized(format) || format === matrix.format || matrix.columns > MAX_FEEDBACK_COLUMNS) continue;
    const own = unpacked(matrix, stored).flatMap(({ name }) => readers.get(name) ?? []);
    const key = own[0]?.inputs.join();
    if (!key || own.some(({ inputs, weight }) => inputs.join() !== key || weight.columns !== matrix.columns)) continue;
    if (!byInputs.has(key)) byInputs.set(key, { node: own[0], matrices: [] });
    byInputs.get(key)?.matrices.push(matrix);
  }
  return new Map([...byInputs.values()].map((batch) => [batch.node.name, batch]));
}

/** What a matmul's matrix multiplies; or what each of its experts does. */
function* inputsOf(node: Matmul, values: Values): Generator<Float32Array> {
  const [x, routes] = node.inputs.map((name) => values.get(name) as Float32Array);
  if (!hasTrait(node, "routed")) return yield x;
  const { experts, used, perRoute, weight } = node;
  const { columns } = weight;
  const tokens = Array.from({ length: routes.length / (2 * used) }, (_, token) => token);
  const routed = Array.from({ length: experts }, (): number[] => []);
  for (const token of tokens) {
    for (let route = 0; route < used; route++) {
      routed[routes[2 * used * token + route]].push(perRoute ? token * used + route : token);
    }
  }
  for (const own of routed) {
    // An expert that the text seldom reaches learns from other tokens what the layer's inputs are like.
    const rows = perRoute ? own : [...own, ...spread(tokens, Math.max(0, columns - own.length))];
    const inputs = new Float32Array(rows.length * columns);
    for (const [at, row] of rows.entries()) inputs.set(x.subarray(row * columns, (row + 1) * columns), at * columns);
    yield inputs;
  }
}

function held(matrix: Tensor, format: WeightFormat, bytes: Uint8Array): Tensor {
  const { name, rows, columns } = matrix;
  const rowBytes = bytes.length / rows;
  return {
    name,
    format,
    rows,
    columns,
    read: async (first, count) => bytes.slice(first * rowBytes, (first + count) * rowBytes),
  };
}

/**
 * The stored matrices that have a block format in `formats` and multiply something, rounded to it. Only one layer's
 * float weights and inputs are in memory at a time.
 */
export async function roundedByLayers(
  trials: Trials,
  encoders: Encoders,
  passages: Passages,
  formats: Formats,
): Promise<Map<string, Tensor>> {
  const sections = sectionsOf(trials.graph);
  const nodes = sections.flat();
  const batches = batchesOf(nodes, trials, formats);
  const crew = new SharedCrew(trials.executor, encoders);
  const rounded = new Map<string, Tensor>();

  const total = passages.flat().length;
  const weights = [...batches.values()]
    .flatMap(({ matrices }) => matrices)
    .reduce((sum, { rows, columns }) => sum + rows * columns, 0);
  let done = 0;
  const advance = (count: number): void => {
    done += count;
    trials.options.onProgress?.({ phase: "calibrate", loaded: Math.floor((total * done) / (weights || 1)), total });
  };
  advance(0);

  async function round({ node, matrices }: Batch, values: Values): Promise<void> {
    const targets = matrices.map((matrix) => {
      const format = formats.get(matrix.name) as WeightFormat;
      return { matrix, format, bytes: new Uint8Array(tensorBytes({ ...matrix, format })) };
    });
    const experts = hasTrait(node, "routed") ? node.experts : 1;
    let expert = 0;
    for (const inputs of inputsOf(node, values)) {
      crew.release();
      const feedback = await fitFeedback({ inputs, columns: node.weight.columns }, crew);
      for (const { matrix, format, bytes } of targets) {
        const rows = matrix.rows / experts;
        await encoders.encodeWithFeedback(matrix, format, feedback, [expert * rows, rows], (first, count, part) => {
          bytes.set(part, (first * bytes.length) / matrix.rows);
          advance(count * matrix.columns);
        });
      }
      expert++;
    }
    for (const { matrix, format, bytes } of targets) rounded.set(matrix.name, held(matrix, format, bytes));
  }

  const values = new Map<string, Float32Array>();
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
    for (const [name, rows] of await trials.values(graph, passages, values)) values.set(name, rows);
    for (const batch of due) await round(batch, values);
    for (const name of values.keys()) if (!kept.includes(name)) values.delete(name);
  }
  return rounded;
}
