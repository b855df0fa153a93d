import { flagNonFinite, laneMax, within } from "./simd";

export function checkFinite(x: usize, count: usize): void {
  const bytes: usize = 4 * count;
  // Without its sign, an infinity or a NaN is the highest of all integers that floats can be.
  let highest = i32x4.splat(0);
  let at: usize = 0;
  for (; at + 32 <= bytes; at += 32) {
    const first = v128.load(x + at);
    const last = v128.load(x + at, 16);
    highest = i32x4.max_u(highest, i32x4.max_u(i32x4.add(first, first), i32x4.add(last, last)));
  }
  for (; at < bytes; at += 16) {
    highest = i32x4.max_u(highest, i32x4.shl(within(v128.load(x + at), bytes - at, f32x4.splat(0)), 1));
  }
  if (v128.any_true(i32x4.ge_u(highest, i32x4.splat(0xff000000)))) flagNonFinite();
}

/** The lowest index of the maximum. NaN never wins. */
export function argmax(x: usize, count: usize): i32 {
  const bytes: usize = 4 * count;
  const lowest = f32x4.splat(-Infinity);
  let best = lowest;
  for (let at: usize = 0; at < bytes; at += 16) best = f32x4.pmax(best, within(v128.load(x + at), bytes - at, lowest));

  const wanted = f32x4.splat(laneMax(best));
  for (let at: usize = 0; at < bytes; at += 16) {
    const hits = i32x4.bitmask(f32x4.eq(within(v128.load(x + at), bytes - at, f32x4.splat(NaN)), wanted));
    if (hits !== 0) return <i32>(at / 4) + ctz(hits);
  }
  return 0;
}
