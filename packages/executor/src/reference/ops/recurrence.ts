// The gated delta rule and Mamba2's scan. They change their state in place, which rounds it to f32.

import type { NodeOf } from "@plumbline/ir";
import type { Recurrence } from "../../backend/recurrence.js";
import { type Bounded, bounded, roundings, slice, TINY } from "../bounded.js";
import { decayOf, type Scalar, softplus, softplusOf } from "../math.js";
import type { WeightRows } from "../op.js";
import { updatingOp } from "./state.js";

/** A head's query, key and value, from a row that has them all. Mamba2 calls them C, B and x. */
function headOf<Row extends Float32Array | Float64Array>(
  { op, heads, keyHeads, keyDim, valueDim }: Recurrence,
  row: Row,
  head: number,
): Record<"q" | "k" | "v", Row> {
  const run = (start: number, index: number, length: number): Row =>
    row.subarray(start + index * length, start + (index + 1) * length) as Row;
  const [keys, values] = [keyHeads * keyDim, heads * valueDim];
  if (op === "gdn_recurrence") {
    const shared = head % keyHeads;
    return { q: run(0, shared, keyDim), k: run(keys, shared, keyDim), v: run(2 * keys, head, valueDim) };
  }
  const group = Math.floor((head * keyHeads) / heads);
  return { v: run(0, head, valueDim), k: run(values, group, keyDim), q: run(values + keys, group, keyDim) };
}

function gdnRecurrence(
  node: NodeOf<"gdn_recurrence">,
  qkv: Float32Array,
  gates: Float32Array,
  state: Float32Array,
): Float32Array {
  const { heads, keyDim, valueDim } = node;
  const out = new Float32Array(node.width);
  for (let head = 0; head < heads; head++) {
    const { q, k, v } = headOf(node, qkv, head);
    const [beta, decay] = [gates[head], gates[heads + head]];
    const h = state.subarray(head * keyDim * valueDim);
    for (let j = 0; j < valueDim; j++) {
      let recalled = 0;
      for (let i = 0; i < keyDim; i++) recalled += h[i * valueDim + j] * k[i];
      const u = beta * (v[j] - decay * recalled);
      let sum = 0;
      for (let i = 0; i < keyDim; i++) {
        h[i * valueDim + j] = decay * h[i * valueDim + j] + k[i] * u;
        sum += h[i * valueDim + j] * q[i];
      }
      out[head * valueDim + j] = sum / Math.sqrt(keyDim);
    }
  }
  return out;
}

function ssmUpdate(
  node: NodeOf<"ssm_update">,
  xbc: Float32Array,
  dt: Float32Array,
  state: Float32Array,
  weights: WeightRows,
): Float32Array {
  const { heads, keyDim, valueDim } = node;
  const [least, most] = node.stepLimits;
  const [rates, bias, skips] = [node.rates, node.bias, node.skips].map((weight) => weights(weight, 0));
  const out = new Float32Array(node.width);
  for (let head = 0; head < heads; head++) {
    const { q: c, k: b, v: x } = headOf(node, xbc, head);
    const step = Math.min(Math.max(softplus(dt[head] + bias[head]), least), most);
    const decay = Math.exp(rates[head] * step);
    const h = state.subarray(head * keyDim * valueDim);
    for (let j = 0; j < valueDim; j++) {
      let sum = skips[head] * x[j];
      for (let i = 0; i < keyDim; i++) {
        h[i * valueDim + j] = decay * h[i * valueDim + j] + b[i] * step * x[j];
        sum += h[i * valueDim + j] * c[i];
      }
      out[head * valueDim + j] = sum;
    }
  }
  return out;
}

/** What a head's scalars make of H ← decay·H + k⊗u, where u = strength·v, less what H recalls if it `corrects`. */
interface Update {
  readonly decay: Scalar;
  readonly strength: Scalar;
  readonly corrects: boolean;
  readonly scale: number;
  readonly skip: number;
}

/**
 * The errors of one head's output, given its state before the update; the state's errors move on. They are kept as the
 * length of each column's error, which the delta rule does not stretch. Bounds for single values would double with
 * each token.
 */
function advanceErrors(node: Recurrence, row: Bounded, head: number, state: Bounded, update: Update): number[] {
  const { keyDim, valueDim } = node;
  const { decay, strength, corrects, scale, skip } = update;
  const { q, k, v } = headOf(node, row.values, head);
  const errors = headOf(node, row.errors, head);
  const h = slice(state, head * keyDim * valueDim, keyDim * valueDim);
  const [keyError, queryError] = [Math.hypot(...errors.k), Math.hypot(...errors.q)];
  const [key, query] = [Math.hypot(...k), Math.hypot(...q)];
  const [mostKey, mostDecay] = [key + keyError, Math.abs(decay.value) + decay.error];
  const mostStrength = Math.abs(strength.value) + strength.error;
  const stretch = Math.abs(decay.value) * (corrects ? Math.max(1, Math.abs(1 - strength.value * key ** 2)) : 1);
  const summing = roundings(keyDim + 8);

  return Array.from(v, (value, j) => {
    const before = h.errors[j];
    let squares = 0;
    for (let i = 0; i < keyDim; i++) squares += h.values[i * valueDim + j] ** 2;
    const column = Math.sqrt(squares) + before;
    // The largest that u can be; and that, had its operands no errors of their own.
    const u = mostStrength * (Math.abs(value) + errors.v[j] + (corrects ? mostDecay * mostKey * column : 0));
    const plainU = Math.abs(strength.value) * (Math.abs(value) + (corrects ? Math.abs(decay.value) * key * column : 0));
    const size = mostDecay * column + mostKey * u;
    const inherited = stretch * before + decay.error * column + (mostKey * u - key * plainU);
    const own = roundings(4) * size + (corrects ? summing : roundings(2)) * mostKey * u;
    const after = inherited + own + keyDim * TINY * (1 + mostKey * (1 + mostKey));
    for (let i = 0; i < keyDim; i++) h.errors[i * valueDim + j] = after;

    const read = (query + queryError) * (after + summing * size) + queryError * size + keyDim * TINY * (1 + u);
    return scale * read + Math.abs(skip) * (errors.v[j] + roundings(3) * (Math.abs(value) + errors.v[j])) + TINY;
  });
}

function recurrenceErrors(node: Recurrence, row: Bounded, state: Bounded, of: (head: number) => Update): number[] {
  return Array.from({ length: node.heads }, (_, head) => advanceErrors(node, row, head, state, of(head))).flat();
}

function gdnRecurrenceBound(node: NodeOf<"gdn_recurrence">, qkv: Bounded, gates: Bounded, state: Bounded): Bounded {
  const gate = (index: number): Scalar => ({ value: gates.values[index], error: gates.errors[index] });
  const errors = recurrenceErrors(node, qkv, state, (head) => ({
    strength: gate(head),
    decay: gate(node.heads + head),
    corrects: true,
    scale: node.keyDim ** -0.5,
    skip: 0,
  }));
  return bounded(gdnRecurrence(node, qkv.values, gates.values, state.values), (i) => errors[i]);
}

function ssmUpdateBound(
  node: NodeOf<"ssm_update">,
  xbc: Bounded,
  dt: Bounded,
  state: Bounded,
  weights: WeightRows,
): Bounded {
  const [least, most] = node.stepLimits;
  const [rates, bias, skips] = [node.rates, node.bias, node.skips].map((weight) => weights(weight, 0));
  const errors = recurrenceErrors(node, xbc, state, (head) => {
    const free = softplusOf(dt.values[head], dt.errors[head], bias[head]);
    const value = Math.min(Math.max(free.value, least), most);
    const step = { value, error: free.error + roundings(1) * value };
    return { strength: step, decay: decayOf(rates[head], step), corrects: false, scale: 1, skip: skips[head] };
  });
  return bounded(ssmUpdate(node, xbc.values, dt.values, state.values, weights), (i) => errors[i]);
}

export const gdnRecurrenceOp = updatingOp<"gdn_recurrence">(
  (node, [qkv, gates], state) => gdnRecurrence(node, qkv, gates, state),
  (node, [qkv, gates], state) => gdnRecurrenceBound(node, qkv, gates, state),
);

export const ssmUpdateOp = updatingOp<"ssm_update">(
  (node, [xbc, dt], state, weights) => ssmUpdate(node, xbc, dt, state, weights),
  (node, [xbc, dt], state, weights) => ssmUpdateBound(node, xbc, dt, state, weights),
);
