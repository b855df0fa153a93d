// A state is in strips of 16 columns, row after row; in fp8, a head's strip ends with its columns' scales.
// The ops work in f32, so a narrower state is widened for each row, and narrowed again.
import { E4M3_MAX, Format, fromE4M3, fromF16, loadBytes, storeBytes, toBF16, toE4M3, toF16 } from "./floats";
import { flagNonFinite, within } from "./simd";

const STRIP: usize = 16;
export const STRIP_BYTES: usize = 4 * STRIP;

export function widenState(to: usize, from: usize, columns: usize, height: usize, scaled: bool, format: Format): void {
  const count = height * STRIP;
  for (let column: usize = 0; column < columns; column += STRIP, to += 4 * count) {
    if (format === Format.FP8) {
      for (let at: usize = 0; at < count; at += 4) {
        const scales = scaled ? v128.load(from + count + 4 * (at % STRIP)) : f32x4.splat(1);
        v128.store(to + 4 * at, f32x4.mul(fromE4M3(loadBytes(from + at)), scales));
      }
      from += count + (scaled ? STRIP_BYTES : 0);
    } else {
      for (let at: usize = 0; at < count; at += 4) {
        const words = i32x4.shl(v128.load16x4_u(from + 2 * at), 16);
        v128.store(to + 4 * at, format === Format.F16 ? fromF16(words) : words);
      }
      from += 2 * count;
    }
  }
}

/** Narrows four columns of a strip. Those that `real` leaves out are padding, into which the ops spill anything. */
/* @inline */ function narrowColumns(
  to: usize,
  from: usize,
  count: usize,
  real: v128,
  scaled: bool,
  format: Format,
  first: usize,
): void {
  // Compared as integers, a NaN is the largest magnitude of all.
  let largest = i32x4.splat(0);
  for (let at = first; at < count; at += STRIP) largest = i32x4.max_s(largest, f32x4.abs(v128.load(from + 4 * at)));
  largest = v128.and(largest, real);
  if (v128.any_true(i32x4.ge_s(largest, i32x4.splat(0x7f7f8000)))) flagNonFinite();
  let divisors = f32x4.splat(1);
  if (scaled) {
    const scales = f32x4.div(largest, f32x4.splat(E4M3_MAX));
    v128.store(to + count + 4 * first, scales);
    divisors = v128.bitselect(scales, divisors, f32x4.gt(scales, f32x4.splat(0)));
  }
  for (let at = first; at < count; at += STRIP) {
    const values = v128.and(v128.load(from + 4 * at), real);
    if (format === Format.FP8) storeBytes(to + at, toE4M3(f32x4.div(values, divisors)));
    else {
      const codes = format === Format.F16 ? toF16(values) : toBF16(values);
      v128.store64_lane(to + 2 * at, i16x8.narrow_i32x4_u(codes, codes), 0);
    }
  }
}

export function narrowState(to: usize, from: usize, columns: usize, height: usize, scaled: bool, format: Format): void {
  const count = height * STRIP;
  const stripBytes = count * (format === Format.FP8 ? 1 : 2) + (scaled ? STRIP_BYTES : 0);
  for (let column: usize = 0; column < columns; column += 4) {
    const real = within(i32x4.splat(-1), 4 * (columns - column), i32x4.splat(0));
    const strip = column / STRIP;
    narrowColumns(to + strip * stripBytes, from + 4 * strip * count, count, real, scaled, format, column % STRIP);
  }
}
