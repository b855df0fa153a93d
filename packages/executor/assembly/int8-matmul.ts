// The matmul of int8 activations and quantized weights: which kernel takes which rows. It has the arguments of matmul.ts.
import { activationRowBytes, firstBlockAt, valueBytes } from "./int8-dot";
import { multiplyPanel, PANEL_ROWS, unpackPanel } from "./int8-panel";
import { multiplyRows, OneRow, STREAM_BYTES, TwoRows } from "./int8-row";
import { multiplyBySigns, STRIP_TILES } from "./int8-signs";
import { storeTotals, TOTALS_BYTES, tileBytesOf } from "./matmul";
import { fitsBytes, heaviestLane, SUMMARY_BYTES } from "./quantize";
import { BLOCK_VALUES } from "./records";
import { TILE_BYTES, TILE_ROWS } from "./simd";

/** A word that says how many distant streams of weights to follow at once, up to 4. The host sets it by measurement. */
const STREAMS_AT: usize = 20;

/** Multiplies `tiles` tiles, `step` tiles apart, by a few rows: two at a time, if the layout has that kernel. */
function multiplyFew<L>(
  y: usize,
  yStride: usize,
  x: usize,
  rows: usize,
  tile: usize,
  columns: usize,
  outputs: usize,
  totals: usize,
  tiles: usize,
  step: usize,
): void {
  const tileBytes = tileBytesOf<L>(columns);
  const xStride = activationRowBytes(columns);
  const layout = changetype<L>(0);
  const most: usize = isDefined(layout.takesTwoRows) ? 2 : 1;
  for (let row: usize = 0; row < rows; row += most, x += most * xStride, y += most * yStride) {
    const count = min(rows - row, most);
    if (count === 1) multiplyRows<L, OneRow>(totals, tile, tileBytes, x, 0, tiles, step * tileBytes);
    else if (isDefined(layout.takesTwoRows))
      multiplyRows<L, TwoRows>(totals, tile, tileBytes, x, xStride, tiles, step * tileBytes);
    for (let stream: usize = 0; stream < tiles; stream++) {
      const output = stream * step * TILE_ROWS;
      storeTotals(y + 4 * output, yStride, totals + stream * STREAM_BYTES, count, outputs - output);
    }
  }
}

/** Multiplies every row by the panel that follows `totals`, and meanwhile draws the next tile into the cache. */
export function multiplyByPanel<D>(
  dots: D,
  y: usize,
  yStride: usize,
  x: usize,
  rows: usize,
  columns: usize,
  outputsLeft: usize,
  totals: usize,
  next: usize,
  nextBytes: usize,
): void {
  const xStride = activationRowBytes(columns);
  const drawnBytes = (columns / BLOCK_VALUES) * (valueBytes<D>(dots) + SUMMARY_BYTES);
  for (let row: usize = 0, drawn: usize = 0; row < rows; row += PANEL_ROWS, drawn += drawnBytes) {
    const count = min(rows - row, PANEL_ROWS);
    const a = x + row * xStride;
    const d = a + (count - 1) * xStride;
    const b = min(a + xStride, d);
    const c = min(a + 2 * xStride, d);
    const ahead = max(drawn + 1, drawnBytes) <= nextBytes ? next + min(drawn, nextBytes - drawnBytes) : a;
    if (isDefined(dots.inShortSums)) {
      // Sums that could pass 16 bits seldom do. Where these rows' cannot, the quicker way gives the same integers.
      let heaviest = max(heaviestLane(a, columns), heaviestLane(b, columns));
      heaviest = max(heaviest, max(heaviestLane(c, columns), heaviestLane(d, columns)));
      if (heaviest * dots.largestLevel > i16.MAX_VALUE) multiplyPanel<D>(dots, totals, columns, ahead, a, b, c, d);
      else multiplyPanel(dots.inShortSums, totals, columns, ahead, a, b, c, d);
    } else multiplyPanel<D>(dots, totals, columns, ahead, a, b, c, d);
    storeTotals(y + row * yStride, yStride, totals, count, outputsLeft);
  }
}

/** Under this many rows, unpacking a tile again and again costs less than making a panel of it. */
/* @inline */ function fewRows<L>(layout: L): usize {
  if (!layout.isTuned) return 2;
  const isPlain = !layout.hasTable && layout.highWords === 0 && layout.dots.runValues === BLOCK_VALUES;
  return isDefined(layout.takesTwoRows) && isPlain ? 2 * PANEL_ROWS : PANEL_ROWS;
}

/** From this many rows on, the larger panel of int8-signs.ts pays. */
const SIGNS_ROWS: usize = 24;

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
  const layout = changetype<L>(0);
  const tileBytes = tileBytesOf<L>(columns);
  if (isDefined(layout.takesSigns)) {
    const strip = STRIP_TILES * TILE_ROWS;
    while (rows >= SIGNS_ROWS && outputs >= strip && fitsBytes(x, columns)) {
      multiplyBySigns<L>(y, yStride, x, activationRowBytes(columns), rows, tile, tileBytes, scratch);
      y += 4 * strip;
      tile += STRIP_TILES * tileBytes;
      outputs -= strip;
    }
  }
  const tiles = (outputs + TILE_ROWS - 1) / TILE_ROWS;
  x += firstBlockAt(layout.dots, columns);
  if (rows < fewRows<L>(layout)) {
    const wanted = max(load<usize>(STREAMS_AT), 1);
    const step = (tiles + wanted - 1) / wanted;
    for (let index: usize = 0; index < step; index++, tile += tileBytes, y += TILE_BYTES, outputs -= TILE_ROWS) {
      multiplyFew<L>(y, yStride, x, rows, tile, columns, outputs, scratch, (tiles - index + step - 1) / step, step);
    }
    return;
  }
  // One or two rows that are left over go faster alone than as a panel's four.
  const left: usize = layout.isTuned && rows % PANEL_ROWS < 3 ? rows % PANEL_ROWS : 0;
  const leftX = x + (rows - left) * activationRowBytes(columns);
  for (const end = tile + tiles * tileBytes; tile < end; tile += tileBytes, y += TILE_BYTES, outputs -= TILE_ROWS) {
    const next = tile + tileBytes;
    unpackPanel<L>(scratch + TOTALS_BYTES, tile, tileBytes);
    multiplyByPanel(
      layout.dots,
      y,
      yStride,
      x,
      rows - left,
      columns,
      outputs,
      scratch,
      next,
      next < end ? tileBytes : 0,
    );
    if (left > 0)
      multiplyFew<L>(y + (rows - left) * yStride, yStride, leftX, left, tile, columns, outputs, scratch, 1, 0);
  }
}
