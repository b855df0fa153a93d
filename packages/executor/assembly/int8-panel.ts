// A tile of weights times many rows of int8 activations. The tile is unpacked once into a *panel*: for each block, the
// operands of its dot products in order, then the scales and offsets of its last run as f32, and those of any first one.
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
import {
  finishTail,
  groupScalesOf,
  PANEL_HEAD_BYTES,
  RECORD_BLOCKS,
  scalesAsPairs,
  tailBytes,
  unpackTail,
} from "./int8-supers";
import { TOTALS_BYTES } from "./matmul";
import { SUMMARY_BYTES, TOTALS_AT } from "./quantize";
import { BLOCK_VALUES, levelsOf, offsetOf, scaleOf, superOffsetOf, superScaleOf } from "./records";
import { after, clear, evenBytes, madd, oddBytes, storeEight, TILE_BYTES, TILE_ROWS } from "./simd";

/** Rows of activations that share each load of weights: with the operands, their sums fill x64's registers. */
export const PANEL_ROWS: usize = 4;

const RUN_TERMS_BYTES: usize = 2 * TILE_BYTES;

/* @inline */ function levelsBytes<D>(dots: D): usize {
  return TILE_ROWS * valueBytes<D>(dots);
}

/* @inline */ function panelBlockBytes<D>(dots: D): usize {
  const earlyTerms = dots.runValues < BLOCK_VALUES ? RUN_TERMS_BYTES : 0;
  return levelsBytes<D>(dots) + earlyTerms + (dots.offset ? RUN_TERMS_BYTES : TILE_BYTES);
}

/** The bytes of a panel with the totals before it: at most 20 for each column, and 256. */
/* @inline */ export function panelGap<D>(dots: D, columns: usize): usize {
  const blocks = columns / BLOCK_VALUES;
  const bytes = TOTALS_BYTES + blocks * panelBlockBytes<D>(dots);
  if (!isDefined(dots.twoLevels)) return bytes;
  return bytes + PANEL_HEAD_BYTES + (blocks / RECORD_BLOCKS) * tailBytes(dots.recordOffsets);
}

/* @inline */ function storeBoth(to: usize, first: v128, last: v128): usize {
  storeEight(to, first, last);
  return to + TILE_BYTES;
}

/* @inline */ function unpackQuad<L>(layout: L, to: usize, block: usize, quad: i32): usize {
  const dots = layout.dots;
  if (dots instanceof Narrow) {
    return storeBoth(to, narrowLevelsOf<L>(layout, block, quad, 0), narrowLevelsOf<L>(layout, block, quad, 1));
  } else {
    const first = levelsOf<L>(layout, block, quad, 0);
    const last = levelsOf<L>(layout, block, quad, 1);
    return storeBoth(storeBoth(to, evenBytes(first), evenBytes(last)), oddBytes(first), oddBytes(last));
  }
}

export function unpackPanel<L>(to: usize, record: usize, tileBytes: usize): void {
  const layout = changetype<L>(0);
  const end = record + tileBytes;
  if (isDefined(layout.twoLevels)) {
    clear(to, PANEL_HEAD_BYTES);
    to += PANEL_HEAD_BYTES;
  }
  do {
    const superScale0 = superScaleOf<L>(layout, record, 0);
    const superScale1 = superScaleOf<L>(layout, record, 1);
    const superOffset0 = superOffsetOf<L>(layout, record, 0);
    const superOffset1 = superOffsetOf<L>(layout, record, 1);
    let block = record + layout.codesAt;
    let column: usize = 0;
    do {
      let levels = to;
      /* @unroll */ for (let run = 0; run < 2; run++) {
        /* @unroll */ for (let quad = 0; quad < 4; quad++) {
          levels = unpackQuad<L>(layout, levels, block, 4 * run + quad);
        }
        const terms = to + levelsBytes(layout.dots) + (run === 0 ? RUN_TERMS_BYTES : 0);
        const endsRun = run === 1 || layout.dots.runValues < BLOCK_VALUES;
        if (isDefined(layout.twoLevels) && endsRun) {
          const scales = groupScalesOf<L>(layout, record, column, run);
          storeEight(terms, scalesAsPairs(scales, 0), scalesAsPairs(scales, 1));
        } else if (endsRun) {
          const scale0 = scaleOf<L>(layout, record, column, run, 0, superScale0);
          const scale1 = scaleOf<L>(layout, record, column, run, 1, superScale1);
          storeEight(terms, scale0, scale1);
          if (layout.offset) {
            const offset0 = offsetOf<L>(layout, record, column, run, 0, superOffset0, scale0);
            storeEight(terms + TILE_BYTES, offset0, offsetOf<L>(layout, record, column, run, 1, superOffset1, scale1));
          }
        }
      }
      to += panelBlockBytes(layout.dots);
      block += layout.blockBytes;
      column += BLOCK_VALUES;
    } while (layout.recordValues > BLOCK_VALUES && column < layout.recordValues);
    if (isDefined(layout.twoLevels)) {
      unpackTail<L>(layout, to, record);
      to += tailBytes(layout.offset);
    }
    record += layout.recordBytes;
  } while (record < end);
}

/**
 * Multiplies the panel that follows the totals at `totals` by the rows at `a`, `b`, `c` and `d`, and leaves eight for each.
 * Meanwhile it draws as many bytes as a row has into the cache, from `ahead` on.
 */
export function multiplyPanel<D>(
  dots: D,
  totals: usize,
  columns: usize,
  ahead: usize,
  a: usize,
  b: usize,
  c: usize,
  d: usize,
): void {
  const isWhole = dots.runValues === BLOCK_VALUES;
  const summaryAt = valueBytes<D>(dots);
  const blockBytes = summaryAt + SUMMARY_BYTES;
  let blocksLeft = columns / BLOCK_VALUES;
  const toAhead = ahead - a;
  /* @unroll */ for (let vector = 0; vector < 8; vector++) {
    v128.store(totals, f32x4.splat(0), 16 * vector);
  }
  // With two levels, runs are added to the parts.
  const to = isDefined(dots.twoLevels) ? totals + TOTALS_BYTES : totals;
  // No register is free for a first run that waits for the second.
  const firstRuns = to + TOTALS_BYTES;
  let panel = totals + TOTALS_BYTES + (isDefined(dots.twoLevels) ? PANEL_HEAD_BYTES : 0);
  while (true) {
    let x = f32x4.splat(0),
      earlier = x,
      a0 = x,
      a1 = x,
      b0 = x,
      b1 = x,
      c0 = x,
      c1 = x,
      d0 = x,
      d1 = x;
    // WebAssembly has no prefetch, but a load that may trap is never dropped.
    load<u8>(a + toAhead);
    /* @unroll */ for (let run = 0; run < 2; run++) {
      if (run === 0 || !isWhole) {
        const word = summaryAt + summaryWord<D>(dots, run);
        a0 = a1 = startingSums<D>(dots, a + word);
        b0 = b1 = startingSums<D>(dots, b + word);
        c0 = c1 = startingSums<D>(dots, c + word);
        d0 = d1 = startingSums<D>(dots, d + word);
      }
      /* @unroll */ for (let step = 0; step < 8; step++) {
        if (step < 4 || !(dots instanceof Narrow)) {
          const isFirst = step === 0 && (run === 0 || !isWhole);
          // V8 keeps a register for each offset that a splat has, so there are only four.
          const at = (dots instanceof Narrow ? 16 : 32) * run + 16 * (step >> 2);
          const first = v128.load(panel, (dots instanceof Narrow ? 128 : 256) * run + 32 * step);
          const last = v128.load(panel, (dots instanceof Narrow ? 128 : 256) * run + 32 * step + 16);
          x = v128.load32_splat(a + at, 4 * (step & 3));
          earlier = after(d0, d1);
          a0 = addDot<D>(dots, isFirst, earlier, a0, x, first);
          a1 = addDot<D>(dots, isFirst, earlier, a1, x, last);
          x = v128.load32_splat(b + at, 4 * (step & 3));
          earlier = after(a0, a1);
          b0 = addDot<D>(dots, isFirst, earlier, b0, x, first);
          b1 = addDot<D>(dots, isFirst, earlier, b1, x, last);
          x = v128.load32_splat(c + at, 4 * (step & 3));
          earlier = after(b0, b1);
          c0 = addDot<D>(dots, isFirst, earlier, c0, x, first);
          c1 = addDot<D>(dots, isFirst, earlier, c1, x, last);
          x = v128.load32_splat(d + at, 4 * (step & 3));
          earlier = after(c0, c1);
          d0 = addDot<D>(dots, isFirst, earlier, d0, x, first);
          d1 = addDot<D>(dots, isFirst, earlier, d1, x, last);
        }
      }
      if (run === 1 || !isWhole) {
        const terms = (dots instanceof Narrow ? 256 : 512) + 64 * (1 - run);
        const scale0 = v128.load(panel, terms);
        const scale1 = v128.load(panel, terms + 16);
        a0 = integersOf<D>(dots, a0, scale0);
        a1 = integersOf<D>(dots, a1, scale1);
        b0 = integersOf<D>(dots, b0, scale0);
        b1 = integersOf<D>(dots, b1, scale1);
        c0 = integersOf<D>(dots, c0, scale0);
        c1 = integersOf<D>(dots, c1, scale1);
        d0 = integersOf<D>(dots, d0, scale0);
        d1 = integersOf<D>(dots, d1, scale1);
        const waits = run === 0 && joinsRuns<D>(dots);
        if (!waits) {
          a0 = floatsOf<D>(dots, a0, joinsRuns<D>(dots) ? v128.load(firstRuns, 0) : x);
          a1 = floatsOf<D>(dots, a1, joinsRuns<D>(dots) ? v128.load(firstRuns, 16) : x);
          b0 = floatsOf<D>(dots, b0, joinsRuns<D>(dots) ? v128.load(firstRuns, 32) : x);
          b1 = floatsOf<D>(dots, b1, joinsRuns<D>(dots) ? v128.load(firstRuns, 48) : x);
          c0 = floatsOf<D>(dots, c0, joinsRuns<D>(dots) ? v128.load(firstRuns, 64) : x);
          c1 = floatsOf<D>(dots, c1, joinsRuns<D>(dots) ? v128.load(firstRuns, 80) : x);
          d0 = floatsOf<D>(dots, d0, joinsRuns<D>(dots) ? v128.load(firstRuns, 96) : x);
          d1 = floatsOf<D>(dots, d1, joinsRuns<D>(dots) ? v128.load(firstRuns, 112) : x);
          // With every sum converted first, no instruction of what follows waits long for the one before.
          a0 = after(after(after(c0, c1), after(d0, d1)), after(after(b0, b1), after(a1, a0)));
          x = v128.load32_splat(a + summaryAt);
          a0 = addRun<D>(dots, v128.load(to, 0), a0, scale0, x);
          a1 = addRun<D>(dots, v128.load(to, 16), a1, scale1, x);
          x = after(after(a0, a1), v128.load32_splat(b + summaryAt));
          b0 = addRun<D>(dots, v128.load(to, 32), b0, scale0, x);
          b1 = addRun<D>(dots, v128.load(to, 48), b1, scale1, x);
          x = after(after(b0, b1), v128.load32_splat(c + summaryAt));
          c0 = addRun<D>(dots, v128.load(to, 64), c0, scale0, x);
          c1 = addRun<D>(dots, v128.load(to, 80), c1, scale1, x);
          x = after(after(c0, c1), v128.load32_splat(d + summaryAt));
          d0 = addRun<D>(dots, v128.load(to, 96), d0, scale0, x);
          d1 = addRun<D>(dots, v128.load(to, 112), d1, scale1, x);
          if (dots.offset) {
            const offset0 = v128.load(panel, terms + 32);
            const offset1 = v128.load(panel, terms + 48);
            const totalAt = summaryAt + TOTALS_AT + summaryWord<D>(dots, run);
            x = after(after(d0, d1), v128.load32_splat(a + totalAt));
            a0 = madd(offset0, x, a0);
            a1 = madd(offset1, x, a1);
            x = after(after(a0, a1), v128.load32_splat(b + totalAt));
            b0 = madd(offset0, x, b0);
            b1 = madd(offset1, x, b1);
            x = after(after(b0, b1), v128.load32_splat(c + totalAt));
            c0 = madd(offset0, x, c0);
            c1 = madd(offset1, x, c1);
            x = after(after(c0, c1), v128.load32_splat(d + totalAt));
            d0 = madd(offset0, x, d0);
            d1 = madd(offset1, x, d1);
          }
        }
        const sums = waits ? firstRuns : to;
        a0 = after(after(after(c0, c1), after(d0, d1)), after(after(b0, b1), after(a1, a0)));
        v128.store(sums, a0, 0);
        v128.store(sums, a1, 16);
        v128.store(sums, b0, 32);
        v128.store(sums, b1, 48);
        v128.store(sums, c0, 64);
        v128.store(sums, c1, 80);
        v128.store(sums, d0, 96);
        v128.store(sums, d1, 112);
      }
    }
    panel += panelBlockBytes<D>(dots);
    a += blockBytes;
    b += blockBytes;
    c += blockBytes;
    d += blockBytes;
    blocksLeft--;
    if (isDefined(dots.twoLevels)) {
      if (blocksLeft % RECORD_BLOCKS !== 0) continue;
      finishTail(dots.recordOffsets, totals, panel, a, b, c, d);
      panel += tailBytes(dots.recordOffsets);
    }
    if (blocksLeft === 0) break;
  }
}
