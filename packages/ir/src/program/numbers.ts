import type { ScalarType } from "./types.js";

const single = new Float32Array(1);
const singleBits = new Uint32Array(single.buffer);

export const MAX_HALF = 65504;
/** The gap between neighbouring halves, for each exponent field. */
const HALF_SPACING = Float64Array.from({ length: 31 }, (_, exponent) => 2 ** (Math.max(exponent, 1) - 25));

/** Adding 2⁵² leaves no room for a fraction, so the hardware rounds. */
export function roundTiesToEven(value: number): number {
  const magnitude = Math.abs(value);
  return magnitude < 2 ** 52 ? Math.sign(value) * (magnitude + 2 ** 52 - 2 ** 52) : value;
}

/** The exponent field of a half of this magnitude, with subnormals counted as 1. */
function halfExponent(value: number): number {
  single[0] = value;
  return Math.min(Math.max(((singleBits[0] >>> 23) & 0xff) - 112, 1), 30);
}

export function roundToHalf(value: number): number {
  const spacing = HALF_SPACING[halfExponent(value)];
  const rounded = roundTiesToEven(value / spacing) * spacing;
  return Math.abs(rounded) > MAX_HALF ? rounded * Infinity : rounded;
}

export function halfToBits(value: number): number {
  if (Number.isNaN(value)) return 0x7e00;
  const sign = value < 0 || 1 / value < 0 ? 0x8000 : 0;
  const magnitude = roundToHalf(Math.abs(value));
  if (magnitude === Infinity) return sign | 0x7c00;
  const exponent = halfExponent(magnitude);
  return sign | (((exponent - 1) << 10) + magnitude / HALF_SPACING[exponent]);
}

export function halfFromBits(bits: number): number {
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits >>> 10) & 31;
  const fraction = bits & 0x3ff;
  if (exponent === 31) return fraction ? Number.NaN : sign * Infinity;
  return sign * (exponent ? fraction + 0x400 : fraction) * HALF_SPACING[exponent];
}

/** Brings an exact result into a type: integers wrap and floats round to nearest. */
export const ROUND: Record<ScalarType, (value: number) => number> = {
  bool: (value) => (value === 0 ? 0 : 1),
  u32: (value) => value >>> 0,
  i32: (value) => value | 0,
  f32: Math.fround,
  f16: roundToHalf,
};

/** Whether a literal of this type can stand for the value. WGSL has no literal for an infinity or a NaN. */
export function isRepresentable(type: ScalarType, value: number): boolean {
  const rounded = ROUND[type](value);
  return type === "f32" || type === "f16" ? Number.isFinite(rounded) : rounded === value;
}

export type ScalarArray = Uint32Array | Int32Array | Float32Array | Uint16Array;
const ARRAYS = { bool: Uint32Array, u32: Uint32Array, i32: Int32Array, f32: Float32Array, f16: Uint16Array };

/** The bytes as whole scalars; halves appear as their bits. */
export function scalarView(scalar: ScalarType, bytes: Uint8Array): ScalarArray {
  const View = ARRAYS[scalar];
  return new View(bytes.buffer as ArrayBuffer, bytes.byteOffset, Math.floor(bytes.length / View.BYTES_PER_ELEMENT));
}
