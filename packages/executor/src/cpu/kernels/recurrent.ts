import type { NodeOf } from "@plumbline/ir";
import { pipelineOf } from "@plumbline/vocab";
import type { PlannedNode } from "../../plan/plan.js";
import { type Recurrence, type State, sectionsOf, stateName } from "../../recurrence.js";
import { stateRowBytes } from "../values.js";
import type { Row } from "../worker/batch.js";
import { cell, type Site } from "../worker/site.js";
import { onlyIf, type Phase } from "../worker/team.js";
import type { CpuKernel } from "./kernel.js";
import { declareRowOp } from "./row-ops.js";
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

function stateOf(node: PlannedNode, site: Site): State {
  return site.node(stateName(node) as string) as State;
}

/** Clears the state of a sequence that is starting, and makes the copies that are asked for. */
function snapshotPhase(node: State, site: Site): Phase {
  const states = site.state(node);
  const bytes = node.height * stateRowBytes(node);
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
  const windows = site.state(state);
  const taps = site.vector(node.taps);
  const bias = node.bias && site.vector(node.bias);
  return spansPhase(Math.ceil(node.width / CHANNELS), ({ index, span }, part) => {
    const column = part * CHANNELS;
    site.wasm.convolve(
      cell(y, index, column),
      cell(x, index, column),
      x.rowBytes,
      span.tokens.length,
      Math.min(CHANNELS, node.width - column),
      cell(windows, span.sequence, column),
      stateRowBytes(state),
      state.height,
      taps + 4 * column,
      bias === undefined ? 0 : bias + 4 * column,
      Number(node.silu),
    );
  });
}

/** Where a head's rows have their strength and decay, and what the op does with them. */
interface Gates {
  at(start: Row, head: number): number;
  readonly stride: number;
  readonly toDecay: number;
  readonly scale: number;
  readonly skips?: number;
}

function gatesOf(node: Recurrence, site: Site): Gates {
  const given = site.place(node.inputs[1]);
  if (node.op === "gdn_recurrence") {
    const at: Gates["at"] = ({ index }, head) => cell(given, index, head);
    return { at, stride: given.rowBytes, toDecay: 4 * node.heads, scale: node.keyDim ** -0.5 };
  }
  const { scratch } = site.bank;
  const [rates, bias, skips] = [node.rates, node.bias, node.skips].map((weight) => site.vector(weight));
  const [least, most] = node.stepLimits;
  const at: Gates["at"] = ({ index, span }, head) => {
    const dt = cell(given, index, head);
    site.wasm.scanGates(
      scratch,
      dt,
      given.rowBytes,
      span.tokens.length,
      rates + 4 * head,
      bias + 4 * head,
      least,
      most,
    );
    return scratch;
  };
  return { at, stride: 8, toDecay: 4, scale: 1, skips };
}

function recurrencePhase(node: Recurrence & PlannedNode, site: Site): Phase {
  const { heads, keyHeads, keyDim, valueDim } = node;
  const [y, x] = [site.place(node.name), site.place(node.inputs[0])];
  const state = stateOf(node, site);
  const states = site.state(state);
  const { queries, keys, values, run } = sectionsOf(node);
  const gates = gatesOf(node, site);
  return spansPhase(heads, (start, head) => {
    const { index, span } = start;
    const shared = (Math.floor(head / run) % keyHeads) * keyDim;
    site.wasm.recur(
      cell(y, index, head * valueDim),
      y.rowBytes,
      cell(states, span.sequence) + head * keyDim * stateRowBytes(state),
      span.tokens.length,
      cell(x, index, queries + shared),
      cell(x, index, keys + shared),
      cell(x, index, values + head * valueDim),
      x.rowBytes,
      gates.at(start, head),
      gates.stride,
      gates.toDecay,
      keyDim,
      valueDim,
      Number(node.op === "gdn_recurrence"),
      gates.scale,
      gates.skips === undefined ? 0 : gates.skips + 4 * head,
    );
  });
}

/** The ops with a state, and the row ops that prepare a recurrence's operands. */
export const recurrent: CpuKernel = {
  id: "recurrent",
  ops: ["state_snapshot", "conv1d_update", "gdn_recurrence", "ssm_update"],

  declare(node) {
    if (node.op === "state_snapshot") return [pipelineOf(node.op, { state: "f32" })];
    if (!stateName(node)) return declareRowOp(node);
    return [pipelineOf(node.op, { state: "f32", compute: "f32" })];
  },

  bind({ nodes }, site) {
    const node = nodes[nodes.length - 1];
    if (node.op === "state_snapshot") return [snapshotPhase(node, site)];
    if (node.op === "conv1d_update") return [convolutionPhase(node, site)];
    return [rowsPhase(nodes.slice(0, -1), site), recurrencePhase(node as Recurrence & PlannedNode, site)];
  },
};
