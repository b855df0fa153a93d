// A tile of weights times one row of int8 activations, straight from the records: decoding is bound by memory.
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
import { BLOCK_VALUES, codesOf, levelsOf, offsetOf, scaleOf, superOffsetOf, superScaleOf } from "./records";

@inline function addQuad<L>(layout: L, sums: v128, block: usize, x: usize, quad: i32, half: i32): v128 {
  if (isNarrow<L>(layout)) {
    return addDot<L>(layout, sums, v128.load32_splat(x + 4 * quad), codesOf<L>(layout, block, quad, half));
  }
  const levels = levelsOf<L>(layout, block, quad, half);
  const withEven = addDot<L>(layout, sums, v128.load32_splat(x + 8 * quad), evenLevels(levels));
  return addDot<L>(layout, withEven, v128.load32_splat(x + 8 * quad + 4), oddLevels(levels));
}

@inline function addSixteen<L>(layout: L, sums: v128, block: usize, x: usize, quad: i32, half: i32): v128 {
  sums = addQuad<L>(layout, sums, block, x, quad, half);
  sums = addQuad<L>(layout, sums, block, x, quad + 1, half);
  sums = addQuad<L>(layout, sums, block, x, quad + 2, half);
  return addQuad<L>(layout, sums, block, x, quad + 3, half);
}

@inline function addRunOf<L>(
  layout: L,
  totals: v128,
  record: usize,
  block: usize,
  column: usize,
  x: usize,
  run: i32,
  half: i32,
  superScale: v128,
  superOffset: v128,
): v128 {
  const summary = x + valueBytes<L>(layout);
  const word = summary + summaryWord<L>(layout, run);
  let sums = addSixteen<L>(layout, startingSums<L>(layout, word), block, x, 4 * run, half);
  if (runValues<L>(layout) === BLOCK_VALUES) sums = addSixteen<L>(layout, sums, block, x, 4, half);
  const scale = f32x4.mul(scaleOf<L>(layout, record, column + 16 * run, half, superScale), v128.load32_splat(summary));
  const offset = offsetOf<L>(layout, record, column + 16 * run, half, superOffset);
  return addRun<L>(layout, totals, sums, scale, offset, activationTotal<L>(layout, word));
}

export function multiplyRow<L>(to: usize, record: usize, tileBytes: usize, x: usize): void {
  const layout = changetype<L>(0);
  const end = record + tileBytes;
  let totals0 = f32x4.splat(0);
  let totals1 = totals0;
  do {
    const scale0 = superScaleOf<L>(layout, record, 0);
    const scale1 = superScaleOf<L>(layout, record, 1);
    const offset0 = superOffsetOf<L>(layout, record, 0);
    const offset1 = superOffsetOf<L>(layout, record, 1);
    let block = record + layout.codesAt;
    let column: usize = 0;
    do {
      totals0 = addRunOf<L>(layout, totals0, record, block, column, x, 0, 0, scale0, offset0);
      totals1 = addRunOf<L>(layout, totals1, record, block, column, x, 0, 1, scale1, offset1);
      if (runValues<L>(layout) < BLOCK_VALUES) {
        totals0 = addRunOf<L>(layout, totals0, record, block, column, x, 1, 0, scale0, offset0);
        totals1 = addRunOf<L>(layout, totals1, record, block, column, x, 1, 1, scale1, offset1);
      }
      block += layout.blockBytes;
      column += BLOCK_VALUES;
      x += valueBytes<L>(layout) + SUMMARY_BYTES;
    } while (layout.recordValues > BLOCK_VALUES && column < layout.recordValues);
    record += layout.recordBytes;
  } while (record < end);
  v128.store(to, totals0);
  v128.store(to, totals1, 16);
}
