import { expect } from "vitest";
import type { CodecErrorCode } from "../src/index.js";

export function rmse(actual: Float32Array, expected: Float32Array, weights: ArrayLike<number> = [1]): number {
  const sum = actual.reduce(
    (total, value, index) => total + weights[index % weights.length] * (value - expected[index]) ** 2,
    0,
  );
  return Math.sqrt(sum / actual.length);
}

export function greatestMagnitude(values: Float32Array): number {
  return values.reduce((greatest, value) => Math.max(greatest, Math.abs(value)), 0);
}

export function sameBytes(actual: ArrayBufferView, expected: ArrayBufferView): boolean {
  const [a, b] = [actual, expected].map((view) => Buffer.from(view.buffer, view.byteOffset, view.byteLength));
  return a.equals(b);
}

/** Matches a `CodecError` of this code, and at this position if one is given. */
export function refusal(code: CodecErrorCode, index?: number): Error {
  const message = expect.stringContaining("Fix: ");
  return expect.objectContaining({ name: "CodecError", code, message, ...(index === undefined ? {} : { index }) });
}

/** An answer that must be ready, with no promise. */
export function now<Value>(answer: Value | Promise<Value>): Value {
  if (answer instanceof Promise) throw new Error("Expected an answer now, but found a promise.");
  return answer;
}
