// One head's share of a cache page is made of blocks whose lines are 32 wide. First the keys, a line for each
// dimension with the page's positions across it; then the values, a block for every 32 dimensions with a line for each
// position. So scores and weighted values are the same matmul, with no sum across lanes, for any size of head.
// With a byte for each value, scales follow: a line for each run of the keys' dimensions, then of the values'.
import {
  E4M3_MAX,
  F16,
  F32,
  FiniteF16,
  Format,
  fromE4M3,
  loadBytes,
  pairedSlot,
  QuickF16,
  storeBytes,
  toE4M3,
  toF16,
} from "./floats";
import { nearestIntegers } from "./quantize";
import { flagNonFinite, laneMax, storeEight, within } from "./simd";

/** Positions in a page, and values in a line. */
export const LINE: usize = 32;

/* @inline */ function loadWithin(from: usize, dimension: usize, headDim: usize): v128 {
  if (dimension >= headDim) return f32x4.splat(0);
  return within(v128.load(from + 4 * dimension), 4 * (headDim - dimension), f32x4.splat(0));
}

/* @inline */ function storeDown<Item>(to: usize, words: v128, lines: usize): void {
  const lineBytes = LINE * sizeof<Item>();
  store<Item>(to, <Item>i32x4.extract_lane(words, 0));
  if (lines > 1) store<Item>(to + lineBytes, <Item>i32x4.extract_lane(words, 1));
  if (lines > 2) store<Item>(to + 2 * lineBytes, <Item>i32x4.extract_lane(words, 2));
  if (lines > 3) store<Item>(to + 3 * lineBytes, <Item>i32x4.extract_lane(words, 3));
}

/* @inline */ function writeHead<E>(
  head: usize,
  position: usize,
  key: usize,
  value: usize,
  headDim: usize,
  valueDim: usize,
): void {
  const bytes = changetype<E>(0).bytes;
  const lineBytes = LINE * bytes;
  let dimension: usize = 0;
  do {
    const line = head + dimension * lineBytes;
    const four = loadWithin(key, dimension, headDim);
    if (bytes === 4) storeDown<u32>(line + 4 * position, four, headDim - dimension);
    else storeDown<u16>(line + 2 * pairedSlot(position), toF16(four), headDim - dimension);
    dimension += 4;
  } while (dimension < headDim);
  const values = head + (headDim + position) * lineBytes;
  for (let dimension: usize = 0; dimension < valueDim; dimension += 8) {
    const to = values + (dimension / LINE) * LINE * lineBytes + (dimension % LINE) * bytes;
    const first = loadWithin(value, dimension, valueDim);
    const last = loadWithin(value, dimension + 4, valueDim);
    if (bytes === 4) {
      v128.store(to, first);
      v128.store(to, last, 16);
    } else v128.store(to, v128.or(toF16(first), i32x4.shl(toF16(last), 16)));
  }
}

/** The dimensions that share a scale: an f32 in fp8, and an f16 in q8_0. */
/* @inline */ function runOf(format: Format): usize {
  return format === Format.FP8 ? 2 * LINE : LINE;
}

/** The line with the scales of a dimension of the keys (`part` 0) or the values (1). */
/* @inline */ function scaleLine(
  head: usize,
  headDim: usize,
  valueDim: usize,
  dimension: usize,
  part: usize,
  format: Format,
): usize {
  const codeLines = headDim + ((valueDim + LINE - 1) & ~(LINE - 1));
  const keyScaleBytes = 2 * ((headDim + 2 * LINE - 1) & ~(2 * LINE - 1));
  return head + codeLines * LINE + part * keyScaleBytes + (dimension / runOf(format)) * 2 * runOf(format);
}

function writeScaled(
  head: usize,
  position: usize,
  row: usize,
  headDim: usize,
  valueDim: usize,
  part: usize,
  format: Format,
): void {
  const size = part === 0 ? headDim : valueDim;
  for (let first: usize = 0; first < size; first += runOf(format)) {
    const end = min(first + runOf(format), size);
    let largest = f32x4.splat(0);
    for (let dimension = first; dimension < end; dimension += 4) {
      const sizes = f32x4.abs(loadWithin(row, dimension, size));
      if (!i32x4.all_true(f32x4.lt(sizes, f32x4.splat(Infinity)))) flagNonFinite();
      largest = f32x4.pmax(largest, sizes);
    }
    const scale = laneMax(largest) / (format === Format.FP8 ? E4M3_MAX : 127);
    const scales = scaleLine(head, headDim, valueDim, first, part, format);
    if (format === Format.FP8) store<f32>(scales + 4 * position, scale);
    else v128.store16_lane(scales + 2 * pairedSlot(position), toF16(f32x4.splat(scale)), 0);

    const divisor = f32x4.splat(scale > 0 ? scale : 1);
    for (let dimension = first; dimension < end; dimension += 4) {
      const four = loadWithin(row, dimension, size);
      const codes = format === Format.FP8 ? toE4M3(f32x4.div(four, divisor)) : nearestIntegers(four, divisor);
      const across = dimension % LINE;
      if (part === 0) storeDown<u8>(head + dimension * LINE + position, codes, headDim - dimension);
      else storeBytes(head + (headDim + dimension - across + position) * LINE + across, codes);
    }
  }
}

/** Where a line of scales is as f32: at `to`, if it had to be converted. */
/* @inline */ function widenScales(to: usize, from: usize, format: Format): usize {
  if (format === Format.FP8) return from;
  const half = changetype<F16>(0);
  for (let at: usize = 0; at < 2 * LINE; at += 16)
    storeEight(to + 2 * at, half.read(from + at, 0), half.read(from + at, 1));
  return to;
}

/* @inline */ function widenCodes(to: usize, from: usize, scales: v128, format: Format): void {
  const codes = loadBytes(from);
  v128.store(to, f32x4.mul(format === Format.FP8 ? fromE4M3(codes) : f32x4.convert_i32x4_s(codes), scales));
}

/** Writes a head's share of a q8_0 or fp8 page as f32 would have it, after one spare line. Returns where it starts. */
export function widenHead(spare: usize, head: usize, headDim: usize, valueDim: usize, format: Format): usize {
  const to = spare + 4 * LINE;
  for (let first: usize = 0; first < headDim; first += LINE) {
    const scales = widenScales(spare, scaleLine(head, headDim, valueDim, first, 0, format), format);
    for (let column: usize = 0; column < LINE; column += 4) {
      const four = v128.load(scales + 4 * column);
      const end = min(first + LINE, headDim) * LINE;
      for (let at = first * LINE + column; at < end; at += LINE) widenCodes(to + 4 * at, head + at, four, format);
    }
  }
  for (let first: usize = 0; first < valueDim; first += LINE) {
    const scales = widenScales(spare, scaleLine(head, headDim, valueDim, first, 1, format), format);
    for (let position: usize = 0; position < LINE; position++) {
      const scale = v128.load32_splat(scales + 4 * position);
      const line = (headDim + first + position) * LINE;
      for (let at = line; at < line + LINE; at += 4) widenCodes(to + 4 * at, head + at, scale, format);
    }
  }
  return to;
}

/** Where a page's keys are as f32, in a cache that holds only keys: after one spare line, if they had to be converted. */
export function widenKeys(spare: usize, head: usize, headDim: usize, format: Format): usize {
  if (format === Format.F32) return head;
  if (format !== Format.F16) return widenHead(spare, head, headDim, 0, format);
  const to = spare + 4 * LINE;
  const half = changetype<QuickF16>(0);
  for (let at: usize = 0; at < 2 * LINE * headDim; at += 16) {
    storeEight(to + 2 * at, half.read(head + at, 0), half.read(head + at, 1));
  }
  return to;
}

/** Lays out `valueDim` lines of f32 keys as values. */
export function keysAsValues(to: usize, keys: usize, valueDim: usize): void {
  const lineBytes: usize = 4 * LINE;
  for (let dimension: usize = 0; dimension < valueDim; dimension += 4) {
    const across = dimension % LINE;
    for (let position: usize = 0; position < LINE; position += 4) {
      const from = keys + dimension * lineBytes + 4 * position;
      const a = v128.load(from);
      const b = v128.load(from + lineBytes);
      const c = v128.load(from + 2 * lineBytes);
      const d = v128.load(from + 3 * lineBytes);
      const lowAb = i32x4.shuffle(a, b, 0, 4, 1, 5);
      const lowCd = i32x4.shuffle(c, d, 0, 4, 1, 5);
      const highAb = i32x4.shuffle(a, b, 2, 6, 3, 7);
      const highCd = i32x4.shuffle(c, d, 2, 6, 3, 7);
      const at = to + (dimension - across + position) * lineBytes + 4 * across;
      v128.store(at, i32x4.shuffle(lowAb, lowCd, 0, 1, 4, 5));
      v128.store(at + lineBytes, i32x4.shuffle(lowAb, lowCd, 2, 3, 6, 7));
      v128.store(at + 2 * lineBytes, i32x4.shuffle(highAb, highCd, 0, 1, 4, 5));
      v128.store(at + 3 * lineBytes, i32x4.shuffle(highAb, highCd, 2, 3, 6, 7));
    }
  }
}

/** Stores one head's key and value at a position within a page. */
export function writeCache(
  head: usize,
  position: usize,
  key: usize,
  value: usize,
  headDim: usize,
  valueDim: usize,
  format: Format,
): void {
  if (format === Format.F32) writeHead<F32>(head, position, key, value, headDim, valueDim);
  else if (format === Format.F16) writeHead<FiniteF16>(head, position, key, value, headDim, valueDim);
  else {
    writeScaled(head, position, key, headDim, valueDim, 0, format);
    writeScaled(head, position, value, headDim, valueDim, 1, format);
  }
}
