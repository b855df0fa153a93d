// The GPU's formulas for elementwise ops, on their own or fused into another kernel.

import { formulaOf, type ProgramBuilder, wgsl } from "@plumbline/ir";
import {
  type ActivationConstants,
  type ActivationName,
  activationConstants,
  type ElementwiseOperation,
  forElementwise,
  type OperatorName,
} from "@plumbline/ir/internal";
import type { Declarations } from "../../backend/declare.js";
import { type F32, sigmoid, silu, softcap } from "./arithmetic.js";

const { abs, exp, f32, select } = wgsl;

/** `value`, or 0 where x is negative. `max` may hide a NaN from the norm that would flag it. */
function unlessNegative(x: F32, value: F32): F32 {
  return select(value, f32(0), x.lt(0));
}

/** The tanh form, written with a sigmoid: some drivers' `tanh` gives NaN for a large argument. */
function tanhGelu(k: ProgramBuilder, x: F32): F32 {
  const bounded = k.let("bounded", wgsl.clamp(x, -64, 64));
  const inner = bounded.mul(bounded.mul(bounded).mul(0.044715).add(1));
  return x.mul(sigmoid(k, k.let("inner", inner.mul(2 * Math.sqrt(2 / Math.PI)))));
}

/** Abramowitz and Stegun, 26.2.17, highest power first. It gives the normal tail to 7.5e-8. */
const TAIL_SERIES = [1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153];

function erfGelu(k: ProgramBuilder, x: F32): F32 {
  const size = k.let("size", wgsl.min(abs(x), 12));
  const t = k.let("t", f32(1).div(size.mul(0.2316419).add(1)));
  const series = TAIL_SERIES.reduce((sum: F32, coefficient) => sum.add(coefficient).mul(t), f32(0));
  const density = exp(size.mul(size).mul(-0.5)).mul((2 * Math.PI) ** -0.5);
  // `max` could drop a NaN, which must reach the next norm to be noticed.
  return select(x, f32(0), x.lt(0)).sub(size.mul(series.mul(density)));
}

/** Not `min`, which may hide a NaN. */
function atMost(x: F32, limit: number): F32 {
  return select(x, f32(limit), x.gt(limit));
}

function clampedSilu(k: ProgramBuilder, x: F32, { limit, alpha }: ActivationConstants): F32 {
  const gate = k.let("gate", atMost(x, limit));
  return gate.mul(sigmoid(k, k.let("steeper", gate.mul(alpha))));
}

type Activation = (k: ProgramBuilder, x: F32, constants: ActivationConstants) => F32;

const ACTIVATIONS: Record<ActivationName, Activation> = {
  silu,
  sigmoid,
  gelu_tanh: tanhGelu,
  gelu_erf: erfGelu,
  relu: (_, x) => unlessNegative(x, x),
  relu2: (_, x) => unlessNegative(x, x.mul(x)),
  softcap: (k, x, { limit }) => softcap(k, x, limit),
  clamped_silu: clampedSilu,
};

/** What an activation makes of the operand that it gates, if it changes that. */
const GATED: Partial<Record<ActivationName, Activation>> = {
  clamped_silu: (_, x, { limit }) => select(atMost(x, limit), f32(-limit), x.lt(-limit)).add(1),
};

const OPERATORS: Record<OperatorName, (a: F32, b: F32) => F32> = {
  add: (a, b) => a.add(b),
  mul: (a, b) => a.mul(b),
};

/** What a kernel that calls `applyFormula` declares: the formulas take and give f32. */
export const FORMULAS: Declarations = { ...forElementwise({ compute: "f32" }), ep_reduce: { reduce: "f32" } };

export function applyFormula(k: ProgramBuilder, node: ElementwiseOperation, operands: readonly F32[]): F32 {
  const formula = formulaOf(node);
  if (formula.kernel === "binary") return OPERATORS[formula.operator](operands[0], operands[1]);
  const activate = ACTIVATIONS[formula.activation];
  const constants = activationConstants(formula);
  if (formula.kernel === "unary") return activate(k, operands[0], constants);
  const other = operands[1 - formula.gate];
  return activate(k, operands[formula.gate], constants).mul(GATED[formula.activation]?.(k, other, constants) ?? other);
}
