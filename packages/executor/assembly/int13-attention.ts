// Attention in which every row sees every key, as two matmuls of int13.ts: the queries by the keys, and the softmax
// weights by the values. It takes a run of keys at a time from an f16 cache, and leaves the states of attention.ts.
import { stateBytes, valuesBytes } from "./attention";
import { LINE } from "./cache";
import { scaleValues } from "./elementwise";
import { QuickF16 } from "./floats";
import {
  addPanels,
  int13RowBytes,
  LARGEST_CODE,
  makeInt13Panel,
  panelBytes,
  quantizeInt13,
  RUN_BYTES,
  RUN_VALUES,
} from "./int13";
import { clear, exp, laneMax, laneSum, madd, storeEight, TILE_BYTES, TILE_ROWS } from "./simd";

const LINE_BYTES: usize = 2 * LINE;
const SCORES_BYTES: usize = 4 * RUN_VALUES;
/** These meet a run's keys, and then its values: the nearest cache does not hold both. */
const QUERIES_AT_ONCE: usize = 16;

/** Eight columns of the cache's lines, as a tile of f32. */
function expandLines(to: usize, from: usize, lines: usize): void {
  const half = changetype<QuickF16>(0);
  for (const end = to + lines * TILE_BYTES; to < end; to += TILE_BYTES, from += LINE_BYTES) {
    storeEight(to, half.read(from, 0), half.read(from, 1));
  }
}

/** The codes of 2ˣ, for an x of at most 0. The series is good to 3e-6, which is an eightieth of a code. */
/* @inline */ function codesOf(x: v128): v128 {
  const rounder = f32x4.splat(12582912);
  const clamped = f32x4.pmax(x, f32x4.splat(-32));
  const whole = f32x4.add(clamped, rounder);
  const rest = f32x4.sub(clamped, f32x4.sub(whole, rounder));
  let series = madd(f32x4.splat(LARGEST_CODE * 0.00958285), rest, f32x4.splat(LARGEST_CODE * 0.05590643));
  series = madd(series, rest, f32x4.splat(LARGEST_CODE * 0.24024099));
  series = madd(series, rest, f32x4.splat(LARGEST_CODE * 0.69312419));
  series = madd(series, rest, f32x4.splat(LARGEST_CODE));
  return i32x4.sub(f32x4.add(i32x4.add(series, i32x4.shl(whole, 23)), rounder), rounder);
}

/** Turns `count` scores, in powers of two, into a run of weights at `to`, and brings the state up to them. */
function weigh(to: usize, scores: usize, count: usize, state: usize, valueDim: usize): void {
  let end = scores + 4 * count;
  for (; (end - scores) % 32 !== 0; end += 4) store<f32>(end, -Infinity);
  let first = f32x4.splat(-Infinity);
  let last = first;
  for (let at = scores; at < end; at += 32) {
    first = f32x4.pmax(first, v128.load(at));
    last = f32x4.pmax(last, v128.load(at, 16));
  }
  const highest = laneMax(f32x4.pmax(first, last));
  let sums = i32x4.splat(0);
  do {
    first = codesOf(f32x4.sub(v128.load(scores), f32x4.splat(highest)));
    last = codesOf(f32x4.sub(v128.load(scores, 16), f32x4.splat(highest)));
    sums = i32x4.add(sums, i32x4.add(first, last));
    v128.store(to, i16x8.narrow_i32x4_s(first, last));
    to += 16;
    scores += 32;
  } while (scores !== end);

  const statistics = state + valuesBytes(valueDim);
  const before = load<f32>(statistics);
  const ratio = f32x4.extract_lane(exp(f32x4.splat(-abs(highest - before) * <f32>Math.LN2)), 0);
  let scale = ratio / LARGEST_CODE;
  if (highest > before) {
    scaleValues(state, state, valuesBytes(valueDim) + 8, ratio);
    store<f32>(statistics, highest);
    scale = 1 / LARGEST_CODE;
  }
  v128.store(to, f32x4.splat(scale));
  store<f32>(statistics, load<f32>(statistics, 4) + scale * laneSum(f32x4.convert_i32x4_s(sums)), 4);
}

/** With those arguments of `attend` that it has. `states` has room for whole fours of queries. */
export function attendInInt13(
  states: usize,
  q: usize,
  qStride: usize,
  rows: usize,
  group: usize,
  headDim: usize,
  valueDim: usize,
  scale: f32,
  endKey: usize,
  pages: usize,
  head: usize,
  scratch: usize,
): void {
  const queries = rows * group;
  const stride = stateBytes(valueDim);
  const queryBytes = int13RowBytes(headDim);
  const valueTiles = (valueDim + TILE_ROWS - 1) / TILE_ROWS;
  const scores = scratch;
  const weights = scores + QUERIES_AT_ONCE * SCORES_BYTES;
  const codes = weights + QUERIES_AT_ONCE * RUN_BYTES;
  const keys = codes + queries * queryBytes;
  const values = keys + (RUN_VALUES / TILE_ROWS) * panelBytes(headDim);
  const tile = values + valueTiles * panelBytes(RUN_VALUES);

  clear(states, queries * stride);
  for (let query: usize = 0; query < queries; query++) {
    const from = q + (query / group) * qStride + 4 * (query % group) * headDim;
    scaleValues(tile, from, 4 * headDim, scale * <f32>Math.LOG2E);
    quantizeInt13(codes + query * queryBytes, tile, headDim, scores);
    store<f32>(states + query * stride + valuesBytes(valueDim), -Infinity);
  }

  for (let firstKey: usize = 0; firstKey < endKey; firstKey += RUN_VALUES, pages += 4 * (RUN_VALUES / LINE)) {
    const count = min(endKey - firstKey, RUN_VALUES);
    const keyTiles = (count + TILE_ROWS - 1) / TILE_ROWS;
    for (let key: usize = 0; key < count; key += TILE_ROWS) {
      expandLines(tile, head + load<usize>(pages + 4 * (key / LINE)) + 2 * (key % LINE), headDim);
      makeInt13Panel(keys + (key / TILE_ROWS) * panelBytes(headDim), tile, headDim);
    }
    for (let dimension: usize = 0; dimension < valueDim; dimension += TILE_ROWS) {
      const across = dimension % LINE;
      const column = head + (headDim + dimension - across) * LINE_BYTES + 2 * across;
      for (let key: usize = 0; key < count; key += LINE) {
        expandLines(tile + key * TILE_BYTES, column + load<usize>(pages + 4 * (key / LINE)), LINE);
      }
      makeInt13Panel(values + (dimension / TILE_ROWS) * panelBytes(count), tile, count);
    }

    for (let first: usize = 0; first < queries; first += QUERIES_AT_ONCE) {
      const some = min(queries - first, QUERIES_AT_ONCE);
      const state = states + first * stride;
      clear(scores, QUERIES_AT_ONCE * SCORES_BYTES);
      for (let query: usize = 0; query < some; query += 4) {
        addPanels(
          scores + query * SCORES_BYTES,
          SCORES_BYTES,
          codes + (first + query) * queryBytes,
          keys,
          headDim,
          keyTiles,
        );
      }
      for (let query: usize = 0; query < some; query++) {
        weigh(weights + query * RUN_BYTES, scores + query * SCORES_BYTES, count, state + query * stride, valueDim);
      }
      for (let query: usize = 0; query < some; query += 4) {
        addPanels(state + query * stride, stride, weights + query * RUN_BYTES, values, count, valueTiles);
      }
    }
  }
}
