import { exp, madd, storeWithin } from "./simd";

/** x·σ(t). An exponential that overflows gives 0, as it should. */
@inline export function gated(x: v128, t: v128): v128 {
  return f32x4.div(x, f32x4.add(f32x4.splat(1), exp(f32x4.neg(t))));
}

export function add(y: usize, a: usize, b: usize, count: usize): void {
  const bytes: usize = 4 * count;
  for (let at: usize = 0; at < bytes; at += 16) {
    storeWithin(y + at, f32x4.add(v128.load(a + at), v128.load(b + at)), bytes - at);
  }
}

export function siluMul(y: usize, gate: usize, up: usize, count: usize): void {
  const bytes: usize = 4 * count;
  let at: usize = 0;
  do {
    const x = v128.load(gate + at);
    storeWithin(y + at, f32x4.mul(gated(x, x), v128.load(up + at)), bytes - at);
    at += 16;
  } while (at < bytes);
}

/** (1 + tanh u) / 2 is σ(2u), and 2u is x·(GELU_LINEAR + GELU_CUBIC·x²). */
const GELU_LINEAR: f32 = 1.5957691216057308;
const GELU_CUBIC: f32 = GELU_LINEAR * 0.044715;

export function gelu(y: usize, from: usize, count: usize): void {
  const bytes: usize = 4 * count;
  let at: usize = 0;
  do {
    const x = v128.load(from + at);
    const slope = madd(f32x4.mul(x, x), f32x4.splat(GELU_CUBIC), f32x4.splat(GELU_LINEAR));
    storeWithin(y + at, gated(x, f32x4.mul(x, slope)), bytes - at);
    at += 16;
  } while (at < bytes);
}
