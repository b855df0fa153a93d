// Error bounds for the ops of recurrent layers. A state carries its errors from token to token.
import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, DIVISION, expError, reach, roundings, slice, TINY } from "./bounds-arithmetic.js";
import { gateError, normErrors, siluMul } from "./bounds-ops.js";
import { sigmoid, type WeightRows } from "./ops.js";
import * as ops from "./recurrent-ops.js";

/** One value, and how far a kernel's can be from it. */
interface Scalar {
  readonly value: number;
  readonly error: number;
}

/** Softplus is taken from a quotient and a series, since WGSL's `log` is poor near 1. */
const SOFTPLUS_ROUNDINGS = DIVISION + 8;

function lengthOf(vector: Iterable<number>): number {
  return Math.hypot(...vector);
}

function sigmoidOf(x: number, error: number): Scalar {
  const value = sigmoid(x);
  const moved = Math.max(sigmoid(x + error) - value, value - sigmoid(x - error));
  const relative = (1 - value) * expError(x) + roundings(DIVISION + 3);
  return { value, error: moved + (value + moved) * relative + TINY };
}

function softplusOf(x: number, error: number, bias: number): Scalar {
  const sum = x + bias;
  const value = ops.softplus(sum);
  const moved = ops.softplus(sum + error + roundings(1) * (Math.abs(sum) + error)) - value;
  const own = ops.softplus(-Math.abs(sum)) * expError(sum) + (value + moved) * roundings(SOFTPLUS_ROUNDINGS);
  return { value, error: moved + own + 2 * TINY };
}

function decayOf(rate: number, step: Scalar): Scalar {
  const exponent = rate * step.value;
  const value = Math.exp(exponent);
  const most = Math.exp(exponent + Math.abs(rate) * step.error + roundings(1) * Math.abs(exponent));
  return { value, error: most - value + most * (expError(exponent) + roundings(1)) + TINY };
}

export function conv1dUpdate(node: NodeOf<"conv1d_update">, x: Bounded, state: Bounded, weights: WeightRows): Bounded {
  const taps = weights(node.taps, 0);
  const bias = node.bias && weights(node.bias, 0);
  const window = concat(state, x);
  state.errors.set(window.errors.subarray(node.width));
  return bounded(ops.conv1dUpdate(node, x.values, state.values, weights), (channel) => {
    let sum = bias?.[channel] ?? 0;
    let magnitude = Math.abs(sum);
    let inherited = 0;
    for (let i = channel; i < taps.length; i += node.width) {
      sum += taps[i] * window.values[i];
      magnitude += Math.abs(taps[i]) * reach(window, i);
      inherited += Math.abs(taps[i]) * window.errors[i] + TINY;
    }
    const error = inherited + roundings(taps.length / node.width + 2) * magnitude;
    return node.silu ? gateError(sum, error, sum, 0) : error;
  });
}

export function gdnGates(node: NodeOf<"gdn_gates">, { values, errors }: Bounded, weights: WeightRows): Bounded {
  const rates = weights(node.rates, 0);
  const bias = weights(node.bias, 0);
  return bounded(ops.gdnGates(node, values, weights), (i) => {
    const head = i - rates.length;
    if (head < 0) return sigmoidOf(values[i], errors[i]).error;
    return decayOf(rates[head], softplusOf(values[i], errors[i], bias[head])).error;
  });
}

/** It is an RMS norm whose weights are all 1/√headDim. */
export function l2Norm(node: NodeOf<"l2_norm">, x: Bounded): Bounded {
  const { heads, headDim, epsilon } = node;
  const weights = new Float32Array(headDim).fill(headDim ** -0.5);
  const errors = x.errors.slice();
  for (let start = 0; start < heads * headDim; start += headDim) {
    const head = slice(x, start, headDim);
    errors.set(normErrors(head.values, head.errors, weights, epsilon / headDim), start);
  }
  return bounded(ops.l2Norm(node, x.values), (i) => errors[i]);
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
function advanceErrors(node: ops.Recurrence, row: Bounded, head: number, state: Bounded, update: Update): number[] {
  const { keyDim, valueDim } = node;
  const { decay, strength, corrects, scale, skip } = update;
  const { q, k, v } = ops.headOf(node, row.values, head);
  const errors = ops.headOf(node, row.errors, head);
  const h = slice(state, head * keyDim * valueDim, keyDim * valueDim);
  const [keyError, queryError] = [lengthOf(errors.k), lengthOf(errors.q)];
  const [key, query] = [lengthOf(k), lengthOf(q)];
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

function recurrenceErrors(node: ops.Recurrence, row: Bounded, state: Bounded, of: (head: number) => Update): number[] {
  return Array.from({ length: node.heads }, (_, head) => advanceErrors(node, row, head, state, of(head))).flat();
}

export function gdnRecurrence(node: NodeOf<"gdn_recurrence">, qkv: Bounded, gates: Bounded, state: Bounded): Bounded {
  const gate = (index: number): Scalar => ({ value: gates.values[index], error: gates.errors[index] });
  const errors = recurrenceErrors(node, qkv, state, (head) => ({
    strength: gate(head),
    decay: gate(node.heads + head),
    corrects: true,
    scale: node.keyDim ** -0.5,
    skip: 0,
  }));
  return bounded(ops.gdnRecurrence(node, qkv.values, gates.values, state.values), (i) => errors[i]);
}

export function ssmUpdate(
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
  return bounded(ops.ssmUpdate(node, xbc.values, dt.values, state.values, weights), (i) => errors[i]);
}

export function gatedRmsNorm(node: NodeOf<"gated_rms_norm">, x: Bounded, z: Bounded, weights: WeightRows): Bounded {
  const { size, epsilon, gateFirst } = node;
  const w = weights(node.weight, 0);
  const errors = new Float64Array(node.width);
  for (let start = 0; start < node.width; start += size) {
    const [run, gate] = [x, z].map((each) => slice(each, start, size));
    const scales = w.subarray(start % w.length, (start % w.length) + size);
    const input = gateFirst ? siluMul(gate, run) : run;
    const root = Math.sqrt(input.values.reduce((sum, value) => sum + value ** 2, 0) / size + epsilon);
    const normed = {
      values: input.values.map((value, i) => (value / root) * scales[i]),
      errors: normErrors(input.values, input.errors, scales, epsilon),
    };
    errors.set((gateFirst ? normed : siluMul(gate, normed)).errors, start);
  }
  return bounded(ops.gatedRmsNorm(node, x.values, z.values, weights), (i) => errors[i]);
}

export function sigmoidGateMul(x: Bounded, gate: Bounded): Bounded {
  return bounded(ops.sigmoidGateMul(x.values, gate.values), (i) => {
    const { value, error } = sigmoidOf(gate.values[i], gate.errors[i]);
    return x.errors[i] * value + reach(x, i) * (error + roundings(2) * (value + error)) + TINY;
  });
}

export function mul(a: Bounded, b: Bounded): Bounded {
  return bounded(ops.mul(a.values, b.values), (i) => {
    const most = reach(a, i) * reach(b, i);
    return most - Math.abs(a.values[i] * b.values[i]) + roundings(2) * most + TINY;
  });
}

export function relu2({ values, errors }: Bounded): Bounded {
  return bounded(ops.relu2(values), (i) => {
    const most = Math.max(values[i] + errors[i], 0) ** 2;
    return most === 0 ? 0 : most - Math.max(values[i], 0) ** 2 + roundings(2) * most + TINY;
  });
}

export function split(node: NodeOf<"split">, { values, errors }: Bounded): Bounded {
  return { values: values.filter(ops.isKept(node)), errors: errors.filter(ops.isKept(node)) };
}

export function concat(a: Bounded, b: Bounded): Bounded {
  return { values: ops.concat(a.values, b.values), errors: Float64Array.from([...a.errors, ...b.errors]) };
}
