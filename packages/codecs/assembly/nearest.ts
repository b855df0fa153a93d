// The assignment step of k-means. The host lays out the memory.

import { add, all, leastOf, mul, sub, where } from "./lanes";

/** Centroids measured at once. The host pads their number to a multiple of it. */
export const WIDTH: i32 = 16;

/* @inline */ function addSquare(sum: v128, value: v128, centroids: v128): v128 {
  const difference = sub(value, centroids);
  return add(sum, mul(difference, difference));
}

/**
 * Stores, as a byte, the number of the centroid nearest to each of `count` points; of equals, the first. A point has
 * `dimensions` values. `centroids` has a row for each dimension, of `centroidCount` values.
 */
export function assign(
  count: i32,
  dimensions: i32,
  points: usize,
  pointStride: usize,
  centroids: usize,
  centroidCount: i32,
  codes: usize,
  codeStride: usize,
): void {
  const rowBytes = 4 * centroidCount;
  const four = all(4);
  for (; count > 0; count--, points += pointStride, codes += codeStride) {
    const end = points + 4 * dimensions;
    let numbers = f32x4(0, 1, 2, 3);
    let least = all(Infinity);
    let nearest = all(0);
    for (let column = centroids; column < centroids + rowBytes; column += 4 * WIDTH) {
      let a = all(0),
        b = a,
        c = a,
        d = a;
      for (let at = points, row = column; at < end; at += 4, row += rowBytes) {
        const value = v128.load32_splat(at);
        a = addSquare(a, value, v128.load(row));
        b = addSquare(b, value, v128.load(row, 16));
        c = addSquare(c, value, v128.load(row, 32));
        d = addSquare(d, value, v128.load(row, 48));
      }
      // The four sums take turns at being `a`.
      for (let turn = 0; turn < 4; turn++, a = b, b = c, c = d) {
        nearest = where(f32x4.lt(a, least), numbers, nearest);
        least = f32x4.pmin(least, a);
        numbers = add(numbers, four);
      }
    }
    const winners = where(f32x4.eq(least, all(leastOf(least))), nearest, all(255));
    store<u8>(codes, <u8>leastOf(winners));
  }
}
