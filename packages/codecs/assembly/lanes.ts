// Arithmetic on four f32 lanes, under names short enough to write formulas with.

export function all(value: f32): v128 {
  return f32x4.splat(value);
}

export function add(a: v128, b: v128): v128 {
  return f32x4.add(a, b);
}

export function sub(a: v128, b: v128): v128 {
  return f32x4.sub(a, b);
}

export function mul(a: v128, b: v128): v128 {
  return f32x4.mul(a, b);
}

export function div(a: v128, b: v128): v128 {
  return f32x4.div(a, b);
}

/** `sum`, plus `lanes` times the f32 at `share`. */
export function addShare(sum: v128, share: usize, lanes: v128): v128 {
  return add(sum, mul(v128.load32_splat(share), lanes));
}

/** NaN becomes `low`. */
export function clamp(value: v128, low: v128, high: v128): v128 {
  return f32x4.pmin(high, f32x4.pmax(low, value));
}

export function where(condition: v128, then: v128, otherwise: v128): v128 {
  return v128.bitselect(then, otherwise, condition);
}

export function first(lanes: v128): f32 {
  return f32x4.extract_lane(lanes, 0);
}

function swapPairs(lanes: v128): v128 {
  return f32x4.shuffle(lanes, lanes, 2, 3, 0, 1);
}

function swapNeighbours(lanes: v128): v128 {
  return f32x4.shuffle(lanes, lanes, 1, 0, 3, 2);
}

export function sumOf(lanes: v128): f32 {
  const pairs = add(lanes, swapPairs(lanes));
  return first(add(pairs, swapNeighbours(pairs)));
}

export function leastOf(lanes: v128): f32 {
  const pairs = f32x4.pmin(lanes, swapPairs(lanes));
  return first(f32x4.pmin(pairs, swapNeighbours(pairs)));
}

export function greatestOf(lanes: v128): f32 {
  const pairs = f32x4.pmax(lanes, swapPairs(lanes));
  return first(f32x4.pmax(pairs, swapNeighbours(pairs)));
}

/** Interleaves four rows of `length` 32-bit words, so that vector i of `to` holds word i of each. */
export function interleave(from: usize, to: usize, length: usize): void {
  const row = length * 4;
  for (const end = from + row; from < end; from += 16, to += 64) {
    const a = v128.load(from);
    const b = v128.load(from + row);
    const c = v128.load(from + 2 * row);
    const d = v128.load(from + 3 * row);
    const abLow = f32x4.shuffle(a, b, 0, 4, 1, 5);
    const abHigh = f32x4.shuffle(a, b, 2, 6, 3, 7);
    const cdLow = f32x4.shuffle(c, d, 0, 4, 1, 5);
    const cdHigh = f32x4.shuffle(c, d, 2, 6, 3, 7);
    v128.store(to, i64x2.shuffle(abLow, cdLow, 0, 2));
    v128.store(to, i64x2.shuffle(abLow, cdLow, 1, 3), 16);
    v128.store(to, i64x2.shuffle(abHigh, cdHigh, 0, 2), 32);
    v128.store(to, i64x2.shuffle(abHigh, cdHigh, 1, 3), 48);
  }
}
