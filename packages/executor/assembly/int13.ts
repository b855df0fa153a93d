// The matmul of `int13/g128` activations and float weights, which are rounded in the same way as they are used.
// A *run* is the 128 values that share a scale: the sum of their products just fits in 32 bits. A row of activations is
// a series of runs, each its 16-bit codes and then its scale. A tile becomes a *panel*: for each run, a word of two
// codes from each of its rows in turn, and then their scales. A last run may be short, and zeros fill it to a multiple of 8.
import { storeTotals, TOTALS_BYTES } from "./matmul";
import { nearestIntegers } from "./quantize";
import {
  after,
  clear,
  copy,
  flagNonFinite,
  madd,
  storeEight,
  swapHalves,
  swapNeighbours,
  TILE_BYTES,
  TILE_ROWS,
} from "./simd";

export const RUN_VALUES: usize = 128;
export const LARGEST_CODE: f32 = 4095;
export const RUN_BYTES: usize = 2 * RUN_VALUES + 16;

/* @inline */ function runsIn(width: usize): usize {
  return (width + RUN_VALUES - 1) / RUN_VALUES;
}

/* @inline */ function filled(width: usize): usize {
  return (width + 7) & ~7;
}

/* @inline */ export function int13RowBytes(width: usize): usize {
  return runsIn(width) * RUN_BYTES;
}

/* @inline */ export function panelBytes(columns: usize): usize {
  return (filled(columns) / 2 + runsIn(columns)) * TILE_BYTES;
}

/** Lane by lane, among vectors `step` bytes apart. Compared as integers, a NaN is the largest of all. */
function largestMagnitudes(from: usize, end: usize, step: usize): v128 {
  let largest = i32x4.splat(0);
  for (; from < end; from += step) largest = i32x4.max_s(largest, f32x4.abs(v128.load(from)));
  if (v128.any_true(i32x4.ge_s(largest, i32x4.splat(0x7f800000)))) flagNonFinite();
  return largest;
}

/** Values whose scale would be subnormal get the least normal one, so that no quotient passes the largest code. */
/* @inline */ function scalesFor(largest: v128): v128 {
  return f32x4.pmax(f32x4.div(largest, f32x4.splat(LARGEST_CODE)), i32x4.splat(1 << 23));
}

/** `spare` has room for a run of f32. */
export function quantizeInt13(to: usize, from: usize, width: usize, spare: usize): void {
  for (const end = from + 4 * width; from < end; from += 4 * RUN_VALUES, to += 16) {
    const count = min((end - from) / 4, RUN_VALUES);
    let run = from;
    if (count % 8 !== 0) {
      run = spare;
      clear(run, 4 * RUN_VALUES);
      copy(run, from, 4 * count);
    }
    const runEnd = run + 4 * filled(count);
    let largest = largestMagnitudes(run, runEnd, 16);
    largest = i32x4.max_s(largest, swapHalves(largest));
    const scale = scalesFor(i32x4.max_s(largest, swapNeighbours(largest)));
    for (; run < runEnd; run += 32, to += 16) {
      const first = nearestIntegers(v128.load(run), scale);
      v128.store(to, i16x8.narrow_i32x4_s(first, nearestIntegers(v128.load(run, 16), scale)));
    }
    v128.store(to, scale);
  }
}

/** Makes a panel of a tile of f32, which must have room after it for the zeros. */
export function makeInt13Panel(to: usize, tile: usize, columns: usize): void {
  clear(tile + columns * TILE_BYTES, (filled(columns) - columns) * TILE_BYTES);
  for (const end = tile + filled(columns) * TILE_BYTES; tile < end; ) {
    const runEnd = min(tile + RUN_VALUES * TILE_BYTES, end);
    for (let half: usize = 0; half < TILE_BYTES; half += 16) {
      const scales = scalesFor(largestMagnitudes(tile + half, runEnd, TILE_BYTES));
      let at = to + half;
      for (let from = tile + half; from < runEnd; from += 2 * TILE_BYTES, at += TILE_BYTES) {
        const even = v128.and(nearestIntegers(v128.load(from), scales), i32x4.splat(0xffff));
        v128.store(at, v128.or(even, i32x4.shl(nearestIntegers(v128.load(from, TILE_BYTES), scales), 16)));
      }
      v128.store(at, scales);
    }
    to += (runEnd - tile) / 2 + TILE_BYTES;
    tile = runEnd;
  }
}

/** to[4][8·count] += x[4][columns] · the `count` panels from `panel` on. */
export function addPanels(to: usize, toStride: usize, x: usize, panel: usize, columns: usize, count: usize): void {
  const xStride = int13RowBytes(columns);
  const bytes = panelBytes(columns);
  const toEnd = to + count * TILE_BYTES;
  let lastScales = panel + bytes - TILE_BYTES;
  let a = x;
  do {
    let value = i32x4.splat(0),
      a0 = value,
      a1 = value,
      b0 = value,
      b1 = value,
      c0 = value,
      c1 = value,
      d0 = value,
      d1 = value;
    const scales = min(panel + (RUN_VALUES / 2) * TILE_BYTES, lastScales);
    do {
      const b = a + xStride;
      const c = b + xStride;
      const d = c + xStride;
      /* @unroll */ for (let step = 0; step < 4; step++) {
        const first = v128.load(panel, 32 * step);
        const last = v128.load(panel, 32 * step + 16);
        value = after(after(d0, d1), v128.load32_splat(a, 4 * step));
        a0 = i32x4.add(a0, i32x4.dot_i16x8_s(value, first));
        a1 = i32x4.add(a1, i32x4.dot_i16x8_s(value, last));
        value = after(after(a0, a1), v128.load32_splat(b, 4 * step));
        b0 = i32x4.add(b0, i32x4.dot_i16x8_s(value, first));
        b1 = i32x4.add(b1, i32x4.dot_i16x8_s(value, last));
        value = after(after(b0, b1), v128.load32_splat(c, 4 * step));
        c0 = i32x4.add(c0, i32x4.dot_i16x8_s(value, first));
        c1 = i32x4.add(c1, i32x4.dot_i16x8_s(value, last));
        value = after(after(c0, c1), v128.load32_splat(d, 4 * step));
        d0 = i32x4.add(d0, i32x4.dot_i16x8_s(value, first));
        d1 = i32x4.add(d1, i32x4.dot_i16x8_s(value, last));
      }
      panel += 4 * TILE_BYTES;
      a += 16;
    } while (panel !== scales);
    addScaled(to, a0, a1, scales, a);
    addScaled(to + toStride, b0, b1, scales, a + xStride);
    addScaled(to + 2 * toStride, c0, c1, scales, a + 2 * xStride);
    addScaled(to + 3 * toStride, d0, d1, scales, a + 3 * xStride);
    panel += TILE_BYTES;
    a += 16;
    if (scales === lastScales) {
      lastScales += bytes;
      to += TILE_BYTES;
      a = x;
    }
  } while (to !== toEnd);
}

/** The scales are applied one by one, since their product could underflow. */
/* @inline */ function addScaled(to: usize, first: v128, last: v128, scales: usize, xScale: usize): void {
  const scale = v128.load(xScale);
  storeEight(
    to,
    madd(f32x4.mul(f32x4.convert_i32x4_s(first), v128.load(scales)), scale, v128.load(to)),
    madd(f32x4.mul(f32x4.convert_i32x4_s(last), v128.load(scales, 16)), scale, v128.load(to, 16)),
  );
}

/** With the arguments of matmul.ts, but for panels in place of tiles. It may read three rows past the last. */
export function multiplyInt13(
  y: usize,
  yStride: usize,
  x: usize,
  rows: usize,
  panel: usize,
  columns: usize,
  outputs: usize,
  totals: usize,
): void {
  for (let output: usize = 0; output < outputs; output += TILE_ROWS, y += TILE_BYTES, panel += panelBytes(columns)) {
    for (let row: usize = 0; row < rows; row += 4) {
      clear(totals, TOTALS_BYTES);
      addPanels(totals, TILE_BYTES, x + row * int13RowBytes(columns), panel, columns, 1);
      storeTotals(y + row * yStride, yStride, totals, min(rows - row, 4), outputs - output);
    }
  }
}
