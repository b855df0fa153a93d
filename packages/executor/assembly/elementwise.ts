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

export function scaleValues(to: usize, from: usize, bytes: usize, factor: f32): void {
  for (let at: usize = 0; at < bytes; at += 16) {
    storeWithin(to + at, f32x4.mul(v128.load(from + at), f32x4.splat(factor)), bytes - at);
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

@inline function tanhGelu(x: v128): v128 {
  const slope = madd(f32x4.mul(x, x), f32x4.splat(GELU_CUBIC), f32x4.splat(GELU_LINEAR));
  return gated(x, f32x4.mul(x, slope));
}

export function geluMul(y: usize, gate: usize, up: usize, count: usize): void {
  const bytes: usize = 4 * count;
  let at: usize = 0;
  do {
    storeWithin(y + at, f32x4.mul(tanhGelu(v128.load(gate + at)), v128.load(up + at)), bytes - at);
    at += 16;
  } while (at < bytes);
}

export function gelu(y: usize, from: usize, count: usize): void {
  const bytes: usize = 4 * count;
  let at: usize = 0;
  do {
    storeWithin(y + at, tanhGelu(v128.load(from + at)), bytes - at);
    at += 16;
  } while (at < bytes);
}

/** 1/√(2π) */
const NORMAL_PEAK: f32 = 0.3989422804014327;

/** max(x, 0) − |x|·Q(|x|), with the normal tail Q from Abramowitz and Stegun, 26.2.17, which is good to 7.5e-8. */
export function erfGelu(y: usize, from: usize, count: usize): void {
  const bytes: usize = 4 * count;
  let at: usize = 0;
  do {
    const x = v128.load(from + at);
    const size = f32x4.pmin(f32x4.abs(x), f32x4.splat(12));
    const t = f32x4.div(f32x4.splat(1), madd(size, f32x4.splat(0.2316419), f32x4.splat(1)));
    let series = madd(f32x4.splat(1.330274429), t, f32x4.splat(-1.821255978));
    series = madd(series, t, f32x4.splat(1.781477937));
    series = madd(series, t, f32x4.splat(-0.356563782));
    series = madd(series, t, f32x4.splat(0.31938153));
    const bell = exp(f32x4.mul(f32x4.mul(size, size), f32x4.splat(-0.5)));
    const tail = f32x4.mul(f32x4.mul(series, t), f32x4.mul(bell, f32x4.splat(NORMAL_PEAK)));
    storeWithin(y + at, f32x4.sub(f32x4.pmax(x, f32x4.splat(0)), f32x4.mul(size, tail)), bytes - at);
    at += 16;
  } while (at < bytes);
}
