// The passes over a vocabulary that a draw needs. src/gumbel.ts defines the noise.
import { exp, laneSum, madd, within } from "./simd";

/* @inline */ function mix(x: v128): v128 {
  x = i32x4.mul(v128.xor(x, i32x4.shr_u(x, 16)), i32x4.splat(0x7feb352d));
  x = i32x4.mul(v128.xor(x, i32x4.shr_u(x, 15)), i32x4.splat(0x846ca68b));
  return v128.xor(x, i32x4.shr_u(x, 16));
}

/** Above the noise, with room for rounding: −ln(−ln u) ≤ −ln(1 − u), and a float's bits never exceed its log₂. */
/* @inline */ function noiseCeiling(tokens: v128, key: v128): v128 {
  const bits = i32x4.shr_u(mix(v128.xor(mix(tokens), key)), 9);
  const rest = f32x4.sub(f32x4.splat(8388607.5), f32x4.convert_i32x4_s(bits));
  return madd(
    f32x4.convert_i32x4_s(rest),
    f32x4.splat(<f32>(-Math.LN2 / 8388608)),
    f32x4.splat(<f32>(150.01 * Math.LN2)),
  );
}

/**
 * The first token from `first` on whose logit reaches `floor` and whose score may pass `best`, or else `count`. A score
 * is the noise less (highest − logit) / temperature.
 */
export function nextContender(
  x: usize,
  first: i32,
  count: i32,
  key: i32,
  highest: f32,
  temperature: f32,
  floor: f32,
  best: f32,
): i32 {
  const keys = i32x4.splat(key);
  const highests = f32x4.splat(highest);
  const temperatures = f32x4.splat(temperature);
  const floors = f32x4.splat(floor);
  const bests = f32x4.splat(best);
  for (let token = first; token < count; token += 4) {
    const logits = v128.load(x + 4 * <usize>token);
    const ceiling = noiseCeiling(i32x4.add(i32x4.splat(token), i32x4(0, 1, 2, 3)), keys);
    const mayPass = f32x4.ge(f32x4.sub(logits, highests), f32x4.mul(f32x4.sub(bests, ceiling), temperatures));
    const hits = i32x4.bitmask(v128.and(mayPass, f32x4.ge(logits, floors)));
    if (hits !== 0) return min(token + ctz(hits), count);
  }
  return count;
}

/** Sums of so few terms lose little in f32. */
const RUN_BYTES: usize = 1024;

/** The sum of e^((logit − highest) / temperature) over the logits above `threshold`. */
export function massAbove(x: usize, count: usize, highest: f32, temperature: f32, threshold: f32): f64 {
  const bytes: usize = 4 * count;
  let total: f64 = 0;
  for (let at: usize = 0; at < bytes; ) {
    let sums = f32x4.splat(0);
    for (const end = min(at + RUN_BYTES, bytes); at < end; at += 16) {
      const logits = within(v128.load(x + at), bytes - at, f32x4.splat(-Infinity));
      const masses = exp(f32x4.div(f32x4.sub(logits, f32x4.splat(highest)), f32x4.splat(temperature)));
      sums = f32x4.add(sums, v128.and(masses, f32x4.gt(logits, f32x4.splat(threshold))));
    }
    total += laneSum(sums);
  }
  return total;
}
