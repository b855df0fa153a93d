import { decodeValues, encodeValues } from "@plumbline/codecs";
import {
  columnWords,
  hasScales,
  type State,
  stateFormatOf,
  stateName,
  stateWords,
  VALUE_BYTES,
} from "../../backend/recurrence.js";
import { times } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import { type Bounded, exact } from "../../reference/bounds.js";
import type { GroupRun, Piece } from "../runner.js";
import { coarseRow, coarseScale, denseRow } from "./inputs.js";
import { E4M3_CODES } from "./stored-cache.js";
import type { Trial } from "./trials.js";

type PlannedState = State & PlannedNode;

/**
 * The host's view of how gpu/kernels/state-column.ts lays out one sequence's state. For each value in turn, `visit`
 * gets its place among the codes, and the word with its scale if it has one.
 */
function eachValue(node: PlannedState, visit: (index: number, place: number, scaleWord?: number) => void): void {
  const { matrices, height, columns } = node;
  const format = stateFormatOf(node);
  const [perWord, words, scaled] = [4 / VALUE_BYTES[format], columnWords(node, format), hasScales(node, format)];
  for (let index = 0; index < matrices * height * columns; index++) {
    const top = Math.floor(index / (height * columns)) * words * columns + (index % columns);
    const row = Math.floor(index / columns) % height;
    const word = top + Math.floor(row / perWord) * columns;
    visit(index, word * perWord + (row % perWord), scaled ? top + (words - 1) * columns : undefined);
  }
}

function encodeState(node: PlannedState, values: Float32Array): Uint8Array {
  const format = stateFormatOf(node);
  const codes = new Float32Array((4 * stateWords(node, format)) / VALUE_BYTES[format]);
  const scales = new Map<number, number>();
  eachValue(node, (index, place, scaleWord) => {
    const scale = scaleWord === undefined ? 1 : coarseScale(scaleWord);
    if (scaleWord !== undefined) scales.set(scaleWord, scale);
    codes[place] = values[index] / scale;
  });
  const bytes = format === "fp8" ? E4M3_CODES.encode(codes) : encodeValues(format, codes);
  const words = new Float32Array(bytes.buffer);
  for (const [word, scale] of scales) words[word] = scale;
  return bytes;
}

function decodeState(node: PlannedState, data: ArrayBuffer): Float32Array {
  const format = stateFormatOf(node);
  const [bytes, words] = [new Uint8Array(data), new Float32Array(data)];
  const codes = format === "fp8" ? E4M3_CODES.decode(bytes) : decodeValues(format, bytes);
  const values = new Float32Array(node.matrices * node.height * node.columns);
  eachValue(node, (index, place, scaleWord) => {
    values[index] = codes[place] * (scaleWord === undefined ? 1 : words[scaleWord]);
  });
  return values;
}

/** A seeded recurrent state for a trial's sequence, if its group has one. */
export class StateTrial {
  /** The reference's copy, which evaluating the group moves on. */
  readonly expected = new Map<string, Bounded[]>();
  readonly writes: GroupRun["writes"] = [];
  /** One for each sequence that the trial leaves a state in. */
  readonly reads: readonly Piece[] = [];
  readonly #node?: PlannedState;

  constructor({ group, span, seed }: Trial, nodes: ReadonlyMap<string, PlannedNode>) {
    const name = stateName(group.nodes[group.nodes.length - 1]);
    if (name === undefined) return;
    const node = nodes.get(name) as PlannedState;
    const fill = stateFormatOf(node) === "fp8" ? coarseRow : denseRow;
    const values = fill(node.matrices * node.height * node.columns, seed);
    const data = encodeState(node, values);
    const bytes = data.length;
    this.#node = node;
    this.expected.set(name, [exact(values)]);
    this.writes = [{ offset: 0, bytes, data }];
    this.reads = times(1 + (span.snapshot ?? 0), (sequence) => ({ offset: sequence * bytes, bytes }));
  }

  /** The values in one of `reads`. */
  decode(data: ArrayBuffer): Float32Array {
    return decodeState(this.#node as PlannedState, data);
  }
}
