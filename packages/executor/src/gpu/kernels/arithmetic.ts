import { type BufferRef, type Expr, type ProgramBuilder, wgsl } from "@plumbline/ir";
import type { ScalarOrVector } from "@plumbline/ir/internal";

const { abs, bitcast, exp, f32, fma, max, select } = wgsl;

export type U32 = Expr<"u32">;
export type F32 = Expr<"f32">;
export type Quad = Expr<"vec4f">;

/** Stands for minus infinity, which WGSL may assume never occurs. */
export const LOWEST = -1e30;
const INFINITY_BITS = 0x7f800000;

/** Combines pairwise, which keeps the chain of dependent instructions short. */
export function fold<T>(values: readonly T[], combine: (a: T, b: T) => T): T {
  if (values.length === 1) return values[0];
  const half = values.length >> 1;
  return combine(fold(values.slice(0, half), combine), fold(values.slice(half), combine));
}

export function sumOf<T extends ScalarOrVector<"f32" | "i32">>(values: readonly Expr<T>[]): Expr<T> {
  return fold(values, (a, b) => a.add(b));
}

export function maxOf<T extends ScalarOrVector<"f32" | "u32">>(values: readonly Expr<T>[]): Expr<T> {
  return fold(values, (a, b) => max(a, b));
}

export function lanesOf<T extends "vec4f" | "vec4u">(quad: Expr<T>): Expr<T>["x"][] {
  return [quad.x, quad.y, quad.z, quad.w];
}

/** `sum + dot(a, b)` in four instructions. */
export function addDot(sum: F32, a: Quad, b: Quad): F32 {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

/** One 32-bit word of a buffer of quads. */
export function wordAt<T extends "vec4f" | "vec4u">(buffer: BufferRef<T>, word: U32): Expr<T>["x"] {
  return buffer.at(word.shr(2)).at(word.and(3)) as Expr<T>["x"];
}

/** The bits of the largest magnitude. As integers they order like the floats, with infinity and NaN on top. */
export function magnitudeBits(k: ProgramBuilder, values: Quad): U32 {
  return maxOf(lanesOf(k.let("bits", bitcast("vec4u", values).and(0x7fffffff))));
}

/** Tests exponent bits, since `x != x` may be compiled away. */
export function isNonFinite(value: F32 | U32): Expr<"bool"> {
  return bitcast("u32", value).and(INFINITY_BITS).eq(INFINITY_BITS);
}

/** Never takes `exp` of a positive number, which could overflow. */
export function sigmoid(k: ProgramBuilder, x: F32): F32 {
  const small = k.let("small", exp(abs(x).neg()));
  return select(small, f32(1), x.ge(0)).div(small.add(1));
}

export function silu(k: ProgramBuilder, x: F32): F32 {
  return x.mul(sigmoid(k, x));
}

/** limit·tanh(x / limit), written with `exp`: some drivers' `tanh` gives NaN for a large argument. */
export function softcap(k: ProgramBuilder, x: F32, limit: number): F32 {
  const raw = k.let("uncapped", x);
  const small = k.let("small", exp(abs(raw).mul(-2 / limit)));
  const size = k.let("size", small.neg().add(1).div(small.add(1)).mul(limit));
  return k.let("capped", select(size, size.neg(), raw.lt(0)));
}

/** max(x, 0) + ln(1 + e), where e is exp(−|x|). WGSL's `log` is poor near 1, so it is 2·atanh(e / (2 + e)), as a series. */
export function softplus(k: ProgramBuilder, x: F32): F32 {
  const small = k.let("small", exp(abs(x).neg()));
  const ratio = k.let("ratio", small.div(small.add(2)));
  const square = k.let("square", ratio.mul(ratio));
  const series = [13, 11, 9, 7, 5, 3, 1].reduce((sum, power) => fma(sum, square, f32(2 / power)), f32(2 / 15));
  return fma(series, ratio, max(x, 0));
}

/** Runs `body` only for `index < bound`, and leaves the test out where `index` stays below `reach <= bound`. */
export function ifBelow(k: ProgramBuilder, index: U32, bound: number, reach: number, body: () => void): void {
  if (reach <= bound) body();
  else k.if(index.lt(bound), body);
}
