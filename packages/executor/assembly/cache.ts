// One head's share of a cache page is made of blocks whose lines are 32 wide. First the keys, a line for each
// dimension with the page's positions across it; then the values, a block for every 32 dimensions with a line for each
// position. So scores and weighted values are the same product, with no sum across lanes, for any size of head.
import { F32, FiniteF16, pairedSlot, toF16 } from "./floats";
import { within } from "./simd";

/** Positions in a page, and values in a line. */
export const LINE: usize = 32;

@inline function loadWithin(from: usize, dimension: usize, headDim: usize): v128 {
  if (dimension >= headDim) return f32x4.splat(0);
  return within(v128.load(from + 4 * dimension), 4 * (headDim - dimension), f32x4.splat(0));
}

@inline function storeDown<Item>(to: usize, words: v128, lines: usize): void {
  const lineBytes = LINE * sizeof<Item>();
  store<Item>(to, <Item>i32x4.extract_lane(words, 0));
  if (lines > 1) store<Item>(to + lineBytes, <Item>i32x4.extract_lane(words, 1));
  if (lines > 2) store<Item>(to + 2 * lineBytes, <Item>i32x4.extract_lane(words, 2));
  if (lines > 3) store<Item>(to + 3 * lineBytes, <Item>i32x4.extract_lane(words, 3));
}

@inline function writeHead<E>(head: usize, position: usize, key: usize, value: usize, headDim: usize): void {
  const bytes = changetype<E>(0).bytes;
  const lineBytes = LINE * bytes;
  for (let dimension: usize = 0; dimension < headDim; dimension += 4) {
    const line = head + dimension * lineBytes;
    const four = loadWithin(key, dimension, headDim);
    if (bytes === 4) storeDown<u32>(line + 4 * position, four, headDim - dimension);
    else storeDown<u16>(line + 2 * pairedSlot(position), toF16(four), headDim - dimension);
  }
  const values = head + (headDim + position) * lineBytes;
  for (let dimension: usize = 0; dimension < headDim; dimension += 8) {
    const to = values + (dimension / LINE) * LINE * lineBytes + (dimension % LINE) * bytes;
    const first = loadWithin(value, dimension, headDim);
    const last = loadWithin(value, dimension + 4, headDim);
    if (bytes === 4) {
      v128.store(to, first);
      v128.store(to, last, 16);
    } else v128.store(to, v128.or(toF16(first), i32x4.shl(toF16(last), 16)));
  }
}

/** Stores one head's key and value at a position within a page. */
export function writeCache(
  head: usize,
  position: usize,
  key: usize,
  value: usize,
  headDim: usize,
  elementBytes: usize,
): void {
  if (elementBytes === 4) writeHead<F32>(head, position, key, value, headDim);
  else writeHead<FiniteF16>(head, position, key, value, headDim);
}
