import { notFinite, outOfRange } from "../errors.js";

/** A binary float narrower than f32, with a sign bit and subnormals. */
export interface Minifloat {
  readonly name: string;
  readonly exponentBits: number;
  readonly mantissaBits: number;
  /** The code of the largest finite value. Codes above it are the infinity, if there is one, and NaNs. */
  readonly largest: number;
  readonly infinity?: number;
  readonly nan?: number;
}

export const F16: Minifloat = {
  name: "f16",
  exponentBits: 5,
  mantissaBits: 10,
  largest: 0x7bff,
  infinity: 0x7c00,
  nan: 0x7e00,
};
export const BF16: Minifloat = {
  name: "bf16",
  exponentBits: 8,
  mantissaBits: 7,
  largest: 0x7f7f,
  infinity: 0x7f80,
  nan: 0x7fc0,
};
export const E5M2: Minifloat = {
  name: "e5m2",
  exponentBits: 5,
  mantissaBits: 2,
  largest: 0x7b,
  infinity: 0x7c,
  nan: 0x7e,
};
export const E4M3: Minifloat = { name: "e4m3", exponentBits: 4, mantissaBits: 3, largest: 0x7e, nan: 0x7f };
export const E2M1: Minifloat = { name: "e2m1", exponentBits: 2, mantissaBits: 1, largest: 7 };

/**
 * What becomes of a value too large for a format. `native`: infinity if the format has one, else NaN if it has one,
 * else the largest value. `saturate`: the largest value. `error`: it is refused, and so is NaN.
 */
export type Overflow = (typeof OVERFLOWS)[number];
export const OVERFLOWS = ["native", "saturate", "error"] as const;

const F32_INFINITY = 0x7f800000;
/** Adding this to a small double and taking it away again rounds to an integer, ties to even. */
const ROUNDER = 2 ** 52;

function biasOf(format: Minifloat): number {
  return 2 ** (format.exponentBits - 1) - 1;
}

function magnitudeOf(format: Minifloat, code: number): number {
  if (code > format.largest) return code === format.infinity ? Infinity : NaN;
  const { mantissaBits } = format;
  const exponent = code >>> mantissaBits;
  const mantissa = code & ((1 << mantissaBits) - 1);
  const significand = exponent === 0 ? mantissa : mantissa + (1 << mantissaBits);
  return significand * 2 ** (Math.max(exponent, 1) - biasOf(format) - mantissaBits);
}

const tables = new Map<Minifloat, Float32Array>();

/** The value of every code. */
export function valuesOf(format: Minifloat): Float32Array {
  let table = tables.get(format);
  if (!table) {
    const signBit = 1 << (format.exponentBits + format.mantissaBits);
    table = new Float32Array(2 * signBit);
    for (let code = 0; code < signBit; code++) {
      table[code] = magnitudeOf(format, code);
      table[code | signBit] = -table[code];
    }
    tables.set(format, table);
  }
  return table;
}

export function decodeMinifloat(format: Minifloat, codes: Uint8Array | Uint16Array): Float32Array {
  const table = valuesOf(format);
  const values = new Float32Array(codes.length);
  for (let index = 0; index < codes.length; index++) values[index] = table[codes[index]];
  return values;
}

/** Rounds each value to the nearest code, ties to even. Without a NaN code, NaN is a zero of the other sign. */
export function encodeMinifloat<Codes extends Uint8Array | Uint16Array>(
  format: Minifloat,
  values: Float32Array,
  codes: Codes,
  overflow: Overflow,
): Codes {
  const { largest, mantissaBits } = format;
  const bits = new Int32Array(values.buffer, values.byteOffset, values.length);
  const signShift = format.exponentBits + mantissaBits;
  const dropped = 23 - mantissaBits;
  const justUnderHalf = (1 << (dropped - 1)) - 1;
  const rebias = (127 - biasOf(format)) << 23;
  const smallestNormal = rebias + (1 << 23);
  const stepsPerUnit = 1 / magnitudeOf(format, 1);
  const overflowed = overflow === "saturate" ? largest : (format.infinity ?? format.nan ?? largest);
  const notANumber = format.nan ?? 1 << signShift;

  for (let index = 0; index < values.length; index++) {
    const magnitude = bits[index] & 0x7fffffff;
    let code =
      magnitude < smallestNormal
        ? (Math.abs(values[index]) * stepsPerUnit + ROUNDER - ROUNDER) | 0
        : (magnitude - rebias + justUnderHalf + ((magnitude >>> dropped) & 1)) >>> dropped;
    if (code > largest) {
      if (overflow === "error") {
        if (magnitude >= F32_INFINITY) throw notFinite(format.name, values[index], index);
        throw outOfRange(format.name, values[index], index, magnitudeOf(format, largest));
      }
      code = magnitude > F32_INFINITY ? notANumber : overflowed;
    }
    codes[index] = code ^ ((bits[index] >>> 31) << signShift);
  }
  return codes;
}
