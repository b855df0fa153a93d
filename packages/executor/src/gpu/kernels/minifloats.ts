// Conversions to and from narrow floats in integer arithmetic, which every GPU rounds alike and none flushes.
import { type Expr, type ProgramBuilder, wgsl } from "@plumbline/ir";
import type { F32, Quad, U32 } from "./arithmetic.js";

const { abs, bitcast, clamp, f32, round, select, unpack2x16float, vec4u } = wgsl;

export type Codes = Expr<"vec4u">;

export interface Minifloat {
  readonly bits: number;
  readonly mantissaBits: number;
  readonly bias: number;
  readonly largest: number;
}

export const E4M3: Minifloat = { bits: 8, mantissaBits: 3, bias: 7, largest: 448 };
export const F16: Minifloat = { bits: 16, mantissaBits: 10, bias: 15, largest: 65504 };
export const BF16: Minifloat = { bits: 16, mantissaBits: 7, bias: 127, largest: 2 ** 128 - 2 ** 120 };

/** The nearest codes, ties to even. A value out of range gets the largest. */
export function toCodes(k: ProgramBuilder, { bits, mantissaBits, bias, largest }: Minifloat, given: Quad): Codes {
  const values = k.let("inRange", clamp(given, -largest, largest));
  const size = k.let("size", abs(values));
  const dropped = 23 - mantissaBits;
  const word = k.let("sizeBits", bitcast("vec4u", size));
  const nearest = word.add(word.shr(dropped).and(1)).add(2 ** (dropped - 1) - 1);
  const normal = nearest.shr(dropped).sub((127 - bias) << mantissaBits);
  const sign = bitcast("vec4u", values)
    .shr(31)
    .shl(bits - 1);
  // With f32's own exponents, its subnormals serve.
  if (bias === 127) return k.let("codes", normal.or(sign));
  const subnormal = vec4u(round(size.mul(2 ** (bias - 1 + mantissaBits))));
  return k.let("codes", select(normal, subnormal, size.lt(2 ** (1 - bias))).or(sign));
}

/** The values of the codes in each lane's top bits. No f32 subnormal arises from a narrower one, which a GPU could flush. */
export function fromTopBits(k: ProgramBuilder, { bits, mantissaBits, bias }: Minifloat, given: Codes): Quad {
  const raised = k.let("raised", given);
  const fields = raised.shr(9 + mantissaBits - bits).and((2 ** (bits - 1) - 1) << (23 - mantissaBits));
  const normal = k.let("normal", bitcast("vec4f", fields.add((127 - bias) << 23)));
  // This takes away the leading 1 that a subnormal code lacks. For any other code it is the larger of the two.
  const size = wgsl.min(normal, normal.mul(2).sub(2 ** (1 - bias)));
  return bitcast("vec4f", bitcast("vec4u", size).or(raised.and(0x80000000)));
}

/** It ignores the bits above each code. */
export function fromCodes(k: ProgramBuilder, format: Minifloat, codes: Codes): Quad {
  const raised = codes.shl(32 - format.bits);
  return format.bias === 127 ? bitcast("vec4f", raised) : fromTopBits(k, format, raised);
}

/** The f16 at bit 0 or 16 of a word. Scales are often subnormal, and `unpack2x16float` may flush those to zero. */
export function halfScaleAt(k: ProgramBuilder, word: U32, bit: number | U32): F32 {
  const half = k.let("half", word.shr(bit));
  const unit = bitcast(
    "f32",
    half
      .shl(16)
      .and(0x80000000)
      .or((127 - 24) << 23),
  );
  return select(unpack2x16float(half).x, f32(half.and(0x3ff)).mul(unit), half.and(0x7c00).eq(0));
}

/** `pack2x16float`, which keeps subnormals. */
export function halfScales(k: ProgramBuilder, scales: Expr<"vec2f">): U32 {
  const { x, y } = toCodes(k, F16, wgsl.vec4f(scales, 0, 0));
  return x.or(y.shl(16));
}

export function packBytes(codes: Codes): U32 {
  return codes.x.or(codes.y.shl(8)).or(codes.z.shl(16)).or(codes.w.shl(24));
}

/** Each byte at the bottom of a lane, under the later ones. */
export function spreadBytes(k: ProgramBuilder, word: U32): Codes {
  return k.let("bytes", vec4u(word).shr(vec4u(0, 8, 16, 24)));
}

/** The E4M3 codes of values whose scale brings `largest` to the top of the range. */
export function toScaledCodes(k: ProgramBuilder, values: Quad, largest: Expr<"f32">): Codes {
  // WGSL's division is accurate only for divisors of normal size.
  return toCodes(k, E4M3, values.div(wgsl.max(largest, 2 ** -126)).mul(E4M3.largest));
}
