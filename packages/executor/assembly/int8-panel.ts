// A tile of weights times many rows of int8 activations. The tile is unpacked once into a *panel*: for each run, the
// operands of its dot products in order, then its scales and offsets as f32.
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
import { BLOCK_VALUES, levelsOf, offsetOf, raisedLevelsOf, scaleOf, superOffsetOf, superScaleOf } from "./records";
import { clear, storeEight, TILE_BYTES } from "./simd";

/** Rows of activations that share each load of weights: with the operands, their sums fill x64's registers. */
export const PANEL_ROWS: usize = 4;

/* @inline */ function storeBoth(to: usize, first: v128, last: v128): usize {
  storeEight(to, first, last);
  return to + TILE_BYTES;
}

/* @inline */ function unpackQuad<L>(layout: L, to: usize, block: usize, quad: i32): usize {
  if (isNarrow<L>(layout))
    return storeBoth(to, raisedLevelsOf<L>(layout, block, quad, 0), raisedLevelsOf<L>(layout, block, quad, 1));
  const first = levelsOf<L>(layout, block, quad, 0);
  const last = levelsOf<L>(layout, block, quad, 1);
  return storeBoth(storeBoth(to, evenLevels(first), evenLevels(last)), oddLevels(first), oddLevels(last));
}

/* @inline */ function unpackSixteen<L>(layout: L, to: usize, block: usize, quad: i32): usize {
  to = unpackQuad<L>(layout, to, block, quad);
  to = unpackQuad<L>(layout, to, block, quad + 1);
  to = unpackQuad<L>(layout, to, block, quad + 2);
  return unpackQuad<L>(layout, to, block, quad + 3);
}

/* @inline */ function unpackScales<L>(layout: L, to: usize, record: usize, column: usize, run: i32): usize {
  const scale0 = scaleOf<L>(layout, record, column, run, 0, superScaleOf<L>(layout, record, 0));
  const scale1 = scaleOf<L>(layout, record, column, run, 1, superScaleOf<L>(layout, record, 1));
  to = storeBoth(to, scale0, scale1);
  if (!layout.offset) return to;
  const offset0 = offsetOf<L>(layout, record, column, run, 0, superOffsetOf<L>(layout, record, 0), scale0);
  return storeBoth(
    to,
    offset0,
    offsetOf<L>(layout, record, column, run, 1, superOffsetOf<L>(layout, record, 1), scale1),
  );
}

export function unpackPanel<L>(to: usize, record: usize, tileBytes: usize): void {
  const layout = changetype<L>(0);
  const end = record + tileBytes;
  do {
    let block = record + layout.codesAt;
    let column: usize = 0;
    do {
      to = unpackSixteen<L>(layout, to, block, 0);
      if (runValues<L>(layout) < BLOCK_VALUES) to = unpackScales<L>(layout, to, record, column, 0);
      to = unpackSixteen<L>(layout, to, block, 4);
      to = unpackScales<L>(layout, to, record, column, 1);
      block += layout.blockBytes;
      column += BLOCK_VALUES;
    } while (layout.recordValues > BLOCK_VALUES && column < layout.recordValues);
    record += layout.recordBytes;
  } while (record < end);
}

/* @inline */ function addRunToRow<L>(
  layout: L,
  to: usize,
  sums0: v128,
  sums1: v128,
  scale0: v128,
  scale1: v128,
  offset0: v128,
  offset1: v128,
  summary: usize,
  word: usize,
): void {
  const xScale = v128.load32_splat(summary);
  const xTotal = activationTotal<L>(layout, summary + word);
  v128.store(to, addRun<L>(layout, v128.load(to), sums0, f32x4.mul(scale0, xScale), offset0, xTotal));
  v128.store(to, addRun<L>(layout, v128.load(to, 16), sums1, f32x4.mul(scale1, xScale), offset1, xTotal), 16);
}

/** Multiplies a panel by the rows at `a`, `b`, `c` and `d`, and leaves eight totals for each at `to`. */
export function multiplyPanel<L>(
  to: usize,
  panel: usize,
  columns: usize,
  a: usize,
  b: usize,
  c: usize,
  d: usize,
): void {
  const layout = changetype<L>(0);
  const runs = <i32>(BLOCK_VALUES / runValues<L>(layout));
  const runBytes = valueBytes<L>(layout) / runs;
  const end = a + (columns / BLOCK_VALUES) * (valueBytes<L>(layout) + SUMMARY_BYTES);
  clear(to, PANEL_ROWS * TILE_BYTES);
  do {
    let run = 0;
    do {
      const word = summaryWord<L>(layout, run);
      let toSummary = valueBytes<L>(layout) - runBytes * run;
      let a0 = startingSums<L>(layout, a + toSummary + word),
        a1 = a0;
      let b0 = startingSums<L>(layout, b + toSummary + word),
        b1 = b0;
      let c0 = startingSums<L>(layout, c + toSummary + word),
        c1 = c0;
      let d0 = startingSums<L>(layout, d + toSummary + word),
        d1 = d0;
      // Left as a loop: given straight code, V8 puts every load first and spills what it loaded.
      const runEnd = a + runBytes;
      do {
        const first = v128.load(panel);
        const last = v128.load(panel, 16);
        let x = v128.load32_splat(a);
        a0 = addDot<L>(layout, a0, x, first);
        a1 = addDot<L>(layout, a1, x, last);
        x = v128.load32_splat(b);
        b0 = addDot<L>(layout, b0, x, first);
        b1 = addDot<L>(layout, b1, x, last);
        x = v128.load32_splat(c);
        c0 = addDot<L>(layout, c0, x, first);
        c1 = addDot<L>(layout, c1, x, last);
        x = v128.load32_splat(d);
        d0 = addDot<L>(layout, d0, x, first);
        d1 = addDot<L>(layout, d1, x, last);
        panel += TILE_BYTES;
        a += 4;
        b += 4;
        c += 4;
        d += 4;
      } while (a !== runEnd);
      toSummary -= runBytes;
      const scale0 = v128.load(panel);
      const scale1 = v128.load(panel, 16);
      const offset0 = layout.offset ? v128.load(panel, 32) : scale0;
      const offset1 = layout.offset ? v128.load(panel, 48) : scale1;
      addRunToRow<L>(layout, to, a0, a1, scale0, scale1, offset0, offset1, a + toSummary, word);
      addRunToRow<L>(layout, to + TILE_BYTES, b0, b1, scale0, scale1, offset0, offset1, b + toSummary, word);
      addRunToRow<L>(layout, to + 2 * TILE_BYTES, c0, c1, scale0, scale1, offset0, offset1, c + toSummary, word);
      addRunToRow<L>(layout, to + 3 * TILE_BYTES, d0, d1, scale0, scale1, offset0, offset1, d + toSummary, word);
      panel += layout.offset ? 2 * TILE_BYTES : TILE_BYTES;
    } while (runs > 1 && ++run < runs);
    a += SUMMARY_BYTES;
    b += SUMMARY_BYTES;
    c += SUMMARY_BYTES;
    d += SUMMARY_BYTES;
  } while (a < end);
}
