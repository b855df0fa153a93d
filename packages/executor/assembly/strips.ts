// f32 matmuls held in eight registers: totals += x·B, where B has `depth` lines of stored floats, `lineBytes` apart.
// Matrices and attention both use them. Each total is summed in the order of the lines, whatever the strip's shape.
import { flagNonFiniteCodes, largestCodes, QuickF16 } from "./floats";
import { after, madd, storeEight } from "./simd";

/** Four rows of x by eight columns. With fewer `rows`, the last stands in for the rest. */
export function addStrip4<E>(
  to: usize,
  toStride: usize,
  x: usize,
  xStride: usize,
  rows: usize,
  line: usize,
  lineBytes: usize,
  depth: usize,
): void {
  const element = changetype<E>(0);
  const toB = to + toStride,
    toC = toB + toStride,
    toD = toC + toStride;
  let a = x,
    b = rows > 1 ? a + xStride : a,
    c = rows > 2 ? b + xStride : b,
    d = rows > 3 ? c + xStride : c;
  let a0 = v128.load(to),
    a1 = v128.load(to, 16);
  let b0 = v128.load(toB),
    b1 = v128.load(toB, 16);
  let c0 = v128.load(toC),
    c1 = v128.load(toC, 16);
  let d0 = v128.load(toD),
    d1 = v128.load(toD, 16);
  // Four lines at a time, then one.
  /* @unroll */ for (let pass = 0; pass < 2; pass++) {
    const lines = pass === 0 ? 4 : 1;
    const end = x + 4 * (depth - (depth % lines));
    while (a !== end) {
      /* @unroll */ for (let step = 0; step < 4; step++) {
        if (step < lines) {
          const first = element.read(line, 0);
          const last = element.read(line, 1);
          let value = after(after(d0, d1), v128.load32_splat(a, 4 * step));
          a0 = madd(value, first, a0);
          a1 = madd(value, last, a1);
          value = after(after(a0, a1), v128.load32_splat(b, 4 * step));
          b0 = madd(value, first, b0);
          b1 = madd(value, last, b1);
          value = after(after(b0, b1), v128.load32_splat(c, 4 * step));
          c0 = madd(value, first, c0);
          c1 = madd(value, last, c1);
          value = after(after(c0, c1), v128.load32_splat(d, 4 * step));
          d0 = madd(value, first, d0);
          d1 = madd(value, last, d1);
          line += lineBytes;
        }
      }
      a += 4 * lines;
      b += 4 * lines;
      c += 4 * lines;
      d += 4 * lines;
    }
  }
  storeEight(to, a0, a1);
  storeEight(toB, b0, b1);
  storeEight(toC, c0, c1);
  storeEight(toD, d0, d1);
}

/** Two rows of x by sixteen columns. */
export function addStrip2<E>(
  to: usize,
  toStride: usize,
  x: usize,
  xStride: usize,
  line: usize,
  lineBytes: usize,
  depth: usize,
): void {
  const element = changetype<E>(0);
  const toB = to + toStride;
  let a0 = v128.load(to),
    a1 = v128.load(to, 16),
    a2 = v128.load(to, 32),
    a3 = v128.load(to, 48);
  let b0 = v128.load(toB),
    b1 = v128.load(toB, 16),
    b2 = v128.load(toB, 32),
    b3 = v128.load(toB, 48);
  const end = x + 4 * depth;
  do {
    const a = v128.load32_splat(x);
    const b = v128.load32_splat(x + xStride);
    let four = element.read(line, 0);
    a0 = madd(a, four, a0);
    b0 = madd(b, four, b0);
    four = element.read(line, 1);
    a1 = madd(a, four, a1);
    b1 = madd(b, four, b1);
    four = element.read(line + 8 * element.bytes, 0);
    a2 = madd(a, four, a2);
    b2 = madd(b, four, b2);
    four = element.read(line + 8 * element.bytes, 1);
    a3 = madd(a, four, a3);
    b3 = madd(b, four, b3);
    line += lineBytes;
    x += 4;
  } while (x !== end);
  storeEight(to, a0, a1);
  storeEight(to + 32, a2, a3);
  storeEight(toB, b0, b1);
  storeEight(toB + 32, b2, b3);
}

/** One row of x by four runs of eight columns, which lie `runBytes` apart. */
export function addStrip1<E>(to: usize, x: usize, line: usize, lineBytes: usize, runBytes: usize, depth: usize): void {
  const element = changetype<E>(0);
  let a0 = v128.load(to),
    a1 = v128.load(to, 16),
    b0 = v128.load(to, 32),
    b1 = v128.load(to, 48);
  let c0 = v128.load(to, 64),
    c1 = v128.load(to, 80),
    d0 = v128.load(to, 96),
    d1 = v128.load(to, 112);
  let largest = i16x8.splat(0);
  const end = x + 4 * depth;
  do {
    const value = v128.load32_splat(x);
    a0 = madd(value, element.read(line, 0), a0);
    a1 = madd(value, element.read(line, 1), a1);
    b0 = madd(value, element.read(line + runBytes, 0), b0);
    b1 = madd(value, element.read(line + runBytes, 1), b1);
    c0 = madd(value, element.read(line + 2 * runBytes, 0), c0);
    c1 = madd(value, element.read(line + 2 * runBytes, 1), c1);
    d0 = madd(value, element.read(line + 3 * runBytes, 0), d0);
    d1 = madd(value, element.read(line + 3 * runBytes, 1), d1);
    if (element instanceof QuickF16) {
      largest = largestCodes(largestCodes(largest, line), line + runBytes);
      largest = largestCodes(largestCodes(largest, line + 2 * runBytes), line + 3 * runBytes);
    }
    line += lineBytes;
    x += 4;
  } while (x !== end);
  flagNonFiniteCodes(largest);
  storeEight(to, a0, a1);
  storeEight(to + 32, b0, b1);
  storeEight(to + 64, c0, c1);
  storeEight(to + 96, d0, d1);
}
