// The ops with a state. Each call takes all the rows of a span, so the state stays in the processor's cache.
import { sigmoid } from "./formulas";
import { madd, storeWithin } from "./simd";
import { STRIP_BYTES } from "./state";

/**
 * Convolves `count` channels, whose rows are `stride` bytes apart in `x`, `y` and `taps`. The
 * `window` has the `past` earlier rows. A `bias` of 0 is none.
 */
export function convolve(
  y: usize,
  x: usize,
  stride: usize,
  rows: usize,
  count: usize,
  window: usize,
  past: usize,
  taps: usize,
  bias: usize,
  silu: bool,
): void {
  const bytes: usize = 4 * count;
  for (const end = x + rows * stride; x < end; x += stride, y += stride) {
    let at: usize = 0;
    do {
      let newer = v128.load(x + at);
      let sum = madd(newer, v128.load(taps + past * stride + at), bias ? v128.load(bias + at) : f32x4.splat(0));
      const oldest = window + (at / STRIP_BYTES) * past * STRIP_BYTES + (at % STRIP_BYTES);
      for (let tap = past; tap-- > 0; ) {
        const place = oldest + tap * STRIP_BYTES;
        const older = v128.load(place);
        v128.store(place, newer);
        sum = madd(older, v128.load(taps + tap * stride + at), sum);
        newer = older;
      }
      storeWithin(y + at, silu ? sigmoid(sum, sum) : sum, bytes - at);
      at += 16;
    } while (at < bytes);
  }
}

/** Decays four values of the state, adds `key`·`u`, and returns them. */
/* @inline */ function renew(place: usize, decay: v128, key: v128, u: v128): v128 {
  const renewed = madd(key, u, f32x4.mul(decay, v128.load(place)));
  v128.store(place, renewed);
  return renewed;
}

/* @inline */ function finish(y: usize, v: usize, at: usize, bytes: usize, sum: v128, scale: f32, skip: f32): void {
  if (at >= bytes) return;
  storeWithin(y + at, madd(v128.load(v + at), f32x4.splat(skip), f32x4.mul(sum, f32x4.splat(scale))), bytes - at);
}

/**
 * For each row of one head: u = strength·(v − decay·Hᵀk), or strength·v unless it `corrects`; H ← decay·H + k⊗u;
 * y = scale·Hᵀq + skip·v. A row's strength is at `gates`, and its decay `toDecay` bytes on. `skips` of 0 is none.
 */
export function recur(
  y: usize,
  yStride: usize,
  state: usize,
  rows: usize,
  q: usize,
  k: usize,
  v: usize,
  stride: usize,
  gates: usize,
  gatesStride: usize,
  toDecay: usize,
  keyDim: usize,
  valueDim: usize,
  corrects: bool,
  scale: f32,
  skips: usize,
): void {
  const bytes: usize = 4 * valueDim;
  const skip: f32 = skips ? load<f32>(skips) : 0;
  for (let at: usize = 0; at < bytes; at += STRIP_BYTES, state += keyDim * STRIP_BYTES) {
    const end = state + keyDim * STRIP_BYTES;
    for (let row: usize = 0; row < rows; row++) {
      const from = row * stride;
      const strength = v128.load32_splat(gates + row * gatesStride);
      const decay = v128.load32_splat(gates + row * gatesStride + toDecay);
      let u0 = f32x4.splat(0),
        u1 = u0,
        u2 = u0,
        u3 = u0;
      if (corrects) {
        for (let h = state, keys = k + from; h < end; h += STRIP_BYTES, keys += 4) {
          const key = v128.load32_splat(keys);
          u0 = madd(key, v128.load(h), u0);
          u1 = madd(key, v128.load(h, 16), u1);
          u2 = madd(key, v128.load(h, 32), u2);
          u3 = madd(key, v128.load(h, 48), u3);
        }
      }
      const values = v + from + at;
      const less = f32x4.neg(decay);
      u0 = f32x4.mul(strength, madd(less, u0, v128.load(values)));
      u1 = f32x4.mul(strength, madd(less, u1, v128.load(values, 16)));
      u2 = f32x4.mul(strength, madd(less, u2, v128.load(values, 32)));
      u3 = f32x4.mul(strength, madd(less, u3, v128.load(values, 48)));

      let y0 = f32x4.splat(0),
        y1 = y0,
        y2 = y0,
        y3 = y0;
      for (let h = state, dim = from; h < end; h += STRIP_BYTES, dim += 4) {
        const key = v128.load32_splat(k + dim);
        const query = v128.load32_splat(q + dim);
        y0 = madd(query, renew(h, decay, key, u0), y0);
        y1 = madd(query, renew(h + 16, decay, key, u1), y1);
        y2 = madd(query, renew(h + 32, decay, key, u2), y2);
        y3 = madd(query, renew(h + 48, decay, key, u3), y3);
      }
      const to = y + row * yStride;
      finish(to, v + from, at, bytes, y0, scale, skip);
      finish(to, v + from, at + 16, bytes, y1, scale, skip);
      finish(to, v + from, at + 32, bytes, y2, scale, skip);
      finish(to, v + from, at + 48, bytes, y3, scale, skip);
    }
  }
}
