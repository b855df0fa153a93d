// Finds the matrices that can be rounded with error feedback, and what each multiplies.
import { MAX_FEEDBACK_COLUMNS, type Samples } from "@plumbline/codecs/internal/feedback";
import { hasTrait, type Node, type NodeOf } from "@plumbline/ir";
import { isQuantized } from "@plumbline/vocab/internal";
import { unpacked } from "../checkpoint/build.js";
import type { Tensor } from "../formats/tensor.js";
import type { Formats } from "./assign.js";
import { type Passages, spread } from "./calibrate.js";
import type { Trials, Values } from "./trials.js";

type Matmul = NodeOf<"linear" | "lm_head" | "router" | "expert_gate_up" | "expert_down">;

/** Stored matrices that multiply the same values, and so share their statistics. */
export interface Batch {
  readonly node: Matmul;
  readonly matrices: Tensor[];
}

/** By the name of the node that needs each first. A fused matrix goes with its parts' input. */
export function batchesOf(
  nodes: readonly Node[],
  { checkpoint: { stored } }: Trials,
  formats: Formats,
): Map<string, Batch> {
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

/** The share of its passage that a first token counts as. */
const SINK_SHARE = 1 / 4;

/** How many tokens each counts as. Every later token attends to a passage's first, so an error there reaches them all. */
export function emphasisOf(passages: Passages): Float32Array {
  return Float32Array.from(passages.flatMap((ids) => ids.map((_, at) => (at === 0 ? SINK_SHARE * ids.length : 1))));
}

/** What a matmul's matrix multiplies; or what each of its experts does. */
export function* samplesOf(node: Matmul, values: Values, emphasis: Float32Array): Generator<Samples> {
  const [x, routes] = node.inputs.map((name) => values.get(name) as Float32Array);
  const { columns } = node.weight;
  if (!hasTrait(node, "routed")) return yield { inputs: x, columns, emphasis };
  const { experts, used, perRoute } = node;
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
    yield {
      inputs,
      columns,
      emphasis: Float32Array.from(rows, (row) => emphasis[perRoute ? Math.floor(row / used) : row]),
    };
  }
}
