// WebAssembly has no f16, so a half is kept as the f32 of the same value.
import { MAX_HALF } from "../numbers.js";
import type { Code } from "./body.js";
import { F32X4, f32x4, I32X4, i32, i32x4, V128 } from "./instructions.js";

const SIGN = i32x4(1 << 31);
const INFINITY = f32x4(Number.POSITIVE_INFINITY);
/** An f32 has this many more bits of mantissa, and an exponent whose bias is greater by this. */
const [EXTRA_BITS, EXTRA_BIAS] = [13, 112];

/** Adding a power of two whose last place is the half's makes the hardware round. */
export function roundedToHalf(value: Code): Code {
  const magnitude = [value, F32X4.abs];
  const power = [value, INFINITY, V128.and, f32x4(2 ** -14), F32X4.pmax, f32x4(2 ** 16), F32X4.pmin];
  const addend = [power, f32x4(2 ** EXTRA_BITS), F32X4.mul];
  const rounded = [magnitude, addend, F32X4.add, addend, F32X4.sub];
  return [INFINITY, rounded, rounded, f32x4(MAX_HALF), F32X4.gt, V128.bitselect, value, SIGN, V128.and, V128.or];
}

/** `half` is already rounded. */
export function bitsOfHalf(half: Code): Code {
  const magnitude = [half, f32x4(2 ** -EXTRA_BIAS), F32X4.mul, i32(EXTRA_BITS), I32X4.shrU, i32x4(0x7fff), V128.and];
  return [magnitude, half, SIGN, V128.and, i32(16), I32X4.shrU, V128.or];
}

/** It reads the low 16 bits of each lane. */
export function halfOfBits(bits: Code): Code {
  const finite = [bits, i32x4(0x7fff), V128.and, i32(EXTRA_BITS), I32X4.shl, f32x4(2 ** EXTRA_BIAS), F32X4.mul];
  const special = [bits, i32x4(0x7c00), V128.and, i32x4(0x7c00), I32X4.eq, INFINITY, V128.and];
  return [finite, special, V128.or, bits, i32(16), I32X4.shl, SIGN, V128.and, V128.or];
}
