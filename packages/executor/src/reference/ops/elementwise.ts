import { formulaOf } from "@plumbline/ir";
import {
  type ActivationConstants,
  type ActivationName,
  activationConstants,
  type Elementwise,
  type ElementwiseOp,
  type OperatorName,
} from "@plumbline/ir/internal";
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

/** Kernels take limit·(1 − e) / (1 + e), where e is exp(−2|x| / limit), so their error does not shrink with x. */
function softcapError(x: number, inherited: number, { limit }: ActivationConstants): number {
  const exponent = (2 * Math.max(0, Math.abs(x) - inherited)) / limit;
  const ofExp = 2 * Math.exp(-exponent) * (expError(exponent) + roundings(2) * exponent);
  return inherited + limit * ofExp + roundings(DIVISION + 5) * Math.min(limit, Math.abs(x) + inherited) + TINY;
}

/** The error of min(x, limit), where the limit is rounded to f32. */
function clampError(x: number, inherited: number, limit: number): number {
  return (x - inherited > limit ? 0 : inherited) + (x + inherited < limit ? 0 : roundings(1) * limit);
}

interface Activation {
  value(x: number, constants: ActivationConstants): number;
  /** A kernel's, given an x that is itself off by `inherited`. */
  error(x: number, inherited: number, constants: ActivationConstants): number;
  /** What becomes of the operand that it gates. */
  readonly gated?: Omit<Activation, "gated">;
}

const UNCHANGED: Activation = { value: (x) => x, error: (_, inherited) => inherited };

const ACTIVATIONS: Record<ActivationName, Activation> = {
  silu: { value: (x) => x / (1 + Math.exp(-x)), error: (x, inherited) => gateError(x, inherited, x, 0) },
  sigmoid: { value: sigmoid, error: (x, inherited) => sigmoidOf(x, inherited).error },
  gelu_tanh: {
    value: (x) => 0.5 * x * (1 + Math.tanh(tanhGeluArgument(x))),
    error: (x, inherited) => gateError(x, inherited, 2 * tanhGeluArgument(x), 8),
  },
  gelu_erf: { value: (x) => x * normalDistribution(x), error: erfGeluError },
  relu: { value: (x) => Math.max(x, 0), error: (x, inherited) => (x + inherited <= 0 ? 0 : inherited + TINY) },
  relu2: {
    value: (x) => Math.max(x, 0) ** 2,
    error(x, inherited) {
      const most = Math.max(x + inherited, 0) ** 2;
      return most === 0 ? 0 : most - Math.max(x, 0) ** 2 + roundings(2) * most + TINY;
    },
  },
  softcap: { value: (x, { limit }) => limit * Math.tanh(x / limit), error: softcapError },
  clamped_silu: {
    value: (x, { limit, alpha }) => Math.min(x, limit) * sigmoid(alpha * Math.min(x, limit)),
    error: (x, inherited, { limit, alpha }) =>
      gateError(Math.min(x, limit), clampError(x, inherited, limit), alpha * Math.min(x, limit), 2),
    gated: {
      value: (x, { limit }) => Math.min(Math.max(x, -limit), limit) + 1,
      error: (x, inherited, { limit }) =>
        clampError(Math.abs(x), inherited, limit) + roundings(1) * (Math.min(Math.abs(x) + inherited, limit) + 1),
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
  const { value, gated = UNCHANGED } = ACTIVATIONS[formula.activation];
  const constants = activationConstants(formula);
  if (formula.kernel === "unary") return a.map((x) => value(x, constants));
  return inputs[formula.gate].map((x, i) => value(x, constants) * gated.value(inputs[1 - formula.gate][i], constants));
}

export function gatedBound(
  activation: ActivationName,
  gate: Bounded,
  up: Bounded,
  constants = activationConstants({}),
): Bounded {
  const { value, error, gated = UNCHANGED } = ACTIVATIONS[activation];
  const out = elementwise({ kernel: "gated", activation, gate: 0, constants }, [gate.values, up.values]);
  return bounded(out, (i) => {
    if (gate.errors[i] === Infinity) return Infinity;
    const [size, doubt] = [
      Math.abs(value(gate.values[i], constants)),
      error(gate.values[i], gate.errors[i], constants),
    ];
    const upError = gated.error(up.values[i], up.errors[i], constants);
    const upReach = Math.abs(gated.value(up.values[i], constants)) + upError;
    if (size + doubt === 0 || upReach === 0) return 0;
    const inherited = doubt * upReach + size * upError;
    return inherited + roundings(2) * (Math.abs(out[i]) + inherited) + TINY;
  });
}

export function elementwiseBound(formula: Elementwise, inputs: readonly Bounded[]): Bounded {
  if (formula.kernel === "gated") {
    return gatedBound(formula.activation, inputs[formula.gate], inputs[1 - formula.gate], formula.constants);
  }
  const [a, b] = inputs;
  const out = elementwise(
    formula,
    inputs.map((input) => input.values),
  );
  if (formula.kernel === "binary") return bounded(out, (i) => OPERATORS[formula.operator].error(a, b, i));
  return bounded(out, (i) =>
    ACTIVATIONS[formula.activation].error(a.values[i], a.errors[i], activationConstants(formula)),
  );
}

export const elementwiseOp: ReferenceOp<ElementwiseOp> = {
  compute: rowByRow((node, inputs) => elementwise(formulaOf(node), inputs)),
  bound: rowByRow((node, inputs) => elementwiseBound(formulaOf(node), inputs)),
};
