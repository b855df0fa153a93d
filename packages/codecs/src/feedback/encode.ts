import type { BlockFormat } from "@plumbline/vocab/internal";
import type { BlockDescription } from "../blocks/description.js";
import { blockShapeOf } from "../blocks/formats.js";
import { fromPlanes } from "../blocks/repack.js";
import { wholeCount } from "../errors.js";
import type { Overflow } from "../floats/minifloat.js";
import { emptyPlanes } from "../layout/planes.js";
import { confine, readPlanes } from "../search/encode.js";
import { rangeOf, settingsOf } from "../search/settings.js";
import { type Feedback, PANEL, panelStart } from "./feedback.js";
import { addProductInPlace, kernels, scratch, type View, viewAt } from "./kernels.js";

/** Rows that go together, and so share each reading of the feedback. */
const BATCH = 128;
const STRIDE = BATCH + 8;
/** Each trial of a scale rounds the whole group with feedback. More than this gain next to nothing. */
const MOST_TRIALS = 24;

/** What the search finds, for whole rows. */
interface Found {
  readonly codes: Uint8Array;
  readonly scales: Float32Array;
  readonly offsets: Float32Array;
  readonly superScales: Float32Array;
  readonly superOffsets: Float32Array;
}

/** Gives `to` a line for each of these places in a row, with a value for each row of `from`. */
function transpose(to: Float32Array, from: Float32Array, columns: number, places: Uint32Array): void {
  for (let row = 0, start = 0; start < from.length; row++, start += columns) {
    for (let line = 0; line < places.length; line++) to[line * STRIDE + row] = from[start + places[line]];
  }
}

function search({ places, weights, shares }: Feedback, values: Float32Array, group: number): Found {
  const { wasm } = kernels();
  const columns = places.length;
  const rows = 8 * Math.ceil(values.length / columns / 8);
  const count = rows * columns;
  const results = [count / 4, count / group, count / group, count / 32, count / 32].map(Math.ceil);
  const [errors, carried, earlier, codes, scales, offsets, superScales, superOffsets] = scratch(
    ...[columns * STRIDE, PANEL * STRIDE, PANEL * PANEL, ...results],
  );
  const found = {
    codes: new Uint8Array(codes.buffer, codes.byteOffset, count),
    scales,
    offsets,
    superScales,
    superOffsets,
  };
  for (const [name, array] of Object.entries(found)) wasm[name as keyof Found].value = array.byteOffset;
  wasm.rowLength.value = columns;
  const memory = new Float32Array(wasm.memory.buffer);
  const lines: View = { values: errors, stride: STRIDE };
  transpose(errors.fill(0), values, columns, places);

  for (let first = 0; first < columns; first += PANEL) {
    const width = Math.min(PANEL, columns - first);
    const sharesOf = (line: number): Float32Array =>
      shares.subarray(panelStart(first) + line * PANEL).subarray(0, PANEL * PANEL);
    carried.fill(0);
    for (let line = 0; line < first; line += PANEL) {
      earlier.set(sharesOf(line));
      addProductInPlace({
        to: { values: carried, stride: STRIDE },
        a: { values: earlier, stride: PANEL },
        b: viewAt(lines, line, 0),
        ...{ depth: PANEL, rows: width, columns: rows, sign: 1, coarse: true, upper: false },
      });
    }
    memory.set(sharesOf(first), wasm.COUPLING.value / 4);
    memory.set(weights.subarray(first, first + width), wasm.COLUMN_WEIGHTS.value / 4);
    new Uint32Array(memory.buffer, wasm.PLACES.value).set(places.subarray(first, first + width));
    wasm.roundPanel(viewAt(lines, first, 0).values.byteOffset, carried.byteOffset, 4 * STRIDE, width, rows);
  }
  return found;
}

function store(
  format: BlockFormat,
  description: BlockDescription,
  found: Found,
  group: number,
  bytes: Uint8Array,
): void {
  const { layout, blockValues, blockBytes } = description;
  const machine = kernels();
  const total = (bytes.length / blockBytes) * blockValues;
  for (let start = 0; start < total; start += machine.capacity) {
    const count = Math.min(machine.capacity, total - start);
    new Uint8Array(machine.wasm.memory.buffer, machine.wasm.CODES.value).set(
      found.codes.subarray(start, start + count),
    );
    for (const [region, all, size] of [
      ["SCALES", found.scales, group],
      ["OFFSETS", found.offsets, group],
      ["SUPER_SCALES", found.superScales, PANEL],
      ["SUPER_OFFSETS", found.superOffsets, PANEL],
    ] as const) {
      const part = all.subarray(start / size, (start + count) / size);
      machine.floats(region, part.length).set(part);
    }
    machine.wasm.writePlanes(count);
    const planes = emptyPlanes(layout, count);
    readPlanes(machine, layout, planes);
    fromPlanes(
      format,
      planes,
      bytes.subarray((start / blockValues) * blockBytes, ((start + count) / blockValues) * blockBytes),
    );
  }
}

/** Searches for the blocks whose outputs have the least error. Each row is found by itself. */
export function encodeWithFeedback(
  format: BlockFormat,
  values: Float32Array,
  feedback: Feedback,
  overflow?: Overflow,
): Uint8Array {
  const description = blockShapeOf(format) as BlockDescription;
  const columns = feedback.places.length;
  const rowBytes = wholeCount(format, columns, description.blockValues, "values") * description.blockBytes;
  const rows = wholeCount(format, values.length, columns, "values");
  const bytes = new Uint8Array(rows * rowBytes);
  const settings = settingsOf(description, true);
  kernels().configure(description, { ...settings, trials: Math.min(settings.trials, MOST_TRIALS) });
  for (let row = 0; row < rows; row += BATCH) {
    const [start, end] = [row * columns, (row + BATCH) * columns];
    const batch = values.slice(start, end);
    confine(format, batch, start, rangeOf(settings), overflow);
    const found = search(feedback, batch, settings.groupSize);
    store(format, description, found, settings.groupSize, bytes.subarray(row * rowBytes, (row + BATCH) * rowBytes));
  }
  return bytes;
}
