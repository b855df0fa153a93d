// A tile of weights times one or two rows of int8 activations, straight from the records.
import { BF16, flagNonFiniteCodes, largestCodes, QuickF16 } from "./floats";
import {
  addDot,
  addRun,
  floatsOf,
  integersOf,
  joinsRuns,
  Narrow,
  narrowLevelsOf,
  startingSums,
  summaryWord,
  valueBytes,
} from "./int8-dot";
import { addOffsets, finishRecord, groupScalesOf, PARTS_AT, ROWS_BYTES, scalesAsPairs } from "./int8-supers";
import { SUMMARY_BYTES, TOTALS_AT } from "./quantize";
import {
  BLOCK_VALUES,
  Grouped,
  lessZeros,
  levelsOf,
  offsetOf,
  scaleOf,
  superOffsetOf,
  superScaleOf,
  Type,
} from "./records";
import { after, evenBytes, madd, oddBytes, storeEight, TILE_BYTES } from "./simd";

/** How many rows a copy of the kernel takes. Two share the work of unpacking the weights. */
@unmanaged
export class OneRow {}
@unmanaged
export class TwoRows {}

/** What is kept for each tile: two rows' totals, then a record's super scales and offsets; or what int8-supers.ts keeps. */
export const STREAM_BYTES: usize = ROWS_BYTES;
const SUPERS_AT: usize = 2 * TILE_BYTES;

/** Where every block has a scale of its own, decoding it in full would be a quarter of the work. */
/* @inline */ function hasQuickScale<L>(layout: L): bool {
  return layout.isTuned && !keepsSupers<L>(layout) && layout.superScalesType === Type.F16;
}

/* @inline */ function ownScaleOf<L>(layout: L, record: usize, half: i32): v128 {
  return hasQuickScale<L>(layout) ? changetype<QuickF16>(0).read(record, half) : superScaleOf<L>(layout, record, half);
}

/** A record of several blocks has its super-group's scales and offsets decoded once, and kept in memory. */
/* @inline */ function keepsSupers<L>(layout: L): bool {
  if (layout instanceof Grouped) return true;
  return layout.isTuned && layout.recordValues > BLOCK_VALUES;
}

/** Stores a group's eight floats of a type, or zeros for none. Returns `largestCodes` of any that are f16. */
/* @inline */ function keepFloats(type: i32, to: usize, from: usize, largest: v128): v128 {
  if (type === Type.F16) {
    storeEight(to, changetype<QuickF16>(0).read(from, 0), changetype<QuickF16>(0).read(from, 1));
    return largestCodes(largest, from);
  }
  if (type === Type.BF16) storeEight(to, changetype<BF16>(0).read(from, 0), changetype<BF16>(0).read(from, 1));
  else if (type === Type.F32) storeEight(to, v128.load(from), v128.load(from, 16));
  else storeEight(to, f32x4.splat(0), f32x4.splat(0));
  return largest;
}

/** Returns `largest`, brought up to any scales that were read the quick way. */
/* @inline */ function keepSupers<L>(layout: L, to: usize, record: usize, largest: v128): v128 {
  const offsets = to + TILE_BYTES;
  if (layout instanceof Grouped) {
    largest = keepFloats(layout.superScalesType, to, record, largest);
    if (!layout.offset) return largest;
    largest = keepFloats(layout.superOffsetsType, offsets, record + layout.superOffsetsAt, largest);
    if (layout.zerosType === Type.None) return largest;
    const first = lessZeros<L>(layout, v128.load(offsets), v128.load(to), record, 0);
    storeEight(offsets, first, lessZeros<L>(layout, v128.load(offsets, 16), v128.load(to, 16), record, 1));
  } else {
    storeEight(to, superScaleOf<L>(layout, record, 0), superScaleOf<L>(layout, record, 1));
    if (layout.offset) storeEight(offsets, superOffsetOf<L>(layout, record, 0), superOffsetOf<L>(layout, record, 1));
  }
  return largest;
}

/* @inline */ export function addRunToRow<D>(
  dots: D,
  to: usize,
  floats0: v128,
  floats1: v128,
  scale0: v128,
  scale1: v128,
  offset0: v128,
  offset1: v128,
  summary: usize,
  run: i32,
): void {
  const xScale = v128.load32_splat(summary);
  const totals0 = addRun<D>(dots, v128.load(to), floats0, scale0, xScale);
  const totals1 = addRun<D>(dots, v128.load(to, 16), floats1, scale1, xScale);
  if (dots.offset) {
    const xTotal = v128.load32_splat(summary + (TOTALS_AT + summaryWord<D>(dots, run)));
    storeEight(to, madd(offset0, xTotal, totals0), madd(offset1, xTotal, totals1));
  } else storeEight(to, totals0, totals1);
}

/** Adds the share of a record's block that starts at value `column` to the totals at `to`, for the rows at `a` and `b`. */
/* @inline */ function addBlock<L, R>(layout: L, to: usize, record: usize, column: usize, a: usize, b: usize): void {
  const rows = changetype<R>(0);
  const dots = layout.dots;
  const block = record + layout.codesAt + (column / BLOCK_VALUES) * layout.blockBytes;
  const summaryAt = valueBytes(dots);
  const isWhole = dots.runValues === BLOCK_VALUES;
  const kept = keepsSupers<L>(layout);
  let a0 = f32x4.splat(0),
    a1 = a0,
    b0 = a0,
    b1 = a0,
    firstA0 = a0,
    firstA1 = a0,
    firstB0 = a0,
    firstB1 = a0,
    earlier = a0;
  /* @unroll */ for (let run = 0; run < 2; run++) {
    const starts = run === 0 || !isWhole;
    if (starts) {
      const word = summaryAt + summaryWord(dots, run);
      a0 = a1 = startingSums(dots, a + word);
      if (rows instanceof TwoRows) b0 = b1 = startingSums(dots, b + word);
    }
    /* @unroll */ for (let step = 0; step < 4; step++) {
      // The two quads of a word follow one another, if they are of one run.
      const quad = isWhole && layout.lowWords < 8 ? 2 * run + (step >> 1) + 4 * (step & 1) : 4 * run + step;
      const levels0 =
        dots instanceof Narrow ? narrowLevelsOf<L>(layout, block, quad, 0) : levelsOf<L>(layout, block, quad, 0);
      const levels1 =
        dots instanceof Narrow ? narrowLevelsOf<L>(layout, block, quad, 1) : levelsOf<L>(layout, block, quad, 1);
      /* @unroll */ for (let part = 0; part < 2; part++) {
        if (part === 0 || !(dots instanceof Narrow)) {
          const isFirst = step === 0 && part === 0 && starts;
          const first = dots instanceof Narrow ? levels0 : part === 0 ? evenBytes(levels0) : oddBytes(levels0);
          const last = dots instanceof Narrow ? levels1 : part === 0 ? evenBytes(levels1) : oddBytes(levels1);
          const at = dots instanceof Narrow ? 4 * quad : 8 * quad + 4 * part;
          const x = v128.load32_splat(a + at);
          a0 = addDot(dots, isFirst, earlier, a0, x, first);
          a1 = addDot(dots, isFirst, earlier, a1, x, last);
          earlier = after(a0, a1);
          if (rows instanceof TwoRows) {
            const y = v128.load32_splat(b + at);
            b0 = addDot(dots, isFirst, earlier, b0, y, first);
            b1 = addDot(dots, isFirst, earlier, b1, y, last);
            earlier = after(b0, b1);
          }
        }
      }
    }
    if (run === 1 || !isWhole) {
      const supers = to + SUPERS_AT;
      let scale0 = earlier,
        scale1 = earlier,
        offset0 = earlier,
        offset1 = earlier;
      if (isDefined(layout.twoLevels)) {
        const scales = groupScalesOf<L>(layout, record, column, run);
        scale0 = scalesAsPairs(scales, 0);
        scale1 = scalesAsPairs(scales, 1);
      } else {
        scale0 = scaleOf<L>(
          layout,
          record,
          column,
          run,
          0,
          kept ? v128.load(supers) : ownScaleOf<L>(layout, record, 0),
        );
        scale1 = scaleOf<L>(
          layout,
          record,
          column,
          run,
          1,
          kept ? v128.load(supers, 16) : ownScaleOf<L>(layout, record, 1),
        );
        const first0 = kept && layout.offset ? v128.load(supers, TILE_BYTES) : superOffsetOf<L>(layout, record, 0);
        const first1 = kept && layout.offset ? v128.load(supers, TILE_BYTES + 16) : superOffsetOf<L>(layout, record, 1);
        offset0 = offsetOf<L>(layout, record, column, run, 0, first0, scale0);
        offset1 = offsetOf<L>(layout, record, column, run, 1, first1, scale1);
      }
      a0 = integersOf(dots, a0, scale0);
      a1 = integersOf(dots, a1, scale1);
      if (rows instanceof TwoRows) {
        b0 = integersOf(dots, b0, scale0);
        b1 = integersOf(dots, b1, scale1);
      }
      if (run === 0 && joinsRuns(dots)) {
        firstA0 = a0;
        firstA1 = a1;
        firstB0 = b0;
        firstB1 = b1;
      } else {
        a0 = floatsOf(dots, a0, firstA0);
        a1 = floatsOf(dots, a1, firstA1);
        if (rows instanceof TwoRows) {
          b0 = floatsOf(dots, b0, firstB0);
          b1 = floatsOf(dots, b1, firstB1);
          a0 = after(after(b0, b1), a0);
        }
        const sums = isDefined(layout.twoLevels) ? to + PARTS_AT : to;
        addRunToRow(dots, sums, after(a1, a0), a1, scale0, scale1, offset0, offset1, a + summaryAt, run);
        if (rows instanceof TwoRows)
          addRunToRow(dots, sums + TILE_BYTES, b0, b1, scale0, scale1, offset0, offset1, b + summaryAt, run);
      }
    }
  }
}

/**
 * Multiplies `tiles` tiles that lie `gap` bytes apart by the row at `x`, and any second one `xStride` after it. Each has
 * `STREAM_BYTES` at `to`. It takes a block of each in turn: with a whole record at a time, only one stream of memory
 * would be under way. That is one loop, since V8 would spill all that it could hoist out of an inner one.
 */
export function multiplyRows<L, R>(
  to: usize,
  first: usize,
  tileBytes: usize,
  x: usize,
  xStride: usize,
  tiles: usize,
  gap: usize,
): void {
  const layout = changetype<L>(0);
  const end = first + tileBytes;
  const totalsEnd = to + tiles * STREAM_BYTES;
  let largestScales = i16x8.splat(0);
  let totals = to;
  do {
    storeEight(totals, largestScales, largestScales);
    totals += TILE_BYTES;
  } while (totals !== totalsEnd);
  totals = to;
  let record = first;
  let column: usize = 0;
  while (true) {
    if (!isDefined(layout.twoLevels) && keepsSupers<L>(layout) && column === 0)
      largestScales = keepSupers<L>(layout, totals + SUPERS_AT, record, largestScales);
    if (hasQuickScale<L>(layout)) largestScales = largestCodes(largestScales, record);
    addBlock<L, R>(layout, totals, record, layout.recordValues > BLOCK_VALUES ? column : 0, x, x + xStride);
    if (isDefined(layout.twoLevels)) {
      const twoRows = changetype<R>(0) instanceof TwoRows;
      if (layout.offset) addOffsets<L>(layout, twoRows, totals, record, column, x, x + xStride);
      if (column === layout.recordValues - BLOCK_VALUES) finishRecord<L>(layout, twoRows, totals, record);
    }
    record += gap;
    totals += STREAM_BYTES;
    if (totals !== totalsEnd) continue;
    x += valueBytes(layout.dots) + SUMMARY_BYTES;
    column += BLOCK_VALUES;
    if (layout.recordValues === BLOCK_VALUES || column === layout.recordValues) {
      column = 0;
      first += layout.recordBytes;
      if (first >= end) break;
    }
    record = first;
    totals = to;
  }
  flagNonFiniteCodes(largestScales);
}
