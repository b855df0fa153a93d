// What a recurrent state gives back of the values that it is given. A state carries its errors from token to token.

import type { NodeOf } from "@plumbline/ir";
import type { OpWith } from "@plumbline/ir/internal";
import type { StateFormat } from "@plumbline/vocab/internal";
import { E4M3 } from "../../backend/emulation.js";
import { type Recurrence, stateFormatOf } from "../../backend/recurrence.js";
import type { PlannedNode } from "../../plan/plan.js";
import { type Bounded, bounded, DIVISION, exact, roundings, TINY } from "../bounded.js";
import { asFp8, greatestOf, nearestOn, roundToFp8, widened } from "../emulated.js";
import { type ReferenceOp, type Rule, rowByRow, type WeightRows } from "../op.js";
import { exponentOf, roundHalfToEven, roundToF16 } from "../rounding.js";

type StateWriter = (NodeOf<"conv1d_update"> | Recurrence) & PlannedNode;

function roundToBf16(x: number): number {
  const spacing = 2 ** (Math.max(exponentOf(x), -126) - 7);
  return Number.isFinite(x) ? roundHalfToEven(x / spacing) * spacing : x;
}

/** For a value that has no scale. */
const STATE_ROUNDINGS: Record<StateFormat, (value: number) => number> = {
  f32: (value) => value,
  f16: roundToF16,
  bf16: roundToBf16,
  fp8: (value) => nearestOn(E4M3, value),
};

/** The indices of each column of each head of a recurrence's state. */
function stateColumns({ heads, keyDim, valueDim }: Recurrence): number[][] {
  return Array.from({ length: heads * valueDim }, (_, column) => {
    const top = Math.floor(column / valueDim) * keyDim * valueDim + (column % valueDim);
    return Array.from({ length: keyDim }, (_, row) => top + row * valueDim);
  });
}

/** Follows each row, whose own result is of the state before this. So no result depends on how rows fall into steps. */
function roundState(node: StateWriter, state: Float32Array): void {
  const format = stateFormatOf(node);
  if (format === "f32") return;
  if (format !== "fp8" || node.op === "conv1d_update") state.set(state.map(STATE_ROUNDINGS[format]));
  else {
    for (const column of stateColumns(node)) {
      const rounded = roundToFp8(Float32Array.from(column, (index) => state[index]));
      for (const [row, index] of column.entries()) state[index] = rounded[row];
    }
  }
}

/** Kernels round a state as the reference does, so a value is in doubt only where its range holds a tie. */
function asNearest({ values, errors }: Bounded, round: (value: number) => number): Bounded {
  const rounded = values.map(round);
  return bounded(rounded, (i) =>
    Math.max(round(values[i] + errors[i]) - rounded[i], rounded[i] - round(values[i] - errors[i])),
  );
}

/** Half the spacing: of normal values, over their size; and of subnormal ones, before any scale. */
const HALF_SPACINGS: Record<Exclude<StateFormat, "f32">, { relative: number; least: number }> = {
  f16: { relative: 2 ** -11, least: 2 ** -25 },
  bf16: { relative: 2 ** -8, least: TINY },
  fp8: { relative: 2 ** -4 + roundings(2 * DIVISION + 3), least: 2 ** -10 },
};

/**
 * Each error of a recurrence's state is the length of its column's. After rounding, that is at most the length of the
 * single values' doubts, which are mostly none; and at most what it was, plus how far each side's rounding moves it.
 */
function roundColumn(column: Bounded, format: keyof typeof HALF_SPACINGS): { values: Float32Array; error: number } {
  const { values, errors } = format === "fp8" ? asFp8(column) : asNearest(column, STATE_ROUNDINGS[format]);
  const { relative, least } = HALF_SPACINGS[format];
  const [before] = column.errors;
  const scale = format === "fp8" ? widened(greatestOf(column))[1] / E4M3.largest : 1;
  const ours = Math.hypot(...values.map((value, i) => value - column.values[i]));
  const theirs =
    relative * (Math.hypot(...column.values) + before) +
    Math.sqrt(values.length) * (least * scale + E4M3.largest * TINY);
  return { values, error: Math.min(Math.hypot(...errors), before + ours + theirs) };
}

function roundStateBound(node: StateWriter, state: Bounded): void {
  const format = stateFormatOf(node);
  if (format === "f32") return;
  if (node.op === "conv1d_update") {
    const { values, errors } = asNearest(state, STATE_ROUNDINGS[format]);
    state.values.set(values);
    state.errors.set(errors);
    return;
  }
  for (const indices of stateColumns(node)) {
    const column = {
      values: Float32Array.from(indices, (index) => state.values[index]),
      errors: Float64Array.from(indices, (index) => state.errors[index]),
    };
    const { values, error } = roundColumn(column, format);
    for (const [row, index] of indices.entries()) {
      state.values[index] = values[row];
      state.errors[index] = error;
    }
  }
}

type Updater = Exclude<OpWith<"stateful">, "state_snapshot">;
type Update<Op extends Updater, Value> = (
  node: NodeOf<Op>,
  inputs: Value[],
  state: Value,
  weights: WeightRows,
) => Value;

/** An op that changes its sequence's state in place, row after row. */
export function updatingOp<Op extends Updater>(
  compute: Update<Op, Float32Array>,
  bound: Update<Op, Bounded>,
): ReferenceOp<Op> {
  const updating = <Value>(update: Update<Op, Value>, round: (node: StateWriter, state: Value) => void) =>
    rowByRow<Op, Value>((node, inputs, { states, weights }, { span, position }) => {
      const all = states.get(node.inputs[node.inputs.length - 1]) as Value[];
      const state = all[span.sequence];
      const result = update(node, inputs, state, weights);
      round(node as StateWriter, state);
      const copy = span.rowSnapshots?.[position - span.position];
      if (copy !== undefined) all[copy] = structuredClone(state);
      return result;
    });
  return { compute: updating(compute, roundState), bound: updating(bound, roundStateBound) };
}

/** Readies each span's state, and copies those that are asked for. */
function snapshotting<Value>(from: (zeros: Float32Array) => Value): Rule<"state_snapshot", Value> {
  return ({ name, matrices, height, columns }, rows, context) => {
    const states = context.states.get(name) ?? [];
    context.states.set(name, states);
    for (const { sequence, position, snapshot } of new Set(rows.map((row) => row.span))) {
      if (position === 0) states[sequence] = from(new Float32Array(matrices * height * columns));
      if (snapshot !== undefined) states[snapshot] = structuredClone(states[sequence]);
    }
    return [];
  };
}

export const stateSnapshotOp: ReferenceOp<"state_snapshot"> = {
  compute: snapshotting((zeros) => zeros),
  bound: snapshotting(exact),
};
