import { copy, madd, storeWithin, swapNeighbours } from "./simd";

/**
 * Rotates the first `rotated` values of each head among `count` values. `turns` has a cosine for each of those, then
 * what multiplies its partner: minus the sine for the first of a pair, and the sine for the second.
 */
export function rope(
  y: usize,
  x: usize,
  count: usize,
  headDim: usize,
  turns: usize,
  rotated: usize,
  adjacent: bool,
): void {
  const bytes: usize = 4 * rotated;
  for (const end = x + 4 * count; x < end; x += 4 * headDim, y += 4 * headDim) {
    if (adjacent) {
      for (let at: usize = 0; at < bytes; at += 16) {
        turn(y + at, x + at, swapNeighbours(v128.load(x + at)), turns + at, bytes, bytes - at);
      }
    } else {
      const half = bytes / 2;
      for (let at: usize = 0; at < half; at += 16) {
        turn(y + at, x + at, v128.load(x + half + at), turns + at, bytes, half - at);
        turn(y + half + at, x + half + at, v128.load(x + at), turns + half + at, bytes, half - at);
      }
    }
    copy(y + bytes, x + bytes, 4 * headDim - bytes);
  }
}

/* @inline */ function turn(
  y: usize,
  x: usize,
  partners: v128,
  cosines: usize,
  toSines: usize,
  bytesLeft: usize,
): void {
  const straight = f32x4.mul(v128.load(x), v128.load(cosines));
  storeWithin(y, madd(partners, v128.load(cosines + toSines), straight), bytesLeft);
}
