// The matmul of int8 activations and quantized weights: which kernel takes which rows. It has the arguments of matmul.ts.
import { activationRowBytes, firstBlockAt, valueBytes } from "./int8-dot";
import { multiplyPanel, PANEL_ROWS, panelGap, unpackPanel } from "./int8-panel";
import { multiplyRows, OneRow, STREAM_BYTES, TwoRows } from "./int8-row";
import { multiplyBySigns, STRIP_TILES } from "./int8-signs";
import { storeTotals, TOTALS_BYTES, tileBytesOf } from "./matmul";
import { fitsBytes, heaviestLane, SUMMARY_BYTES } from "./quantize";
import { BLOCK_VALUES } from "./records";
import { storeEight, TILE_BYTES, TILE_ROWS } from "./simd";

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

/** Tiles that are unpacked at once. The second finds four rows of activations in the nearest cache, and ends their lines of y. */
export const PANELS: usize = 2;

/**
 * A bit for each four rows whose sums could pass 16 bits, which is seldom. For the others, the quicker way gives the
 * same integers. Past 128 rows, the bits go round again.
 */
export function heavyRows<D>(dots: D, x: usize, rows: usize, columns: usize): u32 {
  let heavy: u32 = 0;
  if (isDefined(dots.inShortSums)) {
    for (let row: usize = 0; row < rows; row++, x += activationRowBytes(columns)) {
      if (heaviestLane(x, columns) * dots.largestLevel > i16.MAX_VALUE) heavy |= 1 << (<u32>(row / PANEL_ROWS));
    }
  }
  return heavy;
}

/**
 * Multiplies every row by the panels in scratch memory, of as many tiles as `outputs` takes. Meanwhile it draws the
 * weights from `next` to `nextEnd` into the cache.
 */
export function multiplyByPanels<D>(
  dots: D,
  y: usize,
  yStride: usize,
  x: usize,
  rows: usize,
  columns: usize,
  outputs: usize,
  scratch: usize,
  next: usize,
  nextEnd: usize,
  heavy: u32,
): void {
  const xStride = activationRowBytes(columns);
  const drawnBytes = (columns / BLOCK_VALUES) * (valueBytes<D>(dots) + SUMMARY_BYTES);
  const gap = panelGap<D>(dots, columns);
  const lastRow = x + (rows - 1) * xStride;
  let row: usize = 0;
  do {
    const a = x + row * xStride;
    const b = min(a + xStride, lastRow);
    const c = min(b + xStride, lastRow);
    const d = min(c + xStride, lastRow);
    let totals = scratch;
    let output: usize = 0;
    do {
      const ahead = next < nextEnd ? min(next, nextEnd - drawnBytes) : a;
      if (isDefined(dots.inShortSums)) {
        if ((heavy >> <u32>(row / PANEL_ROWS)) & 1) multiplyPanel<D>(dots, totals, columns, ahead, a, b, c, d);
        else multiplyPanel(dots.inShortSums, totals, columns, ahead, a, b, c, d);
      } else multiplyPanel<D>(dots, totals, columns, ahead, a, b, c, d);
      const to = y + row * yStride + 4 * output;
      if (rows - row >= PANEL_ROWS && outputs - output >= TILE_ROWS) {
        /* @unroll */ for (let each = 0; each < 4; each++) {
          storeEight(to + each * yStride, v128.load(totals, 32 * each), v128.load(totals, 32 * each + 16));
        }
      } else storeTotals(to, yStride, totals, min(rows - row, PANEL_ROWS), outputs - output);
      next += min(nextEnd - next, drawnBytes);
      totals += gap;
      output += TILE_ROWS;
    } while (output < outputs);
    row += PANEL_ROWS;
  } while (row < rows);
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
      const ahead = outputs < 2 * strip ? tile : tile + STRIP_TILES * tileBytes;
      multiplyBySigns<L>(y, yStride, x, activationRowBytes(columns), rows, tile, tileBytes, scratch, ahead);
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
  const end = tile + tiles * tileBytes;
  const gap = panelGap(layout.dots, columns);
  const heavy = heavyRows(layout.dots, x, rows, columns);
  while (tile < end) {
    const count = min(outputs, PANELS * TILE_ROWS);
    const next = tile + min(end - tile, PANELS * tileBytes);
    let panels: usize = 0;
    for (; panels * TILE_ROWS < count; panels++)
      unpackPanel<L>(scratch + panels * gap + TOTALS_BYTES, tile + panels * tileBytes, tileBytes);
    const nextEnd = next + min(end - next, PANELS * tileBytes);
    multiplyByPanels(layout.dots, y, yStride, x, rows - left, columns, count, scratch, next, nextEnd, heavy);
    if (left > 0)
      multiplyFew<L>(y + (rows - left) * yStride, yStride, leftX, left, tile, columns, count, scratch, panels, 1);
    tile = next;
    y += 4 * count;
    outputs -= count;
  }
}
