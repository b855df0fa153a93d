// Matmuls with a codebook that has at most 16 levels. A tile is first *looked up*: it becomes a tile of 4-bit codes
// for a table of those levels, which the usual kernels multiply while it is still in the processor's cache.
// Decoding has a kernel that does both at once. `C` is the layout with the codebook, and `T` the one with the table.
import { expandBlocks } from "./expand";
import {
  activationRowBytes,
  addDot,
  floatsOf,
  integersOf,
  joinsRuns,
  Narrow,
  startingSums,
  summaryWord,
} from "./int8-dot";
import { heavyRows, multiplyByPanels, multiplyInt8, PANELS } from "./int8-matmul";
import { panelGap, unpackPanel } from "./int8-panel";
import { addRunToRow, OneRow, TwoRows } from "./int8-row";
import { finishRecord, groupScalesOf, PARTS_AT, ROWS_BYTES, scalesAsPairs } from "./int8-supers";
import { multiplyBlocks, storeTotals, TOTALS_BYTES } from "./matmul";
import { NARROW_BYTES } from "./quantize";
import { BLOCK_VALUES } from "./records";
import { after, clear, pick, TILE_BYTES, TILE_ROWS } from "./simd";

/** The addresses of one vector of each of a tile's rows, in 16 bits each. */
const ADDRESS_BYTES: usize = 2 * TILE_ROWS;
/** Room for those of a record of 256 values. */
const STAGE_BYTES: usize = 64 * ADDRESS_BYTES;

/** Without offsets, nothing is kept there. */
const SINK_AT: usize = 2 * TILE_BYTES;

/* @inline */ function shifted(items: v128, left: i32): v128 {
  return left === 0 ? items : left > 0 ? i16x8.shl(items, left) : i16x8.shr_u(items, -left);
}

/** Addresses pass through memory: a load is far quicker than taking a lane out of a vector. */
/* @inline */ function stageAddresses<C>(layout: C, to: usize, block: usize, vector: i32, codebook: v128): void {
  let offsets = i16x8.shl(v128.load8x8_u(block + TILE_ROWS * vector), 2);
  const bits = layout.highIndexBits;
  if (bits > 0) {
    const plane = block + TILE_BYTES * (layout.lowWords + layout.highWords);
    const mask = ((1 << bits) - 1) << 10;
    const high = shifted(v128.load8x8_u(plane + TILE_ROWS * ((vector * bits) >> 3)), 10 - ((vector * bits) & 7));
    offsets = v128.or(offsets, v128.and(high, i16x8.splat(<i16>mask)));
  }
  v128.store(to + ADDRESS_BYTES * vector, i16x8.add(offsets, codebook));
}

/* @inline */ function stageFour<C>(layout: C, to: usize, block: usize, first: i32, codebook: v128): void {
  stageAddresses<C>(layout, to, block, first, codebook);
  stageAddresses<C>(layout, to, block, first + 1, codebook);
  stageAddresses<C>(layout, to, block, first + 2, codebook);
  stageAddresses<C>(layout, to, block, first + 3, codebook);
}

/* @inline */ function stagedBytes<C>(layout: C): usize {
  return (BLOCK_VALUES / layout.vectorSize) * ADDRESS_BYTES;
}

/* @inline */ function stageEnd<C>(layout: C, stage: usize): usize {
  return stage + (layout.recordValues / BLOCK_VALUES) * stagedBytes<C>(layout);
}

/* @inline */ function stageRecord<C>(layout: C, stage: usize, block: usize, codebook: v128): void {
  let staged = stage;
  do {
    stageFour<C>(layout, staged, block, 0, codebook);
    if (layout.vectorSize === 4) stageFour<C>(layout, staged, block, 4, codebook);
    block += layout.blockBytes;
    staged += stagedBytes<C>(layout);
  } while (staged !== stageEnd<C>(layout, stage));
}

/* @inline */ function signsOf<C>(layout: C, block: usize, half: i32): v128 {
  return layout.highWords > 0 ? v128.load(block + TILE_BYTES * layout.lowWords + 16 * half) : i32x4.splat(0);
}

/** One vector of each of four rows. Its word has the first four values' codes in the low nibbles, and any others above. */
/* @inline */ function gather(staged: usize, vector: i32, half: i32): v128 {
  const at = staged + (ADDRESS_BYTES * vector + 2 * half);
  let words = v128.load32_zero(load<u16>(at));
  words = v128.load32_lane(load<u16>(at, 4), words, 1);
  words = v128.load32_lane(load<u16>(at, 8), words, 2);
  return v128.load32_lane(load<u16>(at, 12), words, 3);
}

/** Word `word` of a 4-bit plane has quads `word` and `word + 4`. A sign is the top bit of a code. */
/* @inline */ function storeWord<C>(layout: C, to: usize, codes: v128, signs: v128, word: i32, half: i32): void {
  if (layout.highWords > 0) codes = v128.or(codes, v128.and(shifted(signs, 3 - word), i8x16.splat(<i8>0x88)));
  v128.store(to + TILE_BYTES * word + 16 * half, codes);
}

/* @inline */ function lookUpTwoWords<C>(layout: C, to: usize, staged: usize, signs: v128, word: i32, half: i32): void {
  if (layout.vectorSize === 4) {
    const first = v128.or(gather(staged, word, half), i32x4.shl(gather(staged, word + 4, half), 4));
    storeWord<C>(layout, to, first, signs, word, half);
    const second = v128.or(gather(staged, word + 1, half), i32x4.shl(gather(staged, word + 5, half), 4));
    storeWord<C>(layout, to, second, signs, word + 1, half);
    return;
  }
  const early = gather(staged, word >> 1, half);
  const late = gather(staged, (word >> 1) + 2, half);
  // Swaps the early vector's high nibbles with the late one's low nibbles.
  const difference = v128.and(v128.xor(i32x4.shr_u(early, 4), late), i8x16.splat(0x0f));
  storeWord<C>(layout, to, v128.xor(early, i32x4.shl(difference, 4)), signs, word, half);
  storeWord<C>(layout, to, v128.xor(late, difference), signs, word + 1, half);
}

/* @inline */ function lookUpHalf<C>(layout: C, to: usize, block: usize, staged: usize, half: i32): void {
  const signs = signsOf<C>(layout, block, half);
  lookUpTwoWords<C>(layout, to, staged, signs, 0, half);
  lookUpTwoWords<C>(layout, to, staged, signs, 2, half);
}

/** Looks up a tile into memory after `stage`, and returns where it starts. The two layouts' terms lie alike. */
function lookUpTile<C>(stage: usize, from: usize, columns: usize): usize {
  const layout = changetype<C>(0);
  const codebook = i16x8.splat(<i16>layout.codebook);
  let to = stage + STAGE_BYTES;
  for (let column: usize = 0; column < columns; column += layout.recordValues) {
    for (let at: usize = 0; at < layout.codesAt; at += 16) v128.store(to + at, v128.load(from + at));
    to += layout.codesAt;
    from += layout.codesAt;
    stageRecord<C>(layout, stage, from, codebook);
    let staged = stage;
    do {
      lookUpHalf<C>(layout, to, from, staged, 0);
      lookUpHalf<C>(layout, to, from, staged, 1);
      from += layout.blockBytes;
      to += 4 * TILE_BYTES;
      staged += stagedBytes<C>(layout);
    } while (staged !== stageEnd<C>(layout, stage));
  }
  return stage + STAGE_BYTES;
}

/** What the two quads of values 8·eight to 8·eight + 7 share, where they are one vector. */
/* @inline */ function eightCodes<C>(layout: C, staged: usize, signs: v128, eight: i32, half: i32): v128 {
  if (layout.vectorSize === 4) return signs;
  const codes = gather(staged, eight, half);
  // These have under four magnitudes, so both signs fit between a byte's two codes. Each code takes its own by table.
  return layout.highWords === 0 ? codes : v128.or(codes, v128.and(shifted(signs, 2 - 2 * eight), i8x16.splat(12)));
}

/** The raised levels of a quad, for four rows. */
/* @inline */ function quadLevels<C>(layout: C, levels: v128, staged: usize, codes: v128, quad: i32, half: i32): v128 {
  if (layout.vectorSize === 4) {
    return pick(levels, v128.or(gather(staged, quad, half), v128.and(shifted(codes, 3 - quad), i8x16.splat(8))));
  }
  const isLate = (quad & 1) === 1;
  const nibbles = v128.and(isLate ? i32x4.shr_u(codes, layout.highWords === 0 ? 4 : 2) : codes, i8x16.splat(15));
  if (layout.highWords === 0) return pick(levels, nibbles);
  const signsAbove = i8x16(0, 1, 2, 3, 8, 9, 10, 11, 0, 1, 2, 3, 8, 9, 10, 11);
  const signsBelow = i8x16(0, 0, 8, 8, 1, 1, 9, 9, 2, 2, 10, 10, 3, 3, 11, 11);
  return pick(i8x16.swizzle(levels, isLate ? signsBelow : signsAbove), nibbles);
}

/** As that of int8-row.ts, and with just the roundings of the table's own kernels. */
/* @inline */ function addBlock<C, T, R, D>(
  dots: D,
  to: usize,
  record: usize,
  column: usize,
  block: usize,
  staged: usize,
  a: usize,
  b: usize,
): void {
  const layout = changetype<C>(0);
  const table = changetype<T>(0);
  const rows = changetype<R>(0);
  const isWhole = dots.runValues === BLOCK_VALUES;
  const signs0 = signsOf<C>(layout, block, 0);
  const signs1 = signsOf<C>(layout, block, 1);
  const none = f32x4.splat(0);
  let a0 = none,
    a1 = none,
    b0 = none,
    b1 = none,
    firstA0 = none,
    firstA1 = none,
    firstB0 = none,
    firstB1 = none,
    earlier = none;
  /* @unroll */ for (let run = 0; run < 2; run++) {
    const starts = run === 0 || !isWhole;
    if (starts) {
      const word = BLOCK_VALUES + summaryWord(dots, run);
      a0 = a1 = startingSums(dots, a + word);
      if (rows instanceof TwoRows) b0 = b1 = startingSums(dots, b + word);
    }
    /* @unroll */ for (let eight = 0; eight < 2; eight++) {
      const codes0 = eightCodes<C>(layout, staged, signs0, 2 * run + eight, 0);
      const codes1 = eightCodes<C>(layout, staged, signs1, 2 * run + eight, 1);
      /* @unroll */ for (let part = 0; part < 2; part++) {
        const quad = 4 * run + 2 * eight + part;
        const isFirst = eight + part === 0 && starts;
        const first = quadLevels<C>(layout, table.raisedTable, staged, codes0, quad, 0);
        const last = quadLevels<C>(layout, table.raisedTable, staged, codes1, quad, 1);
        const x = v128.load32_splat(a + 4 * quad);
        a0 = addDot(dots, isFirst, earlier, a0, x, first);
        a1 = addDot(dots, isFirst, after(a0, earlier), a1, x, last);
        earlier = after(a0, a1);
        if (rows instanceof TwoRows) {
          const y = v128.load32_splat(b + 4 * quad);
          b0 = addDot(dots, isFirst, earlier, b0, y, first);
          b1 = addDot(dots, isFirst, earlier, b1, y, last);
          earlier = after(b0, b1);
        }
        // Nothing reads this. The gathers are too many for a chain of `after` alone to keep them in order.
        v128.store(to, earlier, SINK_AT);
      }
    }
    if (run === 1 || !isWhole) {
      const scales = groupScalesOf<T>(table, record, column, run);
      const scale0 = scalesAsPairs(scales, 0);
      const scale1 = scalesAsPairs(scales, 1);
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
        addRunToRow(dots, to, a0, floatsOf(dots, a1, firstA1), none, none, none, none, a + BLOCK_VALUES, run);
        if (rows instanceof TwoRows) {
          b0 = floatsOf(dots, b0, firstB0);
          b1 = floatsOf(dots, b1, firstB1);
          addRunToRow(dots, to + TILE_BYTES, b0, b1, none, none, none, none, b + BLOCK_VALUES, run);
        }
      }
    }
  }
}

/** A tile times one or two rows of int8 activations, with no tile of codes in between. Each has eight totals at `to`. */
function multiplyLookingUp<C, T, R, D>(
  layout: C,
  _table: T,
  rows: R,
  dots: D,
  to: usize,
  record: usize,
  tileBytes: usize,
  x: usize,
  xStride: usize,
): void {
  const codebook = i16x8.splat(<i16>layout.codebook);
  const stage = to + ROWS_BYTES;
  const end = record + tileBytes;
  clear(to, TOTALS_BYTES);
  do {
    let block = record + layout.codesAt;
    stageRecord<C>(layout, stage, block, codebook);
    let staged = stage;
    let column: usize = 0;
    do {
      addBlock<C, T, R, D>(dots, to + PARTS_AT, record, column, block, staged, x, x + xStride);
      block += layout.blockBytes;
      staged += stagedBytes<C>(layout);
      x += NARROW_BYTES;
      column += BLOCK_VALUES;
    } while (column < layout.recordValues);
    finishRecord<C>(layout, rows instanceof TwoRows, to, record);
    record += layout.recordBytes;
  } while (record < end);
}

/** The first scratch memory that the table's kernels leave alone. */
/* @inline */ function stageIn(scratch: usize, columns: usize): usize {
  return scratch + TOTALS_BYTES + columns * TILE_BYTES;
}

/** `to` is the start of scratch memory. */
export function expandCodebook<C, T>(to: usize, tile: usize, columns: usize): void {
  expandBlocks<T>(to, lookUpTile<C>(stageIn(to, columns), tile, columns), columns);
}

/** As the matmuls of matmul.ts, with int8 activations or with f32 ones. */
export function multiplyCodebook<C, T>(
  isInt8: bool,
  y: usize,
  yStride: usize,
  x: usize,
  rows: usize,
  tile: usize,
  columns: usize,
  outputs: usize,
  scratch: usize,
): void {
  const layout = changetype<C>(0);
  const table = changetype<T>(0);
  const dots = table.dots;
  const xStride = activationRowBytes(columns);
  const tileBytes = (columns / layout.recordValues) * layout.recordBytes;
  const oneRow = changetype<OneRow>(0);
  const twoRows = changetype<TwoRows>(0);
  const heavy = isInt8 ? heavyRows(dots, x, rows, columns) : 0;
  const stage = stageIn(scratch, columns);
  const end = tile + ((outputs + TILE_ROWS - 1) / TILE_ROWS) * tileBytes;
  for (let output: usize = 0; output < outputs; output += TILE_ROWS, tile += tileBytes, y += TILE_BYTES) {
    const count = min(outputs - output, TILE_ROWS);
    if (!isInt8) multiplyBlocks<T>(y, yStride, x, rows, lookUpTile<C>(stage, tile, columns), columns, count, scratch);
    else if (!(dots instanceof Narrow)) {
      multiplyInt8<T>(y, yStride, x, rows, lookUpTile<C>(stage, tile, columns), columns, count, scratch);
    } else if (rows > 2) {
      const codesBytes = (columns / table.recordValues) * table.recordBytes;
      const earlier = (output / TILE_ROWS) % PANELS;
      const panel = scratch + earlier * panelGap(dots, columns) + TOTALS_BYTES;
      unpackPanel<T>(panel, lookUpTile<C>(stage, tile, columns), codesBytes);
      const next = tile + tileBytes;
      if (earlier + 1 < PANELS && next < end) continue;
      const nextEnd = next + min(end - next, PANELS * tileBytes);
      const all = earlier * TILE_ROWS + count;
      multiplyByPanels(dots, y - earlier * TILE_BYTES, yStride, x, rows, columns, all, scratch, next, nextEnd, heavy);
    } else if (isDefined(layout.takesTwoRows)) {
      // The rare heavy row goes as two, so the kernel for one need not allow for it.
      if (rows === 2 || heavy !== 0)
        multiplyLookingUp(layout, table, twoRows, dots, scratch, tile, tileBytes, x, (rows - 1) * xStride);
      else if (isDefined(dots.inShortSums))
        multiplyLookingUp(layout, table, oneRow, dots.inShortSums, scratch, tile, tileBytes, x, 0);
      else multiplyLookingUp(layout, table, oneRow, dots, scratch, tile, tileBytes, x, 0);
      storeTotals(y, yStride, scratch, rows, count);
    } else {
      for (let row: usize = 0; row < rows; row++) {
        multiplyLookingUp(layout, table, oneRow, dots, scratch, tile, tileBytes, x + row * xStride, 0);
        storeTotals(y + row * yStride, yStride, scratch, 1, count);
      }
    }
  }
}
