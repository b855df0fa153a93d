// What WGSL promises of f32 arithmetic, and how far a conversion to f16 or int8 can stray from the reference's.
import { F16_ROW_MAX, f16Spacing, INT8_GROUP } from "./rounding.js";

/** A row of reference values. A right kernel gives each to within its error; an infinite error says nothing. */
export interface Bounded {
  readonly values: Float32Array;
  readonly errors: Float64Array;
}

/** The relative error of one rounding. It is a whole unit, since WGSL lets a result go to either neighbour. */
export const ULP = 2 ** -23;
/** Anything smaller may be flushed to zero. */
export const TINY = 2 ** -126;
export const F16_TINY = 2 ** -14;
/** Roundings that a division counts as: 2.5 in WGSL. */
export const DIVISION = 3;

/** The relative error after this many roundings, in any order. */
export function roundings(count: number): number {
  return (count * ULP) / (1 - count * ULP);
}

/** The relative error of `exp(x)`. */
export function expError(x: number): number {
  return (3 + 2 * Math.abs(x)) * ULP;
}

/** Adds what any stored value suffers: a subnormal one may be read as zero. */
export function storedError(value: number, error: number): number {
  const size = Math.abs(value);
  if (!(size + error < Infinity)) return Infinity;
  return size < TINY ? error + size : error;
}

export function bounded(values: Float32Array, errorAt: (index: number) => number): Bounded {
  const errors = new Float64Array(values.length);
  for (let i = 0; i < values.length; i++) errors[i] = storedError(values[i], errorAt(i));
  return { values, errors };
}

/** Values that the kernel is given bit for bit. */
export function exact(values: Float32Array): Bounded {
  const errors = new Float64Array(values.length);
  for (let i = 0; i < values.length; i++) {
    const error = storedError(values[i], 0);
    if (error > 0) errors[i] = error;
  }
  return { values, errors };
}

/** A row of which nothing is known yet. */
export function unknown(width: number): Bounded {
  return { values: new Float32Array(width), errors: new Float64Array(width).fill(Infinity) };
}

export function slice({ values, errors }: Bounded, start: number, length: number): Bounded {
  return { values: values.subarray(start, start + length), errors: errors.subarray(start, start + length) };
}

/** The largest magnitude that the kernel's value can have. */
export function reach({ values, errors }: Bounded, index: number): number {
  return Math.abs(values[index]) + errors[index];
}

/** The first index at which `actual` leaves the bound, or −1. It may have only some `columns` of the row. */
export function firstViolation(
  { values, errors }: Bounded,
  actual: ArrayLike<number>,
  columns?: readonly number[],
): number {
  for (let i = 0; i < (columns ?? values).length; i++) {
    const at = columns?.[i] ?? i;
    if (errors[at] !== Infinity && !(Math.abs(actual[i] - values[at]) <= errors[at])) return i;
  }
  return -1;
}

/** The largest f16 value, times `scale`, that is at most x; or zero, if that is less and x may be flushed. */
function halfBelow(x: number, scale: number): number {
  if (x >= 0 && x < F16_TINY * scale) return 0;
  const spacing = f16Spacing(x / scale) * scale;
  return Math.floor(x / spacing) * spacing;
}

/** `rounded` is the reference's conversion of x. WGSL may take either neighbour, and some GPUs truncate. */
export function asHalves(x: Bounded, rounded: Float32Array, scale = 1): Bounded {
  return bounded(rounded, (i) => {
    const low = halfBelow(x.values[i] - x.errors[i], scale);
    const high = -halfBelow(-x.values[i] - x.errors[i], scale);
    return Math.max(rounded[i] - low, high - rounded[i]);
  });
}

/** A kernel may leave a small row unscaled, and so lose more of it to f16's subnormal range than the reference does. */
export function asScaledHalves(x: Bounded, rounded: Float32Array): Bounded {
  const largest = x.values.reduce((most, _, i) => Math.max(most, reach(x, i)), F16_ROW_MAX);
  return asHalves(x, rounded, 2 ** Math.ceil(Math.log2(largest / F16_ROW_MAX)));
}

/** A code is in doubt only where the value's range, over its group's scale's, holds a tie. */
export function asInt8(x: Bounded, rounded: Float32Array, largestCode = 127, group = INT8_GROUP): Bounded {
  const slack = roundings(2 * DIVISION + 1);
  const scales = Array.from({ length: Math.ceil(rounded.length / group) }, () => ({ least: 0, most: 0 }));
  for (let i = 0; i < rounded.length; i++) {
    const scale = scales[Math.floor(i / group)];
    scale.least = Math.max(scale.least, ((Math.abs(x.values[i]) - x.errors[i]) / largestCode) * (1 - slack));
    scale.most = Math.max(scale.most, (reach(x, i) / largestCode) * (1 + slack));
  }
  return bounded(rounded, (i) => {
    const { least, most } = scales[Math.floor(i / group)];
    const size = Math.abs(rounded[i]);
    if (most === Infinity) return Infinity;
    if (reach(x, i) === 0) return 0;
    if (least < TINY) return size + largestCode * most;
    const smallest = Math.abs(x.values[i]) - x.errors[i];
    const lowCode = Math.max(-largestCode, Math.ceil(smallest / (smallest < 0 ? least : most) - 0.5));
    const highCode = Math.min(largestCode, Math.floor(reach(x, i) / least + 0.5));
    return Math.max(size - lowCode * (lowCode < 0 ? most : least), highCode * most - size);
  });
}
