// Online-softmax attention, a page at a time, for all the queries that read one head of the cache: the heads of a
// group, over consecutive rows. A query's *state* is its weighted values so far, in whole lines, then the highest
// score and the sum of the weights.
import { keysAsValues, LINE, widenHead, widenKeys } from "./cache";
import { scaleValues } from "./elementwise";
import { expandFloats } from "./expand";
import { F32, FiniteF16, Format } from "./floats";
import { clear, exp, laneMax, laneSum, madd } from "./simd";
import { addStrip1, addStrip2, addStrip4 } from "./strips";

export const SCORES_BYTES: usize = 4 * LINE;

/* @inline */ export function valuesBytes(valueDim: usize): usize {
  return 4 * ((valueDim + LINE - 1) & ~(LINE - 1));
}

/* @inline */ export function stateBytes(valueDim: usize): usize {
  return valuesBytes(valueDim) + 16;
}

/** to[rows][32] += x[rows][depth] · block[depth][32] */
export function addBlock<E>(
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
      addStrip4<E>(to + 4 * column, toStride, x, xStride, 4, block + column * bytes, lineBytes, depth);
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

/** From this many rows on, it pays to convert a block of 16-bit floats once, and not in every strip. */
const SHARING_ROWS: usize = 8;

/** As `addBlock`, with the same bits. `spare` has room for the block in f32. */
/* @inline */ function addShared<E>(
  to: usize,
  toStride: usize,
  x: usize,
  xStride: usize,
  rows: usize,
  block: usize,
  depth: usize,
  spare: usize,
): void {
  if (changetype<E>(0).bytes === 4 || rows < SHARING_ROWS) addBlock<E>(to, toStride, x, xStride, rows, block, depth);
  else {
    expandFloats<E>(spare, block, (depth * LINE) / 8);
    addBlock<F32>(to, toStride, x, xStride, rows, spare, depth);
  }
}

/* @inline */ function scalarExp(x: f32): f32 {
  return f32x4.extract_lane(exp(f32x4.splat(x)), 0);
}

/** softcap·tanh(score / softcap), for scores that read low by `gain`. */
function cap(scores: usize, bytes: usize, softcap: f32, gain: f32): void {
  const one = f32x4.splat(1);
  for (let at = scores; at < scores + bytes; at += 16) {
    const score = v128.load(at);
    const small = exp(f32x4.mul(f32x4.abs(score), f32x4.splat((-2 * gain) / softcap)));
    const size = f32x4.mul(f32x4.div(f32x4.sub(one, small), f32x4.add(one, small)), f32x4.splat(softcap / gain));
    v128.store(at, v128.or(size, v128.and(score, i32x4.splat(1 << 31))));
  }
}

/** Adds a head's bias for each key's distance from the query, which is at `own` in the page. */
function addBias(scores: usize, own: i32, biases: usize, radius: i32, gain: f32): void {
  const inverse = f32x4.splat(1 / gain);
  for (let key = 0; key < <i32>LINE; key += 4) {
    const first = key - own + radius;
    let bias = f32x4.splat(0);
    if (first >= 0 && first + 3 <= 2 * radius) bias = v128.load(biases + 4 * first);
    else {
      bias = v128.load32_splat(biases + 4 * min(max(first, 0), 2 * radius));
      bias = v128.load32_lane(biases + 4 * min(max(first + 1, 0), 2 * radius), bias, 1);
      bias = v128.load32_lane(biases + 4 * min(max(first + 2, 0), 2 * radius), bias, 2);
      bias = v128.load32_lane(biases + 4 * min(max(first + 3, 0), 2 * radius), bias, 3);
    }
    v128.store(scores + 4 * key, madd(bias, inverse, v128.load(scores + 4 * key)));
  }
}

/** Turns a page's scores, of which those from `first` to `end` count, into weights, and brings the state up to them. */
function weigh(scores: usize, first: i32, end: i32, state: usize, valueDim: usize, gain: f32): void {
  const statistics = state + valuesBytes(valueDim);
  if (first >= <i32>LINE) {
    clear(scores, SCORES_BYTES);
    return;
  }
  for (let key = 0; key < first; key++) store<f32>(scores + 4 * key, -Infinity);
  for (let key = max(end, 0); key < <i32>LINE; key++) store<f32>(scores + 4 * key, -Infinity);

  let highest = f32x4.splat(-Infinity);
  /* @unroll */ for (let vector = 0; vector < 8; vector++) {
    highest = f32x4.pmax(highest, v128.load(scores, 16 * vector));
  }
  const before = load<f32>(statistics);
  const now = max(before, laneMax(highest));
  let total = load<f32>(statistics, 4);
  if (now > before) {
    const shrink = scalarExp((before - now) * gain);
    scaleValues(state, state, valuesBytes(valueDim), shrink);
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

/** A bit for each position of the page at `key` that a row sees: in one of its chosen blocks, or past its last whole one. */
function selectedIn(key: usize, position: usize, chosen: usize, count: usize, block: usize): u32 {
  const whole = (position + 1) / block;
  const listed = min(whole, count);
  let index: usize = 0;
  for (let end = listed; index < end; ) {
    const middle = (index + end) / 2;
    if (<usize>load<f32>(chosen + 4 * middle) < key / block) index = middle + 1;
    else end = middle;
  }
  let bits: u32 = 0;
  for (; index <= listed; index++) {
    const first = block * (index < listed ? <usize>load<f32>(chosen + 4 * index) : whole);
    if (first >= key + LINE) break;
    const end = min(min(first + block, position + 1), key + LINE);
    for (let at = max(first, key); at < end; at++) bits |= 1 << (<u32>(at - key));
  }
  return bits;
}

/** Puts each row's `selectedIn` at `masks`, and says whether any sees something. */
function selectRows(
  masks: usize,
  rows: usize,
  key: usize,
  position: usize,
  chosen: usize,
  count: usize,
  block: usize,
): bool {
  let any: u32 = 0;
  for (let row: usize = 0; row < rows; row++) {
    const bits = selectedIn(key, position + row, chosen + 4 * row * count, count, block);
    store<u32>(masks + 4 * row, bits);
    any |= bits;
  }
  return any !== 0;
}

function hideUnselected(scores: usize, bits: u32): void {
  for (let key: u32 = 0; key < <u32>LINE; key++) if (((bits >> key) & 1) === 0) store<f32>(scores + 4 * key, -Infinity);
}

/* @inline */ function attendAs<E>(
  states: usize,
  q: usize,
  qStride: usize,
  rows: usize,
  group: usize,
  headDim: usize,
  valueDim: usize,
  scale: f32,
  softcap: f32,
  biases: usize,
  radius: i32,
  position: usize,
  before: i32,
  after: i32,
  firstKey: usize,
  endKey: usize,
  pages: usize,
  head: usize,
  format: Format,
  scratch: usize,
  latent: bool,
  chosen: usize,
  count: usize,
  block: usize,
): void {
  const element = changetype<E>(0);
  const lineBytes = LINE * element.bytes;
  const queries = rows * group;
  const stride = stateBytes(valueDim);
  const masks = scratch;
  const scores = masks + SCORES_BYTES;
  const scaled = scores + queries * SCORES_BYTES;
  // The cache reads low by the square of its gain. One gain goes into each matmul and one is applied after it, so
  // that neither side leaves the range of f32.
  for (let row: usize = 0; row < rows; row++) {
    scaleValues(scaled + 4 * row * group * headDim, q + row * qStride, 4 * group * headDim, scale * element.gain);
  }
  clear(states, queries * stride);
  // A row may have no key in a page or a part, and −∞ less −∞ would be NaN.
  for (let query: usize = 0; query < queries; query++)
    store<f32>(states + query * stride + valuesBytes(valueDim), -f32.MAX_VALUE);
  const spare = scaled + 4 * queries * headDim;

  for (let key = firstKey; key < endKey; key += LINE) {
    if (chosen !== 0 && !selectRows(masks, rows, key, position, chosen, count, block)) continue;
    let keys = head + load<usize>(pages + 4 * (key / LINE));
    if (latent) keys = widenKeys(spare, keys, headDim, format);
    else if (format > Format.F16) keys = widenHead(spare, keys, headDim, valueDim, format);
    const values = (latent ? spare + lineBytes : keys) + headDim * lineBytes;
    if (latent) keysAsValues(values, keys + (headDim - valueDim) * lineBytes, valueDim);
    clear(scores, queries * SCORES_BYTES);
    addShared<E>(scores, SCORES_BYTES, scaled, 4 * headDim, queries, keys, headDim, spare);
    if (softcap > 0) cap(scores, queries * SCORES_BYTES, softcap, element.gain);
    for (let query: usize = 0; query < queries; query++) {
      const own = <i32>(position + query / group - key);
      const headBiases = biases + 4 * (query % group) * (2 * radius + 1);
      if (biases !== 0) addBias(scores + query * SCORES_BYTES, own, headBiases, radius, element.gain);
      const end = min(own + after + 1, <i32>(endKey - key));
      if (chosen !== 0) hideUnselected(scores + query * SCORES_BYTES, load<u32>(masks + 4 * (query / group)));
      weigh(scores + query * SCORES_BYTES, own - before, end, states + query * stride, valueDim, element.gain);
    }
    for (let dimension: usize = 0; dimension < valueDim; dimension += LINE) {
      const lines = values + dimension * lineBytes;
      addShared<E>(
        states + 4 * dimension,
        stride,
        scores,
        SCORES_BYTES,
        queries,
        lines,
        min(endKey - key, LINE),
        spare,
      );
    }
  }
  for (let state = states; state < states + queries * stride; state += stride) {
    scaleValues(state, state, valuesBytes(valueDim) + 4, element.gain);
  }
}

/**
 * Leaves a state for each query, over the keys from `firstKey` (the start of a page) to
 * `endKey`. `position` is the first row's, `pages` has each page's distance in bytes from the first, and `head` is
 * where that one holds this head. A row sees `before` and `after` keys beside its own. A `softcap` of 0 is none.
 * `biases`, unless 0, has a relative bias of this `radius` for each head of the group.
 * A `latent` cache's values are the ends of its keys. Unless `chosen` is 0, it has `count` blocks for each row.
 */
export function attend(
  states: usize,
  q: usize,
  qStride: usize,
  rows: usize,
  group: usize,
  headDim: usize,
  valueDim: usize,
  scale: f32,
  softcap: f32,
  biases: usize,
  radius: i32,
  position: usize,
  before: i32,
  after: i32,
  firstKey: usize,
  endKey: usize,
  pages: usize,
  head: usize,
  format: Format,
  scratch: usize,
  latent: bool,
  chosen: usize,
  count: usize,
  block: usize,
): void {
  if (format !== Format.F16 || latent) {
    attendAs<F32>(
      states,
      q,
      qStride,
      rows,
      group,
      headDim,
      valueDim,
      scale,
      softcap,
      biases,
      radius,
      position,
      before,
      after,
      firstKey,
      endKey,
      pages,
      head,
      format,
      scratch,
      latent,
      chosen,
      count,
      block,
    );
  } else {
    attendAs<FiniteF16>(
      states,
      q,
      qStride,
      rows,
      group,
      headDim,
      valueDim,
      scale,
      softcap,
      biases,
      radius,
      position,
      before,
      after,
      firstKey,
      endKey,
      pages,
      head,
      format,
      scratch,
      latent,
      chosen,
      count,
      block,
    );
  }
}

/** Adds to each query's state its `other`, which is over later keys. One over no keys changes no bit. */
export function mergeAttention(states: usize, other: usize, queries: usize, valueDim: usize): void {
  const stride = stateBytes(valueDim);
  const toStatistics = valuesBytes(valueDim);
  for (const end = states + queries * stride; states < end; states += stride, other += stride) {
    const otherTotal = load<f32>(other + toStatistics, 4);
    if (otherTotal === 0) continue;
    const highest = load<f32>(states + toStatistics);
    const otherHighest = load<f32>(other + toStatistics);
    const now = max(highest, otherHighest);
    const ours = scalarExp(highest - now);
    const theirs = scalarExp(otherHighest - now);
    for (let at: usize = 0; at < toStatistics; at += 16) {
      const kept = f32x4.mul(v128.load(states + at), f32x4.splat(ours));
      v128.store(states + at, madd(v128.load(other + at), f32x4.splat(theirs), kept));
    }
    store<f32>(states + toStatistics, now);
    store<f32>(states + toStatistics, load<f32>(states + toStatistics, 4) * ours + otherTotal * theirs, 4);
  }
}

/** Writes the results of one row's `group` queries. Each has a sink's score, unless `sinks` is 0. */
export function finishAttention(y: usize, states: usize, group: usize, valueDim: usize, sinks: usize): void {
  const stride = stateBytes(valueDim);
  const toStatistics = valuesBytes(valueDim);
  for (const end = states + group * stride; states < end; states += stride, y += 4 * valueDim) {
    let total = load<f32>(states + toStatistics, 4);
    const highest = load<f32>(states + toStatistics);
    let share: f32 = 1;
    if (sinks !== 0) {
      const sink = load<f32>(sinks);
      const now = max(highest, sink);
      share = scalarExp(highest - now);
      total = total * share + scalarExp(sink - now);
      sinks += 4;
    }
    scaleValues(y, states, 4 * valueDim, share / total);
  }
}
