import { formulaOf } from "@plumbline/ir";
import type { ActivationName, Elementwise, ElementwiseOp, OperatorName } from "@plumbline/ir/internal";
import { type Bounded, bounded, DIVISION, expError, reach, roundings, TINY } from "../bounded.js";
import { GATE_SLOPE, gateError, sigmoid, sigmoidOf } from "../math.js";
import { type ReferenceOp, rowByRow } from "../op.js";

/** How far the kernels' polynomial is from the normal tail, and the sum of its coefficients' sizes over √(2π). */
const TAIL_FIT = 7.5e-8;
const TAIL_TERMS = 2.24;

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

function tanhGeluArgument(x: number): number {
  return Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3);
}

/** `error` is a kernel's, given an x that is itself off by `inherited`. */
const ACTIVATIONS: Record<ActivationName, { value(x: number): number; error(x: number, inherited: number): number }> = {
  silu: { value: (x) => x / (1 + Math.exp(-x)), error: (x, inherited) => gateError(x, inherited, x, 0) },
  sigmoid: { value: sigmoid, error: (x, inherited) => sigmoidOf(x, inherited).error },
  gelu_tanh: {
    value: (x) => 0.5 * x * (1 + Math.tanh(tanhGeluArgument(x))),
    error: (x, inherited) => gateError(x, inherited, 2 * tanhGeluArgument(x), 8),
  },
  gelu_erf: { value: (x) => x * normalDistribution(x), error: erfGeluError },
  relu2: {
    value: (x) => Math.max(x, 0) ** 2,
    error(x, inherited) {
      const most = Math.max(x + inherited, 0) ** 2;
      return most === 0 ? 0 : most - Math.max(x, 0) ** 2 + roundings(2) * most + TINY;
    },
  },
};

const OPERATORS: Record<
  OperatorName,
  { value(a: number, b: number): number; error(a: Bounded, b: Bounded, i: number): number }
> = {
  add: {
    value: (a, b) => a + b,
    error(a, b, i) {
      const inherited = a.errors[i] + b.errors[i];
      const sum = Math.fround(a.values[i] + b.values[i]);
      if (inherited === 0 && sum - a.values[i] === b.values[i] && sum - b.values[i] === a.values[i]) return 0;
      return inherited + roundings(2) * (reach(a, i) + reach(b, i)) + TINY;
    },
  },
  mul: {
    value: (a, b) => a * b,
    error(a, b, i) {
      const most = reach(a, i) * reach(b, i);
      return most - Math.abs(a.values[i] * b.values[i]) + roundings(2) * most + TINY;
    },
  },
};

export function elementwise(formula: Elementwise, inputs: readonly Float32Array[]): Float32Array {
  const [a, b] = inputs;
  if (formula.kernel === "binary") return a.map((x, i) => OPERATORS[formula.operator].value(x, b[i]));
  const { value } = ACTIVATIONS[formula.activation];
  if (formula.kernel === "unary") return a.map(value);
  return inputs[formula.gate].map((x, i) => value(x) * inputs[1 - formula.gate][i]);
}

export function gatedBound(activation: ActivationName, gate: Bounded, up: Bounded): Bounded {
  const { value, error } = ACTIVATIONS[activation];
  const out = elementwise({ kernel: "gated", activation, gate: 0 }, [gate.values, up.values]);
  return bounded(out, (i) => {
    if (gate.errors[i] === Infinity) return Infinity;
    const [size, doubt] = [Math.abs(value(gate.values[i])), error(gate.values[i], gate.errors[i])];
    if (size + doubt === 0 || reach(up, i) === 0) return 0;
    const inherited = doubt * reach(up, i) + size * up.errors[i];
    return inherited + roundings(2) * (Math.abs(out[i]) + inherited) + TINY;
  });
}

export function elementwiseBound(formula: Elementwise, inputs: readonly Bounded[]): Bounded {
  if (formula.kernel === "gated") return gatedBound(formula.activation, inputs[formula.gate], inputs[1 - formula.gate]);
  const [a, b] = inputs;
  const out = elementwise(
    formula,
    inputs.map((input) => input.values),
  );
  if (formula.kernel === "binary") return bounded(out, (i) => OPERATORS[formula.operator].error(a, b, i));
  return bounded(out, (i) => ACTIVATIONS[formula.activation].error(a.values[i], a.errors[i]));
}

export const elementwiseOp: ReferenceOp<ElementwiseOp> = {
  compute: rowByRow((node, inputs) => elementwise(formulaOf(node), inputs)),
  bound: rowByRow((node, inputs) => elementwiseBound(formulaOf(node), inputs)),
};
