// The ops of recurrent layers, on one row. Those with a state change it in place, which rounds it to f32.
import type { NodeOf } from "@plumbline/ir";
import type { Span } from "../backend/backend.js";
import { sigmoid, type WeightRows } from "./ops.js";

export type Recurrence = NodeOf<"gdn_recurrence" | "ssm_update">;

export function softplus(x: number): number {
  return Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x)));
}

function sumOfSquares(values: Iterable<number>): number {
  let sum = 0;
  for (const value of values) sum += value ** 2;
  return sum;
}

/** Readies each span's entry of `states`, which go by sequence, and copies those that are asked for. */
export function stateSnapshot<State>(
  { matrices, height, columns }: NodeOf<"state_snapshot">,
  spans: Iterable<Span>,
  states: State[],
  zeros: (length: number) => State,
): void {
  for (const { sequence, position, snapshot } of spans) {
    if (position === 0) states[sequence] = zeros(matrices * height * columns);
    if (snapshot !== undefined) states[snapshot] = structuredClone(states[sequence]);
  }
}

export function conv1dUpdate(
  node: NodeOf<"conv1d_update">,
  x: Float32Array,
  state: Float32Array,
  weights: WeightRows,
): Float32Array {
  const taps = weights(node.taps, 0);
  const bias = node.bias && weights(node.bias, 0);
  const window = [...state, ...x];
  state.set(window.slice(x.length));
  return x.map((_, channel) => {
    let sum = bias?.[channel] ?? 0;
    for (let i = channel; i < window.length; i += x.length) sum += taps[i] * window[i];
    return node.silu ? sum * sigmoid(sum) : sum;
  });
}

export function gdnGates(node: NodeOf<"gdn_gates">, ba: Float32Array, weights: WeightRows): Float32Array {
  const rates = weights(node.rates, 0);
  const bias = weights(node.bias, 0);
  return ba.map((value, i) => {
    const head = i - rates.length;
    return head < 0 ? sigmoid(value) : Math.exp(rates[head] * softplus(value + bias[head]));
  });
}

export function l2Norm({ heads, headDim, epsilon }: NodeOf<"l2_norm">, x: Float32Array): Float32Array {
  const out = x.slice();
  for (let start = 0; start < heads * headDim; start += headDim) {
    const root = Math.sqrt(sumOfSquares(x.subarray(start, start + headDim)) + epsilon);
    for (let i = start; i < start + headDim; i++) out[i] = x[i] / root;
  }
  return out;
}

/** A head's query, key and value, from a row that has them all. Mamba2 calls them C, B and x. */
export function headOf<Row extends Float32Array | Float64Array>(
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

export function gdnRecurrence(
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

export function ssmUpdate(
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

export function gatedRmsNorm(
  { weight, epsilon, size, gateFirst }: NodeOf<"gated_rms_norm">,
  x: Float32Array,
  z: Float32Array,
  weights: WeightRows,
): Float32Array {
  const w = weights(weight, 0);
  const gated = Array.from(x, (value, i) => value * z[i] * sigmoid(z[i]));
  const out = new Float32Array(x.length);
  for (let start = 0; start < x.length; start += size) {
    const root = Math.sqrt(sumOfSquares((gateFirst ? gated : x).slice(start, start + size)) / size + epsilon);
    for (let i = start; i < start + size; i++) out[i] = (gated[i] / root) * w[i % w.length];
  }
  return out;
}

export function sigmoidGateMul(x: Float32Array, gate: Float32Array): Float32Array {
  return x.map((value, i) => value * sigmoid(gate[i]));
}

export function mul(a: Float32Array, b: Float32Array): Float32Array {
  return a.map((value, i) => value * b[i]);
}

export function relu2(x: Float32Array): Float32Array {
  return x.map((value) => Math.max(value, 0) ** 2);
}

/** Which of its input's values a split keeps. */
export function isKept({ first, size, stride }: NodeOf<"split">): (value: number, index: number) => boolean {
  return (_, index) => index % stride >= first && index % stride < first + size;
}

export function concat(a: Float32Array, b: Float32Array): Float32Array {
  return Float32Array.from([...a, ...b]);
}
