// The host's side of `assembly/feedback/panel.ts`.
import type { BlockFormat } from "@plumbline/vocab/internal";
import type { BlockDescription } from "../blocks/description.js";
import { blockShapeOf } from "../blocks/formats.js";
import { fromPlanes } from "../blocks/repack.js";
import { emptyPlanes } from "../layout/planes.js";
import { readPlanes } from "../search/encode.js";
import { settingsOf } from "../search/settings.js";
import { PANEL } from "./feedback.js";
import { copyView, kernels, SKEW, scratch, type View } from "./kernels.js";

/** Up to `PANEL` columns of some rows, to be rounded. It is plain data, so that any thread can take it. */
export interface Panel {
  readonly format: BlockFormat;
  /** The feedback's, for these columns. `shares` has only their shares of each other's errors. */
  readonly places: Uint32Array;
  readonly weights: Float32Array;
  readonly shares: View;
  /** A multiple of 8, up to `PANEL_ROWS`. */
  readonly rows: number;
  /** A line for each whole row. */
  readonly values: View;
  /** A line for each column, with its shares of the errors of earlier panels. */
  readonly carried: View;
  /** Gets a line for each column. */
  readonly errors: View;
  /** The whole rows' blocks, of which it gets the panel's. */
  readonly bytes: Uint8Array;
}

/** So many rows of a panel fit the search's own arrays. */
export const PANEL_ROWS = 64;
const STRIDE = PANEL_ROWS + SKEW;
/** Each trial of a scale rounds the whole group with feedback. More than this gain next to nothing. */
const MOST_TRIALS = 24;

/** Leaves the blocks' codes and scales in the search's arrays, with the blocks in the order of their rounding. */
function search({ places, weights, shares, rows, values, carried, errors }: Panel, blockValues: number): void {
  const { wasm } = kernels();
  const width = places.length;
  const [lines, earlier] = scratch(width * STRIDE, width * STRIDE).map((each) => ({ values: each, stride: STRIDE }));
  for (let row = 0, start = 0; row < rows; row++, start += values.stride) {
    for (let line = 0; line < width; line++) lines.values[line * STRIDE + row] = values.values[start + places[line]];
  }
  copyView(earlier, carried, width, rows);
  const { buffer } = wasm.memory;
  copyView({ values: new Float32Array(buffer, wasm.COUPLING.value), stride: PANEL }, shares, width, width);
  new Float32Array(buffer, wasm.COLUMN_WEIGHTS.value).set(weights);
  const own = places.map((place, index) => index - (index % blockValues) + (place % blockValues));
  new Uint32Array(buffer, wasm.PLACES.value).set(own);
  wasm.roundPanel(lines.values.byteOffset, earlier.values.byteOffset, 4 * STRIDE, width, rows);
  copyView(errors, lines, width, rows);
}

export function roundPanel(panel: Panel): void {
  const { format, places, rows, bytes } = panel;
  const description = blockShapeOf(format) as BlockDescription;
  const { layout, blockValues, blockBytes } = description;
  const machine = kernels();
  const settings = settingsOf(description, true);
  machine.configure(description, { ...settings, trials: Math.min(settings.trials, MOST_TRIALS) });
  search(panel, blockValues);

  const count = rows * places.length;
  const planes = emptyPlanes(layout, count);
  const blocks = new Uint8Array((count / blockValues) * blockBytes);
  machine.wasm.writePlanes(count);
  readPlanes(machine, layout, planes);
  fromPlanes(format, planes, blocks);
  for (let start = 0, from = 0; start < bytes.length; start += bytes.length / rows) {
    for (let column = 0; column < places.length; column += blockValues) {
      const to = start + Math.floor(places[column] / blockValues) * blockBytes;
      for (let at = 0; at < blockBytes; at++) bytes[to + at] = blocks[from++];
    }
  }
}
