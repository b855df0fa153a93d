// Each op on one row, as a pure function. Arithmetic is f64; storing into a Float32Array is the rounding.
import type { NodeOf, Weight } from "@plumbline/ir";
import { type Pipeline, stepValue } from "@plumbline/vocab";
import type { Sampling } from "../backend/backend.js";
import { emulationOf } from "../backend/emulation.js";
import { drawBits, drawKey, gumbelOf } from "../base/gumbel.js";
import { emulate } from "./emulated.js";
import { roundRow, roundToF16 } from "./rounding.js";

/** Yields one row of a weight, decoded. */
export type WeightRows = (weight: Weight, row: number) => Float32Array;

/** What a cache holds for one position. */
export interface CacheEntry {
  readonly key: Float32Array;
  readonly value: Float32Array;
}

/** The row of its table that an `embed` reads. */
export function tableRow({ by }: NodeOf<"embed">, row: { readonly token: number; readonly position: number }): number {
  return by === "first" ? 0 : row[by];
}

export function embed({ weight, scale = 1 }: NodeOf<"embed">, index: number, weights: WeightRows): Float32Array {
  return weights(weight, index).map((value) => value * scale);
}

function dot(a: Float32Array, b: Float32Array): number {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
}

/**
 * Each row of `xs` times the chosen rows of the matrix, by default all. It takes many rows so that a weight is decoded
 * once. `xs` is already rounded to the pipeline's activation format, by `actQuant`.
 */
export function product(
  node: NodeOf<"linear" | "lm_head" | "router">,
  pipeline: Pipeline,
  xs: readonly Float32Array[],
  weights: WeightRows,
  chosen: readonly number[] = Array.from({ length: node.weight.rows }, (_, row) => row),
): Float32Array[] {
  const inF16 = stepValue(pipeline, "weight")?.operand === "f16";
  const bias = node.bias && weights(node.bias, 0);
  const outs = xs.map(() => new Float32Array(chosen.length));
  for (const [column, row] of chosen.entries()) {
    const decoded = weights(node.weight, row);
    const w = inF16 ? decoded.map(roundToF16) : decoded;
    for (let i = 0; i < xs.length; i++) outs[i][column] = dot(xs[i], w) + (bias?.[row] ?? 0);
  }
  return outs;
}

export function actQuant(
  node: NodeOf<"act_quant">,
  inputs: readonly Float32Array[],
  weights: WeightRows,
): Float32Array {
  const emulation = emulationOf(node);
  if (emulation) return emulate(node, emulation, inputs, weights);
  return roundRow(inputs[0], node.op.slice("act_quant:".length));
}

export function rmsNorm(
  node: NodeOf<"rms_norm" | "final_norm" | "qk_norm">,
  x: Float32Array,
  weights: WeightRows,
): Float32Array {
  const w = weights(node.weight, 0);
  const out = new Float32Array(x.length);
  for (let start = 0; start < x.length; start += w.length) {
    const run = x.subarray(start, start + w.length);
    const root = Math.sqrt(dot(run, run) / w.length + node.epsilon);
    for (let i = 0; i < w.length; i++) out[start + i] = (run[i] / root) * w[i];
  }
  return out;
}

export function layerNorm(node: NodeOf<"layer_norm">, x: Float32Array, weights: WeightRows): Float32Array {
  const w = weights(node.weight, 0);
  const bias = weights(node.bias, 0);
  const mean = x.reduce((sum, value) => sum + value, 0) / x.length;
  const variance = x.reduce((sum, value) => sum + (value - mean) ** 2, 0) / x.length;
  const root = Math.sqrt(variance + node.epsilon);
  return x.map((value, i) => ((value - mean) / root) * w[i] + bias[i]);
}

export function residualAdd(a: Float32Array, b: Float32Array): Float32Array {
  return a.map((value, i) => value + b[i]);
}

export function sigmoid(x: number): number {
  return 1 / (1 + Math.exp(-x));
}

export function siluMul(gate: Float32Array, up: Float32Array): Float32Array {
  return gate.map((value, i) => (value / (1 + Math.exp(-value))) * up[i]);
}

/** Φ(x) = 1/2 + φ(x)·(x + x³/3 + x⁵/(3·5) + …). Past 9 it is within f64's precision of 0 or 1. */
function normalDistribution(x: number): number {
  if (Math.abs(x) > 9) return x > 0 ? 1 : 0;
  let sum = x;
  for (let term = x, odd = 3; Math.abs(term) > Number.EPSILON * Math.abs(sum); odd += 2) {
    term *= (x * x) / odd;
    sum += term;
  }
  return 0.5 + (sum * Math.exp((-x * x) / 2)) / Math.sqrt(2 * Math.PI);
}

export function gelu(x: Float32Array, form: NodeOf<"gelu">["form"] = "tanh"): Float32Array {
  if (form === "erf") return x.map((value) => value * normalDistribution(value));
  return x.map((value) => 0.5 * value * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (value + 0.044715 * value ** 3))));
}

export function geluMul(gate: Float32Array, up: Float32Array): Float32Array {
  return gelu(gate).map((value, i) => value * up[i]);
}

export function rope(node: NodeOf<"rope">, x: Float32Array, position: number): Float32Array {
  const { headDim, pairing, frequencies, magnitude } = node.rope;
  const out = x.slice();
  for (const [pair, frequency] of frequencies.entries()) {
    const cos = Math.cos(position * frequency) * magnitude;
    const sin = Math.sin(position * frequency) * magnitude;
    for (let head = 0; head < x.length; head += headDim) {
      const a = head + (pairing === "half" ? pair : 2 * pair);
      const b = a + (pairing === "half" ? frequencies.length : 1);
      out[a] = x[a] * cos - x[b] * sin;
      out[b] = x[a] * sin + x[b] * cos;
    }
  }
  return out;
}

/** `history` has an entry for each position that the query attends to. */
export function attention(
  node: NodeOf<"paged_attention">,
  query: Float32Array,
  history: readonly CacheEntry[],
): Float32Array {
  const { heads, kvHeads, headDim, scale } = node;
  const out = new Float32Array(query.length);
  for (let head = 0; head < heads; head++) {
    const q = query.subarray(head * headDim, (head + 1) * headDim);
    const start = Math.floor((head * kvHeads) / heads) * headDim;
    const scores = history.map(({ key }) => dot(q, key.subarray(start, start + headDim)) * scale);
    const highest = scores.reduce((a, b) => Math.max(a, b));
    const masses = scores.map((score) => Math.exp(score - highest));
    const total = masses.reduce((a, b) => a + b);
    for (let i = 0; i < headDim; i++) {
      let sum = 0;
      for (let t = 0; t < history.length; t++) sum += masses[t] * history[t].value[start + i];
      out[head * headDim + i] = sum / total;
    }
  }
  return out;
}

export function argmax(values: Float32Array): number {
  let best = 0;
  for (const [index, value] of values.entries()) {
    if (value > values[best] || (Number.isNaN(values[best]) && !Number.isNaN(value))) best = index;
  }
  return best;
}

/** The tokens of `among` that can be drawn, the likeliest first. */
export function candidates(
  logits: Float32Array,
  { temperature, topK, topP, minP }: Sampling,
  among: Iterable<number>,
): number[] {
  let kept = [...among].filter((token) => !Number.isNaN(logits[token]));
  kept.sort((a, b) => logits[b] - logits[a] || a - b);
  const highest = logits[kept[0]];
  if (temperature === 0 || !Number.isFinite(highest)) return [kept[0] ?? 0];

  const mass = (token: number): number => Math.exp((logits[token] - highest) / temperature);
  const downTo = (last: number): number[] => kept.filter((token) => logits[token] >= logits[last]);
  if (topK > 0 && topK < kept.length) kept = downTo(kept[topK - 1]);
  if (topP < 1) {
    let missing = topP * kept.reduce((sum, token) => sum + mass(token), 0);
    let count = 0;
    do missing -= mass(kept[count++]);
    while (missing > 0 && count < kept.length);
    kept = downTo(kept[count - 1]);
  }
  return kept.filter((token) => mass(token) >= minP);
}

export function sample(
  logits: Float32Array,
  sampling: Sampling,
  position: number,
  among: Iterable<number> = logits.keys(),
): number {
  const kept = candidates(logits, sampling, among);
  if (kept.length === 1) return kept[0];
  const scaled = (token: number): number => (logits[token] - logits[kept[0]]) / sampling.temperature;
  const key = drawKey(sampling.seed, position);
  const scored = kept.map((token) => ({ token, score: scaled(token) + gumbelOf(drawBits(key, token)) }));
  return scored.sort((a, b) => b.score - a.score || a.token - b.token)[0].token;
}
