// y = x·Wᵀ over a range of W's tiles. All three take the same arguments: `y` and `tile` point at the range's first
// output and first tile, `outputs` counts the range's outputs, and `yStride` is the bytes of a whole row of y.
import { expandBlocks, expandFloats, multiplyExpanding } from "./expand";
import { F16, F32, QuickF16 } from "./floats";
import { activationRowBytes, firstBlockAt } from "./int8-dot";
import { multiplyPanel, PANEL_ROWS, unpackPanel } from "./int8-panel";
import { multiplyRow } from "./int8-row";
import { clear, copy, storeEight, TILE_BYTES, TILE_ROWS } from "./simd";
import { addStrip1, addStrip4 } from "./strips";

/** Scratch memory starts with the totals, which go to y once they are whole: y's last tile may be short. */
export const TOTALS_BYTES: usize = 4 * TILE_BYTES;

/* @inline */ function tileBytesOf<L>(columns: usize): usize {
  const layout = changetype<L>(0);
  return (columns / layout.recordValues) * layout.recordBytes;
}

/* @inline */ function storeTotals(y: usize, yStride: usize, totals: usize, rows: usize, outputsLeft: usize): void {
  for (const end = totals + rows * TILE_BYTES; totals < end; totals += TILE_BYTES, y += yStride) {
    if (outputsLeft < TILE_ROWS) copy(y, totals, 4 * outputsLeft);
    else storeEight(y, v128.load(totals), v128.load(totals, 16));
  }
}

/** A word that says how many distant streams of weights to follow at once, up to 4. The host sets it by measurement. */
const STREAMS_AT: usize = 20;
/** A stream must be long to pay: the prefetcher takes a while to find it. */
const MIN_STREAM_BYTES: usize = 32768;

function multiplyInt8Rows<L>(
  y: usize,
  yStride: usize,
  x: usize,
  rows: usize,
  tile: usize,
  columns: usize,
  outputs: usize,
  totals: usize,
): void {
  const tileBytes = tileBytesOf<L>(columns);
  const tiles = (outputs + TILE_ROWS - 1) / TILE_ROWS;
  const wanted = max(min((tiles * tileBytes) / MIN_STREAM_BYTES, load<usize>(STREAMS_AT)), 1);
  const streamTiles = (tiles + wanted - 1) / wanted;
  for (let index: usize = 0; index < streamTiles; index++) {
    const streams = (tiles - index + streamTiles - 1) / streamTiles;
    for (let row: usize = 0; row < rows; row++) {
      const xRow = x + row * activationRowBytes(columns);
      multiplyRow<L>(totals, tile + index * tileBytes, tileBytes, xRow, streams, streamTiles * tileBytes);
      for (let stream: usize = 0; stream < streams; stream++) {
        const output = (stream * streamTiles + index) * TILE_ROWS;
        storeTotals(y + row * yStride + 4 * output, 0, totals + stream * TILE_BYTES, 1, outputs - output);
      }
    }
  }
}

/** int8 activations and quantized weights. */
export function multiplyInt8<L>(
  y: usize,
  yStride: usize,
  x: usize,
  rows: usize,
  tile: usize,
  columns: usize,
  outputs: usize,
  scratch: usize,
): void {
  x += firstBlockAt<L>(changetype<L>(0), columns);
  if (rows < PANEL_ROWS) {
    multiplyInt8Rows<L>(y, yStride, x, rows, tile, columns, outputs, scratch);
    return;
  }
  const tileBytes = tileBytesOf<L>(columns);
  const xStride = activationRowBytes(columns);
  const panel = scratch + TOTALS_BYTES;
  // One or two rows that are left over go faster alone than as a panel's four.
  const panelRows = rows % PANEL_ROWS === 3 ? rows : rows - (rows % PANEL_ROWS);
  for (let output: usize = 0; output < outputs; output += TILE_ROWS, tile += tileBytes, y += TILE_BYTES) {
    unpackPanel<L>(panel, tile, tileBytes);
    for (let row: usize = 0; row < panelRows; row += PANEL_ROWS) {
      const count = min(panelRows - row, PANEL_ROWS);
      const first = x + row * xStride;
      multiplyPanel<L>(
        scratch,
        panel,
        columns,
        first,
        first + xStride,
        first + 2 * xStride,
        first + (count - 1) * xStride,
      );
      storeTotals(y + row * yStride, yStride, scratch, count, outputs - output);
    }
    for (let row = panelRows; row < rows; row++) {
      multiplyRow<L>(scratch, tile, tileBytes, x + row * xStride, 1, 0);
      storeTotals(y + row * yStride, yStride, scratch, 1, outputs - output);
    }
  }
}

/** Multiplies a tile of f32 by every row of x. */
function multiplyExpanded(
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
  for (let row: usize = 0; row < rows; ) {
    // A short last strip steps back over rows already done; with under four rows in all, each fills a strip alone.
    const count: usize = rows < 4 ? 1 : 4;
    row = min(row, rows - count);
    clear(totals, TOTALS_BYTES);
    addStrip4<F32>(totals, TILE_BYTES, x + row * xStride, count === 1 ? 0 : xStride, tile, TILE_BYTES, columns);
    storeTotals(y + row * yStride, yStride, totals, count, outputsLeft);
    row += count;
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
      multiplyExpanded(y, yStride, x, rows, expanded, columns, outputs - output, scratch);
    }
  }
}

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
  // With few rows, four tiles at a time keep eight sums going, and nothing is expanded.
  for (
    ;
    rows < 4 && output + 4 * TILE_ROWS <= outputs;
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
    if (element.bytes < 4) expandFloats<E>(expanded, tile, columns);
    multiplyExpanded(y, yStride, x, rows, element.bytes < 4 ? expanded : tile, columns, outputs - output, scratch);
  }
}
