// The elementwise kernels. scripts/specialise.ts makes a copy of `binary` for every formula of formulas.ts.
import { storeWithin } from "./simd";

/** With an activation as its formula, this is the gated kernel, and `a` is the gate. A `b` of 0 is all ones. */
export function binary<F>(y: usize, a: usize, b: usize, count: usize, limit: f32, alpha: f32): void {
  const bytes: usize = 4 * count;
  if (bytes === 0) return;
  let at: usize = 0;
  do {
    storeWithin(
      y + at,
      changetype<F>(0).of(v128.load(a + at), b === 0 ? f32x4.splat(1) : v128.load(b + at), limit, alpha),
      bytes - at,
    );
    at += 16;
  } while (at < bytes);
}

export function scaleValues(to: usize, from: usize, bytes: usize, factor: f32): void {
  const factors = f32x4.splat(factor);
  const end = to + bytes;
  for (; to + 64 <= end; to += 64, from += 64) {
    /* @unroll */ for (let vector = 0; vector < 4; vector++) {
      v128.store(to, f32x4.mul(v128.load(from, 16 * vector), factors), 16 * vector);
    }
  }
  for (; to < end; to += 16, from += 16) storeWithin(to, f32x4.mul(v128.load(from), factors), end - to);
}

/** `limits` has the least value and the greatest. A NaN stays one. */
export function clampValues(to: usize, from: usize, bytes: usize, limits: usize): void {
  const least = v128.load32_splat(limits);
  const most = v128.load32_splat(limits, 4);
  for (let at: usize = 0; at < bytes; at += 16) {
    storeWithin(to + at, f32x4.pmin(f32x4.pmax(v128.load(from + at), least), most), bytes - at);
  }
}
