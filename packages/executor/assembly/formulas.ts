// The CPU's formulas for elementwise ops, by the names that @plumbline/ir gives them. The module does not compile
// while one is missing. An activation gives its value at x, times `up`.
import { exp, madd } from "./simd";

/* @inline */ export function add(a: v128, b: v128): v128 {
  return f32x4.add(a, b);
}

/* @inline */ export function mul(a: v128, b: v128): v128 {
  return f32x4.mul(a, b);
}

/** An exponential that overflows gives 0, as it should. */
/* @inline */ export function sigmoid(x: v128, up: v128): v128 {
  return f32x4.div(up, f32x4.add(f32x4.splat(1), exp(f32x4.neg(x))));
}

/* @inline */ export function silu(x: v128, up: v128): v128 {
  return f32x4.mul(sigmoid(x, x), up);
}

/* @inline */ export function relu(x: v128, up: v128): v128 {
  return f32x4.mul(f32x4.pmax(x, f32x4.splat(0)), up);
}

/* @inline */ export function relu2(x: v128, up: v128): v128 {
  const positive = f32x4.pmax(x, f32x4.splat(0));
  return f32x4.mul(f32x4.mul(positive, positive), up);
}

/* @inline */ export function softcap(x: v128, up: v128, limit: f32, _alpha: f32): v128 {
  const one = f32x4.splat(1);
  const small = exp(f32x4.mul(f32x4.abs(x), f32x4.splat(-2 / limit)));
  const size = f32x4.mul(f32x4.div(f32x4.sub(one, small), f32x4.add(one, small)), f32x4.splat(limit));
  return f32x4.mul(v128.or(size, v128.and(x, i32x4.splat(1 << 31))), up);
}

/** `pmin` and `pmax` keep a NaN in their first operand. */
/* @inline */ export function clamped_silu(x: v128, up: v128, limit: f32, alpha: f32): v128 {
  const gate = f32x4.pmin(x, f32x4.splat(limit));
  const clamped = f32x4.pmax(f32x4.pmin(up, f32x4.splat(limit)), f32x4.splat(-limit));
  return f32x4.mul(sigmoid(f32x4.mul(gate, f32x4.splat(alpha)), gate), f32x4.add(clamped, f32x4.splat(1)));
}

/** (1 + tanh u) / 2 is σ(2u), and 2u is x·(GELU_LINEAR + GELU_CUBIC·x²). */
const GELU_LINEAR: f32 = 1.5957691216057308;
const GELU_CUBIC: f32 = GELU_LINEAR * 0.044715;

/* @inline */ export function gelu_tanh(x: v128, up: v128): v128 {
  const slope = madd(f32x4.mul(x, x), f32x4.splat(GELU_CUBIC), f32x4.splat(GELU_LINEAR));
  return f32x4.mul(sigmoid(f32x4.mul(x, slope), x), up);
}

/** 1/√(2π) */
const NORMAL_PEAK: f32 = 0.3989422804014327;

/** max(x, 0) − |x|·Q(|x|), with the normal tail Q from Abramowitz and Stegun, 26.2.17, which is good to 7.5e-8. */
/* @inline */ export function gelu_erf(x: v128, up: v128): v128 {
  const size = f32x4.pmin(f32x4.abs(x), f32x4.splat(12));
  const t = f32x4.div(f32x4.splat(1), madd(size, f32x4.splat(0.2316419), f32x4.splat(1)));
  let series = madd(f32x4.splat(1.330274429), t, f32x4.splat(-1.821255978));
  series = madd(series, t, f32x4.splat(1.781477937));
  series = madd(series, t, f32x4.splat(-0.356563782));
  series = madd(series, t, f32x4.splat(0.31938153));
  const bell = exp(f32x4.mul(f32x4.mul(size, size), f32x4.splat(-0.5)));
  const tail = f32x4.mul(f32x4.mul(series, t), f32x4.mul(bell, f32x4.splat(NORMAL_PEAK)));
  return f32x4.mul(f32x4.sub(f32x4.pmax(x, f32x4.splat(0)), f32x4.mul(size, tail)), up);
}
