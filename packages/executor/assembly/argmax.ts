import { flagNonFinite, laneMax, within } from "./simd";

/** The lowest index of the maximum. A value that is not finite is flagged, and NaN never wins. */
export function argmax(x: usize, count: usize): i32 {
  const bytes: usize = 4 * count;
  const lowest = f32x4.splat(-f32.MAX_VALUE);
  let best = lowest;
  let magnitudes = i32x4.splat(0);
  for (let at: usize = 0; at < bytes; at += 16) {
    const values = within(v128.load(x + at), bytes - at, lowest);
    best = f32x4.pmax(best, values);
    magnitudes = i32x4.max_s(magnitudes, f32x4.abs(values));
  }
  if (v128.any_true(i32x4.ge_s(magnitudes, f32x4.splat(Infinity)))) flagNonFinite();

  const wanted = f32x4.splat(laneMax(best));
  for (let at: usize = 0; at < bytes; at += 16) {
    const hits = i32x4.bitmask(f32x4.eq(within(v128.load(x + at), bytes - at, f32x4.splat(NaN)), wanted));
    if (hits !== 0) return <i32>(at / 4) + ctz(hits);
  }
  return 0;
}
