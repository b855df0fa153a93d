// Each op's error bound: what its inputs' errors become, plus its own roundings and the reference's last one.

import type { NodeOf, Weight } from "@plumbline/ir";
import { CARRIER_FORMATS, type Pipeline, stepValue } from "@plumbline/vocab";
import { emulationOf } from "../backend/emulation.js";
import { layoutOfWeight } from "../backend/weight-bytes.js";
import {
  asInt8,
  asScaledHalves,
  type Bounded,
  bounded,
  DIVISION,
  expError,
  F16_TINY,
  reach,
  roundings,
  storedError,
  TINY,
  ULP,
  unknown,
} from "./bounds-arithmetic.js";
import { emulate } from "./bounds-emulated.js";
import * as ops from "./ops.js";
import { roundToF16 } from "./rounding.js";

export interface BoundedEntry {
  readonly key: Bounded;
  readonly value: Bounded;
}

/** Roundings in a product beside its sum's: the scales of both operands, the bias, and the reference's own. */
const TERM_ROUNDINGS = 6;
/** A square root (4.5 in WGSL), a division, the weight, and the reference's own. */
const NORM_ROUNDINGS = 5 + DIVISION + 2;
/** The steepest slope of SiLU and of GELU. */
const GATE_SLOPE = 1.13;
/** How far the kernels' polynomial is from the normal tail, and the sum of its coefficients' sizes over √(2π). */
const TAIL_FIT = 7.5e-8;
const TAIL_TERMS = 2.24;
const SCALED_IN_F32: ReadonlySet<string> = new Set(CARRIER_FORMATS);

function nonZeros({ values, errors }: Bounded): number[] {
  const indices: number[] = [];
  for (let i = 0; i < values.length; i++) if (values[i] !== 0 || errors[i] > 0) indices.push(i);
  return indices;
}

function largest(values: Float32Array): number {
  let most = 0;
  for (let i = 0; i < values.length; i++) most = Math.max(most, Math.abs(values[i]));
  return most;
}

/** In a format with offsets, a weight is two parts that can cancel. An offset is taken to lie within its row's range. */
function offsetReach(weight: Weight, row: Float32Array): number {
  return layoutOfWeight(weight)?.offset ? 2 * largest(row) : 0;
}

/** How far a kernel's copy of a weight can be from the reference's. As an f16 operand, it is the nearest one. */
function weightError(weight: Weight, value: number, offset: number, inF16: boolean): number {
  const size = Math.abs(value);
  const flushed = size < (inF16 || weight.format === "f16" ? F16_TINY : TINY) ? size : 0;
  // A code times a 16-bit scale is exact; times an f32 one, it is rounded, after the scales' own product.
  const isInexact = offset > 0 || SCALED_IN_F32.has(weight.format);
  const decoding = isInexact ? (offset > 0 ? 2 : 3) * ULP * (size + offset) : 0;
  if (!inF16) return flushed + decoding;
  return (flushed > 0 ? roundToF16(size) : 0) + roundToF16(size + decoding) - roundToF16(size - decoding);
}

export function embed(node: NodeOf<"embed">, index: number, weights: ops.WeightRows): Bounded {
  const { weight, scale = 1 } = node;
  const row = weights(weight, index);
  const offset = offsetReach(weight, row);
  const scaling = scale === 1 ? 0 : roundings(3);
  return bounded(ops.embed(node, index, weights), (i) => {
    const error = weightError(weight, row[i], offset, false);
    return Math.abs(scale) * (error + scaling * (Math.abs(row[i]) + error));
  });
}

/** Only non-zero terms round. The outputs of weight rows that are not chosen get an infinite error. */
export function product(
  node: NodeOf<"linear" | "lm_head" | "router">,
  pipeline: Pipeline,
  xs: readonly Bounded[],
  weights: ops.WeightRows,
  chosen: readonly number[] = Array.from({ length: node.weight.rows }, (_, row) => row),
): Bounded[] {
  const inF16 = stepValue(pipeline, "weight")?.operand === "f16";
  const bias = node.bias && weights(node.bias, 0);
  const terms = xs.map(nonZeros);
  // The reference is spared the columns in which every row has a zero.
  const used = [...new Set(terms.flat())].sort((a, b) => a - b);
  const gathered = (row: Float32Array): Float32Array => new Float32Array(used.map((i) => row[i]));
  const inputs = xs.map((x) => gathered(x.values));
  const outs = xs.map(() => unknown(node.width));
  for (const row of chosen) {
    const w = weights(node.weight, row);
    const offset = offsetReach(node.weight, w);
    const rowOf: ops.WeightRows = (weight) => (weight === node.weight ? gathered(w) : (bias as Float32Array));
    const sums = ops.product(node, pipeline, inputs, rowOf, [row]);
    for (const [index, x] of xs.entries()) {
      let magnitude = Math.abs(bias?.[row] ?? 0);
      let whole = Number.isInteger(magnitude);
      let inherited = 0;
      let count = 0;
      for (const i of terms[index]) {
        const size = Math.abs(inF16 ? roundToF16(w[i]) : w[i]);
        if (size + offset === 0) continue;
        const error = weightError(node.weight, w[i], offset, inF16);
        inherited += x.errors[i] * size + reach(x, i) * error;
        magnitude += reach(x, i) * (size + error + offset);
        whole &&= Number.isInteger(x.values[i]) && Number.isInteger(size);
        count += offset > 0 ? 2 : 1;
      }
      const isExact = count === 0 || (whole && inherited === 0 && magnitude <= 2 ** 24);
      const own = roundings(count + TERM_ROUNDINGS) * magnitude + (count + 1) * TINY;
      outs[index].values[row] = sums[index][0];
      outs[index].errors[row] = storedError(sums[index][0], isExact ? 0 : inherited + own);
    }
  }
  return outs;
}

export function actQuant(node: NodeOf<"act_quant">, inputs: readonly Bounded[], weights: ops.WeightRows): Bounded {
  const emulation = emulationOf(node);
  if (emulation) return emulate(node, emulation, inputs, weights);
  const [x] = inputs;
  if (node.op === "act_quant:f32") return x;
  const rounded = ops.actQuant(node, [x.values], weights);
  return node.op === "act_quant:f16" ? asScaledHalves(x, rounded) : asInt8(x, rounded);
}

/** The error of N(x)·w over one run. */
export function normErrors(x: ArrayLike<number>, errors: Float64Array, w: Float32Array, epsilon: number): Float64Array {
  let squares = 0;
  let highest = 0;
  let count = 0;
  for (let i = 0; i < w.length; i++) {
    const most = Math.abs(x[i]) + errors[i];
    squares += x[i] ** 2;
    highest += most ** 2;
    if (most > 0) count++;
  }
  const mean = squares / w.length + epsilon;
  const meanError = (highest - squares) / w.length + roundings(count + DIVISION + 2) * (highest / w.length + epsilon);
  const factor = mean ** -0.5;
  const relative = Math.sqrt(mean / (mean - meanError - TINY)) * (1 + roundings(NORM_ROUNDINGS)) - 1;
  return errors.map((error, i) => {
    const most = Math.abs(x[i]) + error;
    if (most === 0) return 0;
    return Math.abs(w[i]) * factor * (error + most * relative) + TINY * (1 + factor + Math.abs(w[i]));
  });
}

export function rmsNorm(
  node: NodeOf<"rms_norm" | "final_norm" | "qk_norm">,
  x: Bounded,
  weights: ops.WeightRows,
): Bounded {
  const w = weights(node.weight, 0);
  const errors = new Float64Array(x.values.length);
  for (let start = 0; start < errors.length; start += w.length) {
    const end = start + w.length;
    errors.set(normErrors(x.values.subarray(start, end), x.errors.subarray(start, end), w, node.epsilon), start);
  }
  return bounded(ops.rmsNorm(node, x.values, weights), (i) => errors[i]);
}

export function layerNorm(node: NodeOf<"layer_norm">, x: Bounded, weights: ops.WeightRows): Bounded {
  const { length } = x.values;
  const meanOf = (term: (i: number) => number): number => x.values.reduce((sum, _, i) => sum + term(i), 0) / length;
  const mean = meanOf((i) => x.values[i]);
  const count = nonZeros(x).length;
  const meanError = meanOf((i) => x.errors[i] + roundings(count + DIVISION) * reach(x, i)) + TINY;
  const centred = Float64Array.from(x.values, (value) => value - mean);
  const centredErrors = x.errors.map((error, i) => (error + meanError) * (1 + ULP) + ULP * Math.abs(centred[i]));
  const errors = normErrors(centred, centredErrors, weights(node.weight, 0), node.epsilon);
  const out = ops.layerNorm(node, x.values, weights);
  return bounded(out, (i) => errors[i] + roundings(2) * (Math.abs(out[i]) + errors[i]) + TINY);
}

export function residualAdd(a: Bounded, b: Bounded): Bounded {
  const out = ops.residualAdd(a.values, b.values);
  return bounded(out, (i) => {
    const inherited = a.errors[i] + b.errors[i];
    if (inherited === 0 && out[i] - a.values[i] === b.values[i] && out[i] - b.values[i] === a.values[i]) return 0;
    return inherited + roundings(2) * (reach(a, i) + reach(b, i)) + TINY;
  });
}

/** The error of x·σ(z), where z rises with x and took `steps` roundings to compute. */
export function gateError(x: number, error: number, z: number, steps: number): number {
  const size = Math.abs(x);
  if (size + error === 0) return 0;
  const sigmoid = 1 / (1 + Math.exp(-z));
  const relative = (1 - sigmoid) * (expError(z) + roundings(steps) * Math.abs(z)) + roundings(DIVISION + 4);
  // `exp` may underflow, and the reference's own 1 + tanh cancels in f64.
  return GATE_SLOPE * error + (size * sigmoid + error) * relative + size * Number.EPSILON + TINY;
}

export function siluMul(gate: Bounded, up: Bounded): Bounded {
  const out = ops.siluMul(gate.values, up.values);
  return bounded(out, (i) => {
    const x = gate.values[i];
    if (gate.errors[i] === Infinity) return Infinity;
    if (reach(gate, i) === 0 || reach(up, i) === 0) return 0;
    const inherited =
      gateError(x, gate.errors[i], x, 0) * reach(up, i) + Math.abs(x / (1 + Math.exp(-x))) * up.errors[i];
    return inherited + roundings(2) * (Math.abs(out[i]) + inherited) + TINY;
  });
}

/**
 * The error of max(x, 0) − |x|·Q(|x|), where the normal tail Q is the density times a polynomial of degree 5 in a
 * quotient (Abramowitz and Stegun, 26.2.17).
 */
function erfGeluError(x: number, error: number): number {
  const size = Math.abs(x) + error;
  if (size === 0) return 0;
  const exponent = Math.max(0, Math.abs(x) - error) ** 2 / 2;
  const steps = 5 * (DIVISION + 3) + 12;
  const relative = roundings(steps) + expError(exponent) + roundings(2) * exponent;
  const tailError = TAIL_FIT + TAIL_TERMS * Math.exp(-exponent) * relative;
  return GATE_SLOPE * error + size * (tailError + roundings(2)) + TINY;
}

export function gelu({ values, errors }: Bounded, form: NodeOf<"gelu">["form"] = "tanh"): Bounded {
  const out = ops.gelu(values, form);
  if (form === "erf") return bounded(out, (i) => erfGeluError(values[i], errors[i]));
  const argument = (x: number): number => 2 * Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3);
  return bounded(out, (i) => gateError(values[i], errors[i], argument(values[i]), 8));
}

export function geluMul(gate: Bounded, up: Bounded): Bounded {
  const gated = gelu(gate);
  const out = ops.geluMul(gate.values, up.values);
  return bounded(out, (i) => {
    if (reach(gated, i) === 0 || reach(up, i) === 0) return 0;
    const inherited = gated.errors[i] * reach(up, i) + Math.abs(gated.values[i]) * up.errors[i];
    return inherited + roundings(2) * (Math.abs(out[i]) + inherited) + TINY;
  });
}

/** The cosines and sines come from the host, rounded to f32. */
export function rope(node: NodeOf<"rope">, x: Bounded, position: number): Bounded {
  const { headDim, pairing, frequencies, magnitude } = node.rope;
  const pairs = frequencies.length;
  const share = (i: number): number => (reach(x, i) === 0 ? 0 : x.errors[i] + roundings(4) * reach(x, i) + TINY);
  return bounded(ops.rope(node, x.values, position), (i) => {
    const dim = i % headDim;
    if (dim >= 2 * pairs) return x.errors[i];
    const [pair, partner] = pairing === "half" ? [dim % pairs, (dim + pairs) % (2 * pairs)] : [dim >> 1, dim ^ 1];
    const angle = position * frequencies[pair];
    return magnitude * (Math.abs(Math.cos(angle)) * share(i) + Math.abs(Math.sin(angle)) * share(i - dim + partner));
  });
}
