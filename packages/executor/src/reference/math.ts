// Scalar functions that several ops share, each with its error.
import { type Bounded, DIVISION, expError, roundings, TINY } from "./bounded.js";

/** One value, and how far a kernel's can be from it. */
export interface Scalar {
  readonly value: number;
  readonly error: number;
}

/** The steepest slope of SiLU and of GELU. */
export const GATE_SLOPE = 1.13;

/** Softplus is taken from a quotient and a series, since WGSL's `log` is poor near 1. */
const SOFTPLUS_ROUNDINGS = DIVISION + 8;

export function dot(a: Float32Array, b: Float32Array): number {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
}

export function sumOfSquares(values: Iterable<number>): number {
  let sum = 0;
  for (const value of values) sum += value ** 2;
  return sum;
}

export function nonZeros({ values, errors }: Bounded): number[] {
  const indices: number[] = [];
  for (let i = 0; i < values.length; i++) if (values[i] !== 0 || errors[i] > 0) indices.push(i);
  return indices;
}

export function sigmoid(x: number): number {
  return 1 / (1 + Math.exp(-x));
}

export function sigmoidOf(x: number, error: number): Scalar {
  const value = sigmoid(x);
  const moved = Math.max(sigmoid(x + error) - value, value - sigmoid(x - error));
  const relative = (1 - value) * expError(x) + roundings(DIVISION + 3);
  return { value, error: moved + (value + moved) * relative + TINY };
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

export function softplus(x: number): number {
  return Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x)));
}

export function softplusOf(x: number, error: number, bias: number): Scalar {
  const sum = x + bias;
  const value = softplus(sum);
  const moved = softplus(sum + error + roundings(1) * (Math.abs(sum) + error)) - value;
  const own = softplus(-Math.abs(sum)) * expError(sum) + (value + moved) * roundings(SOFTPLUS_ROUNDINGS);
  return { value, error: moved + own + 2 * TINY };
}

export function decayOf(rate: number, step: Scalar): Scalar {
  const exponent = rate * step.value;
  const value = Math.exp(exponent);
  const most = Math.exp(exponent + Math.abs(rate) * step.error + roundings(1) * Math.abs(exponent));
  return { value, error: most - value + most * (expError(exponent) + roundings(1)) + TINY };
}
