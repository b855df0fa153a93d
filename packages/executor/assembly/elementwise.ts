// The elementwise kernels. scripts/specialise.ts makes a copy of each for every formula of formulas.ts that it takes.
import { storeWithin } from "./simd";

export function unary<F>(y: usize, x: usize, count: usize, limit: f32, alpha: f32): void {
  const bytes: usize = 4 * count;
  for (let at: usize = 0; at < bytes; at += 16) {
    storeWithin(y + at, changetype<F>(0).of(v128.load(x + at), f32x4.splat(1), limit, alpha), bytes - at);
  }
}

/** With an activation as its formula, this is the gated kernel, and `a` is the gate. */
export function binary<F>(y: usize, a: usize, b: usize, count: usize, limit: f32, alpha: f32): void {
  const bytes: usize = 4 * count;
  for (let at: usize = 0; at < bytes; at += 16) {
    storeWithin(y + at, changetype<F>(0).of(v128.load(a + at), v128.load(b + at), limit, alpha), bytes - at);
  }
}

export function scaleValues(to: usize, from: usize, bytes: usize, factor: f32): void {
  for (let at: usize = 0; at < bytes; at += 16) {
    storeWithin(to + at, f32x4.mul(v128.load(from + at), f32x4.splat(factor)), bytes - at);
  }
}

/** `limits` has the least value and the greatest. A NaN stays one. */
export function clampValues(to: usize, from: usize, bytes: usize, limits: usize): void {
  const least = v128.load32_splat(limits);
  const most = v128.load32_splat(limits, 4);
  for (let at: usize = 0; at < bytes; at += 16) {
    storeWithin(to + at, f32x4.pmin(f32x4.pmax(v128.load(from + at), least), most), bytes - at);
  }
}
