import { ExecutorError } from "../base/errors.js";

const F16_MAX = 65504;
export const INT8_GROUP = 32;
export const INT15_MAX = 16_383;
/** The largest code of `int13/g128`, and its group. */
export const INT13 = [4095, 128] as const;
/** Half of f16's range, so that rounding cannot overflow. */
export const F16_ROW_MAX = 32768;
/** By exponent, from −14 to the first that overflows. A table, since `**` would take most of a conversion's time. */
const F16_SPACINGS = Float64Array.from({ length: 31 }, (_, index) => 2 ** (index - 24));

const floatBits = new DataView(new ArrayBuffer(8));

export function roundHalfToEven(x: number): number {
  const rounded = Math.round(x);
  return rounded - x === 0.5 && rounded % 2 !== 0 ? rounded - 1 : rounded;
}

/** ⌊log₂|x|⌋, exactly. */
export function exponentOf(x: number): number {
  floatBits.setFloat64(0, x);
  return ((floatBits.getUint16(0) >> 4) & 0x7ff) - 1023;
}

export function largestMagnitude(values: Float32Array): number {
  let largest = 0;
  for (let i = 0; i < values.length; i++) largest = Math.max(largest, Math.abs(values[i]));
  return largest;
}

/** The distance between neighbouring f16 values around x. */
export function f16Spacing(x: number): number {
  return F16_SPACINGS[Math.min(Math.max(exponentOf(x), -14), 16) + 14];
}

export function roundToF16(x: number): number {
  const spacing = f16Spacing(x);
  const rounded = Number.isFinite(x) ? roundHalfToEven(x / spacing) * spacing : x;
  return Math.abs(rounded) > F16_MAX ? rounded * Number.POSITIVE_INFINITY : rounded;
}

/** The values that `int8/g32` codes and scales stand for; or, with its largest code and its group, another format's. */
export function roundToInt8(row: Float32Array, largestCode = 127, size = INT8_GROUP): Float32Array {
  const out = new Float32Array(row.length);
  for (let start = 0; start < row.length; start += size) {
    const group = row.subarray(start, start + size);
    const scale = Math.fround(largestMagnitude(group) / largestCode);
    if (scale === 0) continue;
    for (let i = 0; i < group.length; i++) out[start + i] = roundHalfToEven(group[i] / scale) * scale;
  }
  return out;
}

/** Rounds to f16 after dividing by the smallest power of two that brings the row within range. */
function roundToScaledF16(row: Float32Array): Float32Array {
  const largest = largestMagnitude(row);
  if (largest === 0) return row.slice();
  let scale = 2 ** exponentOf(largest / F16_ROW_MAX);
  if (largest / scale > F16_ROW_MAX) scale *= 2;
  return row.map((value) => roundToF16(value / scale) * scale);
}

/** A row as a matmul sees it once it is in an activation format. */
export function roundRow(row: Float32Array, format: string): Float32Array {
  if (format === "f32") return row.slice();
  if (format === "f16") return roundToScaledF16(row);
  if (format === "int8/g32") return roundToInt8(row);
  if (format === "int15/g32") return roundToInt8(row, INT15_MAX);
  if (format === "int13/g128") return roundToInt8(row, ...INT13);
  throw new ExecutorError("no-kernel", `The reference has no ${format} activation.`, "choose other `numerics`.");
}
