import { isOp, type NodeOf } from "@plumbline/ir";
import { pipelineOf } from "@plumbline/vocab";
import { STATE_FORMATS } from "@plumbline/vocab/internal";
import {
  hasScales,
  type Recurrence,
  type State,
  sectionsOf,
  stateFormatOf,
  stateName,
} from "../../backend/recurrence.js";
import { roundUp } from "../../base/counting.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import type { Row } from "../context/batch.js";
import { cell, type Site } from "../context/site.js";
import { onlyIf, type Phase } from "../context/team.js";
import { aligned, FORMAT_CODES, stripsBytes } from "../values.js";
import type { Address } from "../wasm.js";
import type { CpuKernel } from "./kernel.js";
import { declareRowOp } from "./row-pipelines.js";
import { rowsPhase } from "./rows.js";

/** Channels that a thread convolves at once. */
const CHANNELS = 512;

/** Shares out `parts` items for each span. `run` gets the span's first row. */
function spansPhase(parts: number, run: (start: Row, part: number) => void): Phase {
  return {
    items: (batch) => batch.starts.length * parts,
    run(batch, first, end) {
      for (let item = first; item < end; item++) run(batch.starts[Math.floor(item / parts)], item % parts);
    },
  };
}

function stateOf(node: PlannedNode, site: Site): State & PlannedNode {
  return site.node(stateName(node) as string) as State & PlannedNode;
}

/** Takes `rows` rows from `index` through some columns of a state, which are at `state` in f32. */
type Update = (index: number, rows: number, state: Address) => void;

/** Where a narrow state is widened in scratch memory: after one row's gates. */
const WIDE_AT = aligned(8);

/** Takes a span's rows through `columns` columns of its state, which start `offset` bytes into it. */
type Updater = (start: Row, offset: number, columns: number, update: Update) => void;

/** An f32 state is updated where it is. A narrower one is rounded after each row, so how rows fall into steps is moot. */
function updaterOf(state: State & PlannedNode, site: Site): Updater {
  const { wasm, bank } = site;
  const states = site.state(state);
  const format = stateFormatOf(state);
  const wide = bank.scratch + WIDE_AT;
  const layout = [state.height, Number(hasScales(state, format)), FORMAT_CODES[format]] as const;
  return ({ index, span }, offset, columns, update) => {
    const { sequence, tokens, rowSnapshots = [] } = span;
    const at = cell(states, sequence) + offset;
    for (let row = 0; row < tokens.length; row++) {
      if (format === "f32" && row >= rowSnapshots.length) return update(index + row, tokens.length - row, at);
      if (format === "f32") update(index + row, 1, at);
      else {
        wasm.widenState(wide, at, columns, ...layout);
        update(index + row, 1, wide);
        wasm.narrowState(at, wide, columns, ...layout);
      }
      if (row < rowSnapshots.length)
        wasm.copy(cell(states, rowSnapshots[row]) + offset, at, stripsBytes(state, columns));
    }
  };
}

/** Clears the state of a sequence that is starting, and makes the copies that are asked for. */
function snapshotPhase(node: State & PlannedNode, site: Site): Phase {
  const states = site.state(node);
  const bytes = stripsBytes(node);
  const phase = spansPhase(node.matrices, ({ span }, matrix) => {
    const own = cell(states, span.sequence) + matrix * bytes;
    if (span.position === 0) site.wasm.clear(own, bytes);
    if (span.snapshot !== undefined) site.wasm.copy(cell(states, span.snapshot) + matrix * bytes, own, bytes);
  });
  return onlyIf(({ step }) => step.spans.some((span) => span.position === 0 || span.snapshot !== undefined), phase);
}

function convolutionPhase(node: NodeOf<"conv1d_update"> & PlannedNode, site: Site): Phase {
  const [y, x] = [site.place(node.name), site.place(node.inputs[0])];
  const state = stateOf(node, site);
  const taps = site.vector(node.taps);
  const bias = node.bias && site.vector(node.bias);
  const updater = updaterOf(state, site);
  return spansPhase(Math.ceil(node.width / CHANNELS), (start, part) => {
    const column = part * CHANNELS;
    const count = Math.min(CHANNELS, node.width - column);
    updater(start, stripsBytes(state, column), count, (index, rows, window) =>
      site.wasm.convolve(
        cell(y, index, column),
        cell(x, index, column),
        x.rowBytes,
        rows,
        count,
        window,
        state.height,
        taps + 4 * column,
        bias === undefined ? 0 : bias + 4 * column,
        Number(node.silu),
      ),
    );
  });
}

/** Where a head's rows have their strength and decay, and what the op does with them. */
interface Gates {
  at(index: number, rows: number, head: number): number;
  readonly stride: number;
  readonly toDecay: number;
  readonly scale: number;
  readonly skips?: number;
}

function gatesOf(node: Recurrence, site: Site): Gates {
  const given = site.place(node.inputs[1]);
  if (node.op === "gdn_recurrence") {
    const at: Gates["at"] = (index, _, head) => cell(given, index, head);
    return { at, stride: given.rowBytes, toDecay: 4 * node.heads, scale: node.keyDim ** -0.5 };
  }
  const { scratch } = site.bank;
  const [rates, bias, skips] = [node.rates, node.bias, node.skips].map((weight) => site.vector(weight));
  const [least, most] = node.stepLimits;
  const at: Gates["at"] = (index, rows, head) => {
    const dt = cell(given, index, head);
    site.wasm.scanGates(scratch, dt, given.rowBytes, rows, rates + 4 * head, bias + 4 * head, least, most);
    return scratch;
  };
  return { at, stride: 8, toDecay: 4, scale: 1, skips };
}

function recurrencePhase(node: Recurrence & PlannedNode, site: Site): Phase {
  const { heads, keyHeads, keyDim, valueDim } = node;
  const [y, x] = [site.place(node.name), site.place(node.inputs[0])];
  const state = stateOf(node, site);
  const { queries, keys, values, run } = sectionsOf(node);
  const gates = gatesOf(node, site);
  const updater = updaterOf(state, site);
  const headBytes = stripsBytes(state);
  return spansPhase(heads, (start, head) => {
    const shared = (Math.floor(head / run) % keyHeads) * keyDim;
    updater(start, head * headBytes, valueDim, (index, rows, matrix) =>
      site.wasm.recur(
        cell(y, index, head * valueDim),
        y.rowBytes,
        matrix,
        rows,
        cell(x, index, queries + shared),
        cell(x, index, keys + shared),
        cell(x, index, values + head * valueDim),
        x.rowBytes,
        gates.at(index, rows, head),
        gates.stride,
        gates.toDecay,
        keyDim,
        valueDim,
        Number(node.op === "gdn_recurrence"),
        gates.scale,
        gates.skips === undefined ? 0 : gates.skips + 4 * head,
      ),
    );
  });
}

/** The ops with a state, and the row ops that prepare a recurrence's operands. */
export const recurrent: CpuKernel = {
  id: "recurrent",
  ops: ["state_snapshot", "conv1d_update", "gdn_recurrence", "ssm_update"],

  declare(node) {
    if (node.op === "state_snapshot") return STATE_FORMATS.map((state) => pipelineOf(node.op, { state }));
    if (!stateName(node)) return declareRowOp(node);
    return STATE_FORMATS.map((state) => pipelineOf(node.op, { state, compute: "f32" }));
  },

  scratchBytes({ nodes }) {
    const node = nodes[nodes.length - 1];
    if (node.op === "conv1d_update") return WIDE_AT + (4 * CHANNELS * node.taps.columns) / node.width;
    return isOp(node, "gdn_recurrence", "ssm_update") ? WIDE_AT + 4 * node.keyDim * roundUp(node.valueDim, 16) : 0;
  },
};

export function bindRecurrent({ nodes }: Group, site: Site): Phase[] {
  const node = nodes[nodes.length - 1];
  if (node.op === "state_snapshot") return [snapshotPhase(node, site)];
  if (node.op === "conv1d_update") return [convolutionPhase(node, site)];
  return [rowsPhase(nodes.slice(0, -1), site), recurrencePhase(node as Recurrence & PlannedNode, site)];
}
