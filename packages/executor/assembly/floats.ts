// Runs of eight stored floats. WebAssembly converts no 16-bit float, so that is done with integer SIMD.
// Of eight 16-bit items, the first four lie in the low halves of a vector's words and the last four in the high
// halves: a shift and a mask then part them, with no shuffle.
import { flagNonFinite } from "./simd";

const TWO_TO_56: f32 = 72057594037927936.0;

/** Where item `index` of a run lies, counted in items, if the items are narrower than a word. */
/* @inline */ export function pairedSlot(index: usize): usize {
  return (index & ~7) | ((index & 3) << 1) | ((index >> 2) & 1);
}

/** Four of the eight 16-bit items at `from`, in the high halves of the words; the low halves are left dirty. */
/* @inline */ function raised(from: usize, half: i32): v128 {
  const words = v128.load(from);
  return half === 0 ? i32x4.shl(words, 16) : words;
}

@unmanaged
export class F32 {
  @inline get bytes(): usize {
    return 4;
  }
  /** The square root of what a value that `read` gives must be multiplied by. */
  @inline get gain(): f32 {
    return 1;
  }

  /** The first (0) or the last (1) four values of the run at `from`. */
  @inline read(from: usize, half: i32): v128 {
    return half === 0 ? v128.load(from) : v128.load(from, 16);
  }
}

@unmanaged
export class BF16 {
  @inline get bytes(): usize {
    return 2;
  }

  @inline read(from: usize, half: i32): v128 {
    return half === 0 ? raised(from, 0) : v128.and(raised(from, 1), i32x4.splat(0xffff0000));
  }
}

/** Exact for every code. It computes with no f32 subnormal, each of which costs Intel processors over 100 cycles. */
@unmanaged
export class F16 {
  @inline get bytes(): usize {
    return 2;
  }

  @inline read(from: usize, half: i32): v128 {
    return fromF16(raised(from, half));
  }
}

/** The values of the codes in the high halves of the words. */
/* @inline */ export function fromF16(words: v128): v128 {
  // With the exponent's top three bits set, an infinity or a NaN is one in f32 too.
  const large = v128.or(v128.and(i32x4.shr_u(words, 3), i32x4.splat(0x0fffe000)), i32x4.splat(0x70000000));
  const normal = f32x4.mul(large, f32x4.splat(1 / (TWO_TO_56 * TWO_TO_56)));
  // This takes away the leading 1 that a subnormal lacks. For any other code it is the larger of the two.
  const subnormal = f32x4.sub(f32x4.add(normal, normal), f32x4.splat(1.0 / 16384));
  return v128.or(f32x4.pmin(normal, subnormal), v128.and(words, i32x4.splat(0x80000000)));
}

/** A finite f16 times 2⁻¹¹², exactly, in a third of the instructions: for the cache, where subnormals are rare. */
@unmanaged
export class FiniteF16 {
  @inline get bytes(): usize {
    return 2;
  }
  @inline get gain(): f32 {
    return TWO_TO_56;
  }

  @inline read(from: usize, half: i32): v128 {
    return v128.and(i32x4.shr_s(raised(from, half), 3), i32x4.splat(0x8fffe000));
  }
}

/**
 * Exact for a finite f16, in half the instructions of `F16`: for weights and block scales, which are seldom subnormal.
 * An infinity or a NaN reads as finite, so what is read must also go through `largestCodes` and `flagNonFiniteCodes`.
 */
@unmanaged
export class QuickF16 {
  @inline get bytes(): usize {
    return 2;
  }

  @inline read(from: usize, half: i32): v128 {
    return f32x4.mul(changetype<FiniteF16>(0).read(from, half), f32x4.splat(TWO_TO_56 * TWO_TO_56));
  }
}

/* @inline */ export function largestCodes(soFar: v128, from: usize): v128 {
  const codes = v128.load(from);
  return i16x8.max_u(soFar, i16x8.add(codes, codes));
}

/* @inline */ export function flagNonFiniteCodes(largest: v128): void {
  if (v128.any_true(i16x8.ge_u(largest, i16x8.splat(<i16>0xf800)))) flagNonFinite();
}

/** The nearest codes of a narrow float, ties to even, one a word. `magnitude` is that of `values`, and within range. */
/* @inline */ function toCodes(values: v128, magnitude: v128, bits: i32, mantissaBits: i32, bias: i32): v128 {
  const dropped = 23 - mantissaBits;
  const odd = v128.and(i32x4.shr_u(magnitude, dropped), i32x4.splat(1));
  const rounding = i32x4.splat((1 << (dropped - 1)) - 1 - ((127 - bias) << 23));
  const normal = i32x4.shr_u(i32x4.add(i32x4.add(magnitude, odd), rounding), dropped);
  // The last place of this power of two is the smallest subnormal, so the addition does the rounding.
  const shifter = i32x4.splat((128 - bias + dropped) << 23);
  const subnormal = i32x4.sub(f32x4.add(magnitude, shifter), shifter);
  const code = v128.bitselect(subnormal, normal, f32x4.lt(magnitude, i32x4.splat((128 - bias) << 23)));
  return v128.bitselect(code, i32x4.shr_u(values, 32 - bits), i32x4.splat((1 << (bits - 1)) - 1));
}

/** A value that f16 cannot hold is flagged. */
/* @inline */ export function toF16(values: v128): v128 {
  const magnitude = f32x4.abs(values);
  if (!i32x4.all_true(f32x4.lt(magnitude, f32x4.splat(65520)))) flagNonFinite();
  return toCodes(values, magnitude, 16, 10, 15);
}

/** The nearest bf16 codes of finite values, ties to even, one a word. */
/* @inline */ export function toBF16(values: v128): v128 {
  const odd = v128.and(i32x4.shr_u(values, 16), i32x4.splat(1));
  return i32x4.shr_u(i32x4.add(i32x4.add(values, odd), i32x4.splat(0x7fff)), 16);
}

/** How the host names a cache's or a state's format: see `FORMAT_CODES` in src/cpu/values.ts. */
export const enum Format {
  F32,
  F16,
  BF16,
  FP8,
  Q8,
}

export const E4M3_MAX: f32 = 448;

/** A value out of range gets the largest code. */
/* @inline */ export function toE4M3(values: v128): v128 {
  return toCodes(values, f32x4.pmin(f32x4.abs(values), f32x4.splat(E4M3_MAX)), 8, 3, 7);
}

/** The four bytes at `from`, sign-extended to words. */
/* @inline */ export function loadBytes(from: usize): v128 {
  return i32x4.extend_low_i16x8_s(v128.load8x8_s(from));
}

/** Stores the low byte of each word. */
/* @inline */ export function storeBytes(to: usize, words: v128): void {
  v128.store32_lane(to, i8x16.shuffle(words, words, 0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), 0);
}

/** The values of E4M3 codes that have no sign, worked out as in `fromF16`. */
/* @inline */ export function unsignedE4M3(codes: v128): v128 {
  const normal = i32x4.add(i32x4.shl(codes, 20), i32x4.splat(120 << 23));
  return f32x4.pmin(normal, f32x4.sub(f32x4.add(normal, normal), f32x4.splat(1.0 / 64)));
}

/** The values of sign-extended E4M3 codes. */
/* @inline */ export function fromE4M3(codes: v128): v128 {
  return v128.or(unsignedE4M3(v128.and(codes, i32x4.splat(0x7f))), v128.and(codes, i32x4.splat(0x80000000)));
}
