// y = x·Wᵀ over a range of W's tiles. All matmuls take the same arguments: `y` and `tile` point at the range's first
// output and first tile, `outputs` counts the range's outputs, and `yStride` is the bytes of a whole row of y.
import { expandBlocks, expandFloats, multiplyExpanding } from "./expand";
import { F16, F32, QuickF16 } from "./floats";
import { clear, copy, storeEight, TILE_BYTES, TILE_ROWS } from "./simd";
import { addStrip1, addStrip4 } from "./strips";

/** Scratch memory starts with the totals, which go to y once they are whole: y's last tile may be short. */
export const TOTALS_BYTES: usize = 4 * TILE_BYTES;

/* @inline */ export function tileBytesOf<L>(columns: usize): usize {
  const layout = changetype<L>(0);
  return (columns / layout.recordValues) * layout.recordBytes;
}

export function storeTotals(y: usize, yStride: usize, totals: usize, rows: usize, outputsLeft: usize): void {
  for (const end = totals + rows * TILE_BYTES; totals < end; totals += TILE_BYTES, y += yStride) {
    if (outputsLeft < TILE_ROWS) copy(y, totals, 4 * outputsLeft);
    else storeEight(y, v128.load(totals), v128.load(totals, 16));
  }
}

/** Multiplies a tile of floats by every row of x. */
function multiplyStrips<E>(
  y: usize,
  yStride: usize,
  x: usize,
  rows: usize,
  tile: usize,
  columns: usize,
  outputsLeft: usize,
  totals: usize,
): void {
  const xStride: usize = 4 * columns;
  const lineBytes = TILE_ROWS * changetype<E>(0).bytes;
  for (let row: usize = 0; row < rows; row += 4) {
    const count = min(rows - row, 4);
    clear(totals, TOTALS_BYTES);
    addStrip4<E>(totals, TILE_BYTES, x + row * xStride, xStride, count, tile, lineBytes, columns);
    storeTotals(y + row * yStride, yStride, totals, count, outputsLeft);
  }
}

/** f32 activations and quantized weights. */
export function multiplyBlocks<L>(
  y: usize,
  yStride: usize,
  x: usize,
  rows: usize,
  tile: usize,
  columns: usize,
  outputs: usize,
  scratch: usize,
): void {
  const tileBytes = tileBytesOf<L>(columns);
  const expanded = scratch + TOTALS_BYTES;
  for (let output: usize = 0; output < outputs; output += TILE_ROWS, tile += tileBytes, y += TILE_BYTES) {
    if (rows === 1 && changetype<L>(0).isTuned) {
      multiplyExpanding<L>(scratch, tile, columns, x);
      storeTotals(y, yStride, scratch, 1, outputs - output);
    } else {
      expandBlocks<L>(expanded, tile, columns);
      multiplyStrips<F32>(y, yStride, x, rows, expanded, columns, outputs - output, scratch);
    }
  }
}

/** Up to this many rows, converting bf16 in each strip costs less than expanding it first. f16 would run out of registers. */
const UNEXPANDED_ROWS: usize = 8;

/** f32 activations and float weights. */
export function multiplyFloats<E>(
  y: usize,
  yStride: usize,
  x: usize,
  rows: usize,
  tile: usize,
  columns: usize,
  outputs: usize,
  scratch: usize,
): void {
  const element = changetype<E>(0);
  const lineBytes = TILE_ROWS * element.bytes;
  const tileBytes = columns * lineBytes;
  let output: usize = 0;
  // With one or two rows, four tiles at a time keep eight sums going.
  for (
    ;
    rows <= 2 && output + 4 * TILE_ROWS <= outputs;
    output += 4 * TILE_ROWS, tile += 4 * tileBytes, y += TOTALS_BYTES
  ) {
    for (let row: usize = 0; row < rows; row++) {
      const totals = y + row * yStride;
      const xRow = x + 4 * row * columns;
      clear(totals, TOTALS_BYTES);
      if (element instanceof F16) addStrip1<QuickF16>(totals, xRow, tile, lineBytes, tileBytes, columns);
      else addStrip1<E>(totals, xRow, tile, lineBytes, tileBytes, columns);
    }
  }
  const expanded = scratch + TOTALS_BYTES;
  for (; output < outputs; output += TILE_ROWS, tile += tileBytes, y += TILE_BYTES) {
    if (element instanceof F16 || (element.bytes < 4 && rows > UNEXPANDED_ROWS)) {
      expandFloats<E>(expanded, tile, columns);
      multiplyStrips<F32>(y, yStride, x, rows, expanded, columns, outputs - output, scratch);
    } else multiplyStrips<E>(y, yStride, x, rows, tile, columns, outputs - output, scratch);
  }
}
