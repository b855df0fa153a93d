// Online-softmax attention, a page at a time, for all the queries that read one head of the cache: the heads of a
// group, over consecutive rows. A query's *state* is its weighted values so far, in whole lines, then the highest
// score and the sum of the weights.
import { LINE, widenHead } from "./cache";
import { scaleValues } from "./elementwise";
import { F32, FiniteF16, Format } from "./floats";
import { clear, exp, laneMax, laneSum, madd } from "./simd";
import { addStrip1, addStrip2, addStrip4 } from "./strips";

const SCORES_BYTES: usize = 4 * LINE;

@inline function valuesBytes(headDim: usize): usize {
  return 4 * ((headDim + LINE - 1) & ~(LINE - 1));
}

@inline function stateBytes(headDim: usize): usize {
  return valuesBytes(headDim) + 16;
}

/** to[rows][32] += x[rows][depth] · block[depth][32] */
function addBlock<E>(
  to: usize,
  toStride: usize,
  x: usize,
  xStride: usize,
  rows: usize,
  block: usize,
  depth: usize,
): void {
  const bytes = changetype<E>(0).bytes;
  const lineBytes = LINE * bytes;
  for (; rows >= 4; rows -= 4, to += 4 * toStride, x += 4 * xStride) {
    for (let column: usize = 0; column < LINE; column += 8) {
      addStrip4<E>(to + 4 * column, toStride, x, xStride, block + column * bytes, lineBytes, depth);
    }
  }
  if (rows >= 2) {
    for (let column: usize = 0; column < LINE; column += 16) {
      addStrip2<E>(to + 4 * column, toStride, x, xStride, block + column * bytes, lineBytes, depth);
    }
  }
  if (rows % 2 === 1)
    addStrip1<E>(to + (rows - 1) * toStride, x + (rows - 1) * xStride, block, lineBytes, 8 * bytes, depth);
}

@inline function scalarExp(x: f32): f32 {
  return f32x4.extract_lane(exp(f32x4.splat(x)), 0);
}

/** Turns a page's scores, of which those from `first` to `end` count, into weights, and brings the state up to them. */
function weigh(scores: usize, first: i32, end: i32, state: usize, headDim: usize, gain: f32): void {
  const statistics = state + valuesBytes(headDim);
  if (first >= <i32>LINE) {
    clear(scores, SCORES_BYTES);
    return;
  }
  for (let key = 0; key < first; key++) store<f32>(scores + 4 * key, -Infinity);
  for (let key = max(end, 0); key < <i32>LINE; key++) store<f32>(scores + 4 * key, -Infinity);

  let highest = f32x4.splat(-Infinity);
  for (let at: usize = 0; at < SCORES_BYTES; at += 16) highest = f32x4.pmax(highest, v128.load(scores + at));
  const before = load<f32>(statistics);
  const now = max(before, laneMax(highest));
  let total = load<f32>(statistics, 4);
  if (now > before) {
    const shrink = scalarExp((before - now) * gain);
    scaleValues(state, state, valuesBytes(headDim), shrink);
    total *= shrink;
  }

  let sums = f32x4.splat(0);
  let at: usize = 0;
  do {
    const weights = exp(f32x4.mul(f32x4.sub(v128.load(scores + at), f32x4.splat(now)), f32x4.splat(gain)));
    sums = f32x4.add(sums, weights);
    v128.store(scores + at, f32x4.mul(weights, f32x4.splat(gain)));
    at += 16;
  } while (at < SCORES_BYTES);
  store<f32>(statistics, now);
  store<f32>(statistics, total + laneSum(sums), 4);
}

@inline function attendAs<E>(
  states: usize,
  q: usize,
  qStride: usize,
  rows: usize,
  group: usize,
  headDim: usize,
  scale: f32,
  position: usize,
  window: i32,
  firstKey: usize,
  endKey: usize,
  pages: usize,
  head: usize,
  pageBytes: usize,
  format: Format,
  scratch: usize,
): void {
  const element = changetype<E>(0);
  const lineBytes = LINE * element.bytes;
  const queries = rows * group;
  const stride = stateBytes(headDim);
  const scores = scratch;
  const scaled = scores + queries * SCORES_BYTES;
  // The cache reads low by the square of its gain. One gain goes into each product and one is applied after it, so
  // that neither side leaves the range of f32.
  for (let row: usize = 0; row < rows; row++) {
    scaleValues(scaled + 4 * row * group * headDim, q + row * qStride, 4 * group * headDim, scale * element.gain);
  }
  clear(states, queries * stride);
  for (let query: usize = 0; query < queries; query++)
    store<f32>(states + query * stride + valuesBytes(headDim), -Infinity);

  for (let key = firstKey; key < endKey; key += LINE) {
    let keys = head + load<usize>(pages + 4 * (key / LINE)) * pageBytes;
    if (format > Format.F16) keys = widenHead(scaled + 4 * queries * headDim, keys, headDim, format);
    clear(scores, queries * SCORES_BYTES);
    addBlock<E>(scores, SCORES_BYTES, scaled, 4 * headDim, queries, keys, headDim);
    for (let query: usize = 0; query < queries; query++) {
      const past = <i32>(position + query / group + 1 - key);
      const end = min(past, <i32>(endKey - key));
      weigh(scores + query * SCORES_BYTES, past - window, end, states + query * stride, headDim, element.gain);
    }
    for (let dimension: usize = 0; dimension < headDim; dimension += LINE) {
      const values = keys + (headDim + dimension) * lineBytes;
      addBlock<E>(states + 4 * dimension, stride, scores, SCORES_BYTES, queries, values, min(endKey - key, LINE));
    }
  }
  for (let state = states; state < states + queries * stride; state += stride) {
    scaleValues(state, state, valuesBytes(headDim) + 4, element.gain);
  }
}

/**
 * Leaves a state for each query, over the keys from `firstKey` (the start of a page, of which the first row can see some) to
 * `endKey`. `position` is the first row's, `pages` its block table, and `head` where page 0 holds this head. A row
 * sees at most `window` keys.
 */
export function attend(
  states: usize,
  q: usize,
  qStride: usize,
  rows: usize,
  group: usize,
  headDim: usize,
  scale: f32,
  position: usize,
  window: i32,
  firstKey: usize,
  endKey: usize,
  pages: usize,
  head: usize,
  pageBytes: usize,
  format: Format,
  scratch: usize,
): void {
  if (format !== Format.F16) {
    attendAs<F32>(
      states,
      q,
      qStride,
      rows,
      group,
      headDim,
      scale,
      position,
      window,
      firstKey,
      endKey,
      pages,
      head,
      pageBytes,
      format,
      scratch,
    );
  } else {
    attendAs<FiniteF16>(
      states,
      q,
      qStride,
      rows,
      group,
      headDim,
      scale,
      position,
      window,
      firstKey,
      endKey,
      pages,
      head,
      pageBytes,
      format,
      scratch,
    );
  }
}

/** Writes the results of one row's `group` queries. Each has `parts` states, a group apart, over different keys. */
export function finishAttention(y: usize, states: usize, parts: usize, group: usize, headDim: usize): void {
  const stride = stateBytes(headDim);
  const toStatistics = valuesBytes(headDim);
  for (const end = states + group * stride; states < end; states += stride, y += 4 * headDim) {
    let total = load<f32>(states + toStatistics, 4);
    let highest = load<f32>(states + toStatistics);
    for (let part: usize = 1; part < parts; part++) {
      const other = states + part * group * stride;
      const otherHighest = load<f32>(other + toStatistics);
      const now = max(highest, otherHighest);
      const ours = f32x4.splat(scalarExp(highest - now));
      const theirs = f32x4.splat(scalarExp(otherHighest - now));
      for (let at: usize = 0; at < toStatistics; at += 16) {
        v128.store(states + at, madd(v128.load(other + at), theirs, f32x4.mul(v128.load(states + at), ours)));
      }
      total = total * f32x4.extract_lane(ours, 0) + load<f32>(other + toStatistics, 4) * f32x4.extract_lane(theirs, 0);
      highest = now;
    }
    scaleValues(y, states, 4 * headDim, 1 / total);
  }
}
