// A tile of weights times one row of int8 activations, straight from the records.
import { flagNonFiniteCodes, largestCodes, QuickF16 } from "./floats";
import {
  activationTotal,
  addDot,
  addRun,
  evenLevels,
  isNarrow,
  oddLevels,
  runValues,
  startingSums,
  summaryWord,
  valueBytes,
} from "./int8-dot";
import { SUMMARY_BYTES } from "./quantize";
import {
  BLOCK_VALUES,
  Grouped,
  levelsOf,
  offsetOf,
  raisedLevelsOf,
  scaleOf,
  superOffsetOf,
  superScaleOf,
  Type,
} from "./records";
import { clear, storeEight, TILE_BYTES } from "./simd";

/* @inline */ function addQuad<L>(layout: L, sums: v128, block: usize, x: usize, quad: i32, half: i32): v128 {
  if (isNarrow<L>(layout)) {
    return addDot<L>(layout, sums, v128.load32_splat(x + 4 * quad), raisedLevelsOf<L>(layout, block, quad, half));
  }
  const levels = levelsOf<L>(layout, block, quad, half);
  const withEven = addDot<L>(layout, sums, v128.load32_splat(x + 8 * quad), evenLevels(levels));
  return addDot<L>(layout, withEven, v128.load32_splat(x + 8 * quad + 4), oddLevels(levels));
}

/** Step 0 to 3 of a block: two quads of one run, and of one word if they can be. */
/* @inline */ function addStep<L>(layout: L, sums: v128, block: usize, x: usize, step: i32, half: i32): v128 {
  const whole = runValues<L>(layout) === BLOCK_VALUES && layout.lowWords < 8;
  sums = addQuad<L>(layout, sums, block, x, whole ? step : 2 * step, half);
  return addQuad<L>(layout, sums, block, x, whole ? step + 4 : 2 * step + 1, half);
}

/** Nothing reads these stores. Without them V8 puts all of a block's loads first, and spills what it loaded. */
/* @inline */ function keepOrder(to: usize, first: v128, last: v128): void {
  storeEight(to, first, last);
}

/** Where every block has a scale of its own, decoding it in full would be a quarter of the work. */
/* @inline */ function hasQuickScale<L>(layout: L): bool {
  return layout.isTuned && !keepsSupers<L>(layout) && layout.superScalesType === Type.F16;
}

/* @inline */ function quickScaleOf<L>(layout: L, record: usize, half: i32): v128 {
  return hasQuickScale<L>(layout) ? changetype<QuickF16>(0).read(record, half) : superScaleOf<L>(layout, record, half);
}

/** A record of several blocks has its super-group's scales and offsets decoded once, and kept in memory. */
/* @inline */ function keepsSupers<L>(layout: L): bool {
  if (layout instanceof Grouped) return true;
  return layout.isTuned && layout.recordValues > BLOCK_VALUES;
}

const SUPERS_BYTES: usize = 2 * TILE_BYTES;

/* @inline */ function keepSupers<L>(layout: L, to: usize, record: usize): void {
  storeEight(to, superScaleOf<L>(layout, record, 0), superScaleOf<L>(layout, record, 1));
  if (!layout.offset) return;
  storeEight(to + TILE_BYTES, superOffsetOf<L>(layout, record, 0), superOffsetOf<L>(layout, record, 1));
}

/** Both halves are read before either is stored, so that they share their loads of scales and offsets. */
/* @inline */ function addRunToTotals<L>(
  layout: L,
  to: usize,
  sums0: v128,
  sums1: v128,
  record: usize,
  supers: usize,
  column: usize,
  summary: usize,
  run: i32,
  ownScale0: v128,
  ownScale1: v128,
): void {
  const kept = keepsSupers<L>(layout);
  const scale0 = scaleOf<L>(layout, record, column, run, 0, kept ? v128.load(supers) : ownScale0);
  const scale1 = scaleOf<L>(layout, record, column, run, 1, kept ? v128.load(supers, 16) : ownScale1);
  const first0 = kept ? v128.load(supers, TILE_BYTES) : superOffsetOf<L>(layout, record, 0);
  const first1 = kept ? v128.load(supers, TILE_BYTES + 16) : superOffsetOf<L>(layout, record, 1);
  const offset0 = offsetOf<L>(layout, record, column, run, 0, first0, scale0);
  const offset1 = offsetOf<L>(layout, record, column, run, 1, first1, scale1);
  const xScale = v128.load32_splat(summary);
  const xTotal = activationTotal<L>(layout, summary + summaryWord<L>(layout, run));
  v128.store(to, addRun<L>(layout, v128.load(to), sums0, f32x4.mul(scale0, xScale), offset0, xTotal));
  v128.store(to, addRun<L>(layout, v128.load(to, 16), sums1, f32x4.mul(scale1, xScale), offset1, xTotal), 16);
}

/** Adds the share of a record's block that starts at value `column` to the eight totals at `to`. */
/* @inline */ function addBlock<L>(
  layout: L,
  to: usize,
  record: usize,
  supers: usize,
  column: usize,
  x: usize,
  sink: usize,
): void {
  const block = record + layout.codesAt + (column / BLOCK_VALUES) * layout.blockBytes;
  const ownScale0 = keepsSupers<L>(layout) ? f32x4.splat(0) : quickScaleOf<L>(layout, record, 0);
  const ownScale1 = keepsSupers<L>(layout) ? f32x4.splat(0) : quickScaleOf<L>(layout, record, 1);
  const summary = x + valueBytes<L>(layout);
  const start = startingSums<L>(layout, summary + summaryWord<L>(layout, 0));
  let sums0 = addStep<L>(layout, start, block, x, 0, 0);
  let sums1 = addStep<L>(layout, start, block, x, 0, 1);
  keepOrder(sink, sums0, sums1);
  sums0 = addStep<L>(layout, sums0, block, x, 1, 0);
  sums1 = addStep<L>(layout, sums1, block, x, 1, 1);
  if (runValues<L>(layout) < BLOCK_VALUES) {
    addRunToTotals<L>(layout, to, sums0, sums1, record, supers, column, summary, 0, ownScale0, ownScale1);
    sums0 = sums1 = startingSums<L>(layout, summary + summaryWord<L>(layout, 1));
  } else keepOrder(sink, sums0, sums1);
  sums0 = addStep<L>(layout, sums0, block, x, 2, 0);
  sums1 = addStep<L>(layout, sums1, block, x, 2, 1);
  keepOrder(sink, sums0, sums1);
  sums0 = addStep<L>(layout, sums0, block, x, 3, 0);
  sums1 = addStep<L>(layout, sums1, block, x, 3, 1);
  addRunToTotals<L>(layout, to, sums0, sums1, record, supers, column, summary, 1, ownScale0, ownScale1);
}

/**
 * Multiplies `tiles` tiles that lie `gap` bytes apart into eight totals each at `to`, and uses the memory after those.
 * It takes a block of each in turn: with a whole record at a time, only one stream of memory would be under way.
 */
export function multiplyRow<L>(to: usize, first: usize, tileBytes: usize, x: usize, tiles: usize, gap: usize): void {
  const layout = changetype<L>(0);
  const end = first + tileBytes;
  const totalsEnd = to + tiles * TILE_BYTES;
  const firstSupers = totalsEnd + TILE_BYTES;
  let largestScales = i16x8.splat(0);
  clear(to, tiles * TILE_BYTES);
  do {
    if (keepsSupers<L>(layout)) {
      for (let tile: usize = 0; tile < tiles; tile++) {
        keepSupers<L>(layout, firstSupers + tile * SUPERS_BYTES, first + tile * gap);
      }
    }
    let column: usize = 0;
    do {
      let totals = to;
      let record = first;
      let supers = firstSupers;
      do {
        if (hasQuickScale<L>(layout)) largestScales = largestCodes(largestScales, record);
        addBlock<L>(layout, totals, record, supers, column, x, totalsEnd);
        record += gap;
        totals += TILE_BYTES;
        supers += SUPERS_BYTES;
      } while (totals < totalsEnd);
      x += valueBytes<L>(layout) + SUMMARY_BYTES;
      column += BLOCK_VALUES;
    } while (layout.recordValues > BLOCK_VALUES && column < layout.recordValues);
    first += layout.recordBytes;
  } while (first < end);
  flagNonFiniteCodes(largestScales);
}
