// What every kernel shares. A load may run past the end of its data, since memory is padded; a store never does.
// Hot loops test at their end: V8 moves nothing out of one that tests first, neither a constant nor a square root.

/** Rows of a matrix that are interleaved, and so the outputs that a matmul yields at once: two vectors. */
export const TILE_ROWS: usize = 8;
export const TILE_BYTES: usize = 4 * TILE_ROWS;

/** Every instance would reset a static variable, so the flag has a fixed address. */
const NON_FINITE_FLAG: usize = 16;

/* @inline */ export function flagNonFinite(): void {
  store<i32>(NON_FINITE_FLAG, 1);
}

/** Whether a kernel has met an infinity or a NaN since the last call. */
export function takeNonFinite(): bool {
  const flagged = load<i32>(NON_FINITE_FLAG) !== 0;
  store<i32>(NON_FINITE_FLAG, 0);
  return flagged;
}

/** a·b + c */
/* @inline */ export function madd(a: v128, b: v128, c: v128): v128 {
  if (ASC_FEATURE_RELAXED_SIMD) return f32x4.relaxed_madd(a, b, c);
  return f32x4.add(f32x4.mul(a, b), c);
}

/**
 * `value`, but not before `earlier` is computed: a shuffle that moves nothing, for which engines emit no instruction.
 * Given straight code, Node 20's V8 puts every load first and spills what it loaded. A chain of these, longer
 * than the run of loads, keeps each load beside its use.
 */
/* @inline */ export function after(earlier: v128, value: v128): v128 {
  return i64x2.shuffle(value, earlier, 0, 1);
}

/** The bytes of `table` at indices of 0 to 15, and zeros for negative ones. */
/* @inline */ export function pick(table: v128, indices: v128): v128 {
  if (ASC_FEATURE_RELAXED_SIMD) return i8x16.relaxed_swizzle(table, indices);
  return i8x16.swizzle(table, indices);
}

/** Keeps the lanes that lie within `bytesLeft`, and gives the rest those of `filler`. */
/* @inline */ export function within(values: v128, bytesLeft: usize, filler: v128): v128 {
  if (bytesLeft >= 16) return values;
  return v128.bitselect(values, filler, i32x4.lt_s(i32x4(0, 4, 8, 12), i32x4.splat(<i32>bytesLeft)));
}

/** Stores the lanes that lie within `bytesLeft`, which is at least one lane's worth. */
/* @inline */ export function storeWithin(to: usize, values: v128, bytesLeft: usize): void {
  if (bytesLeft >= 16) {
    v128.store(to, values);
    return;
  }
  v128.store32_lane(to, values, 0);
  if (bytesLeft > 4) v128.store32_lane(to, values, 1, 4);
  if (bytesLeft > 8) v128.store32_lane(to, values, 2, 8);
}

/* @inline */ export function storeEight(to: usize, first: v128, last: v128): void {
  v128.store(to, first);
  v128.store(to, last, 16);
}

/* @inline */ export function evenBytes(bytes: v128): v128 {
  return i16x8.shr_s(i16x8.shl(bytes, 8), 8);
}

/* @inline */ export function oddBytes(bytes: v128): v128 {
  return i16x8.shr_s(bytes, 8);
}

/* @inline */ export function swapHalves(values: v128): v128 {
  return i32x4.shuffle(values, values, 2, 3, 0, 1);
}

/* @inline */ export function swapNeighbours(values: v128): v128 {
  return i32x4.shuffle(values, values, 1, 0, 3, 2);
}

/* @inline */ export function laneSum(values: v128): f32 {
  const pairs = f32x4.add(values, swapHalves(values));
  return f32x4.extract_lane(f32x4.add(pairs, swapNeighbours(pairs)), 0);
}

/* @inline */ export function laneMax(values: v128): f32 {
  const pairs = f32x4.pmax(values, swapHalves(values));
  return f32x4.extract_lane(f32x4.pmax(pairs, swapNeighbours(pairs)), 0);
}

/** eˣ within a few ulp. It is 0 below −87.7 and infinite above 88.4, and NaN stays NaN. */
/* @inline */ export function exp(x: v128): v128 {
  const clamped = f32x4.pmin(f32x4.pmax(x, f32x4.splat(-88)), f32x4.splat(89));
  // Adding 1.5·2²³ rounds to an integer, which lands in the low bits together with the exponent's bias.
  const rounder = f32x4.splat(12582912 + 127);
  const biased = madd(clamped, f32x4.splat(<f32>Math.LOG2E), rounder);
  const twos = f32x4.sub(biased, rounder);
  // ln 2 in two parts, the first short enough for its product to be exact.
  const rest = madd(twos, f32x4.splat(2.1219444e-4), madd(twos, f32x4.splat(-0.693359375), clamped));
  let series = madd(f32x4.splat(1.0 / 5040), rest, f32x4.splat(1.0 / 720));
  series = madd(series, rest, f32x4.splat(1.0 / 120));
  series = madd(series, rest, f32x4.splat(1.0 / 24));
  series = madd(series, rest, f32x4.splat(1.0 / 6));
  series = madd(series, rest, f32x4.splat(0.5));
  series = madd(series, rest, f32x4.splat(1));
  series = madd(series, rest, f32x4.splat(1));
  return f32x4.mul(series, i32x4.shl(biased, 23));
}

/** Rounds `bytes` up to whole vectors. */
export function clear(to: usize, bytes: usize): void {
  // `memory.fill` would call out of the generated code.
  const end = to + bytes;
  for (; to + 64 <= end; to += 64) {
    /* @unroll */ for (let vector = 0; vector < 4; vector++) {
      v128.store(to, f32x4.splat(0), 16 * vector);
    }
  }
  for (; to < end; to += 16) v128.store(to, f32x4.splat(0));
}

export function copy(to: usize, from: usize, bytes: usize): void {
  const end = to + bytes;
  for (; to + 32 <= end; to += 32, from += 32) storeEight(to, v128.load(from), v128.load(from, 16));
  for (; to < end; to += 16, from += 16) storeWithin(to, v128.load(from), end - to);
}

/** Gives each run of `size` among `count` values `times` over. */
export function repeat(y: usize, x: usize, count: usize, size: usize, times: usize): void {
  for (const end = x + 4 * count; x < end; x += 4 * size) {
    for (let time: usize = 0; time < times; time++, y += 4 * size) copy(y, x, 4 * size);
  }
}
