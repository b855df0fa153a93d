// The ops of recurrent layers that have no state.
import { scaleValues } from "./elementwise";
import { sigmoid } from "./formulas";
import { gated_silu } from "./generated/kernels";
import { inverseSpread, rmsNorm } from "./norms";
import { exp, madd, storeWithin } from "./simd";

/** max(x, 0) + ln(1 + e), where e is exp(−|x|). The logarithm is 2·atanh(e / (2 + e)), as a series. */
/* @inline */ function softplus(x: v128): v128 {
  const small = exp(f32x4.neg(f32x4.abs(x)));
  const ratio = f32x4.div(small, f32x4.add(small, f32x4.splat(2)));
  const square = f32x4.mul(ratio, ratio);
  let series = f32x4.splat(2.0 / 15);
  for (let power: f32 = 13; power > 0; power -= 2) series = madd(series, square, f32x4.splat(2 / power));
  return madd(series, ratio, f32x4.pmax(x, f32x4.splat(0)));
}

/** `ba` has every head's b, then every head's a; `y` gets β and the decay likewise. */
export function gdnGates(y: usize, ba: usize, rates: usize, bias: usize, heads: usize): void {
  const bytes: usize = 4 * heads;
  for (let at: usize = 0; at < bytes; at += 16) {
    const step = softplus(f32x4.add(v128.load(ba + bytes + at), v128.load(bias + at)));
    storeWithin(y + at, sigmoid(v128.load(ba + at), f32x4.splat(1)), bytes - at);
    storeWithin(y + bytes + at, exp(f32x4.mul(v128.load(rates + at), step)), bytes - at);
  }
}

/** For one head of Mamba2, stores each row's time step and then its decay. */
export function scanGates(
  y: usize,
  dt: usize,
  stride: usize,
  rows: usize,
  rate: usize,
  bias: usize,
  least: f32,
  most: f32,
): void {
  for (const end = y + 8 * rows; y < end; y += 8, dt += stride) {
    const free = softplus(f32x4.splat(load<f32>(dt) + load<f32>(bias)));
    const step = f32x4.pmin(f32x4.pmax(free, f32x4.splat(least)), f32x4.splat(most));
    v128.store32_lane(y, step, 0);
    v128.store32_lane(y, exp(f32x4.mul(v128.load32_splat(rate), step)), 0, 4);
  }
}

/** Divides each run of `width` among `count` values by its length. */
export function l2Norm(y: usize, x: usize, count: usize, width: usize, epsilon: f32): void {
  const bytes: usize = 4 * width;
  const root = f32x4.splat(sqrt<f32>(<f32>width));
  for (const end = x + 4 * count; x < end; x += bytes, y += bytes) {
    const factor = f32x4.div(inverseSpread(x, bytes, f32x4.splat(0), epsilon / <f32>width), root);
    scaleValues(y, x, bytes, f32x4.extract_lane(factor, 0));
  }
}

export function gatedRmsNorm(
  y: usize,
  x: usize,
  z: usize,
  weight: usize,
  width: usize,
  epsilon: f32,
  gateFirst: bool,
): void {
  if (gateFirst) gated_silu(y, z, x, width);
  rmsNorm(y, gateFirst ? y : x, width, weight, width, epsilon);
  if (!gateFirst) gated_silu(y, z, y, width);
}
