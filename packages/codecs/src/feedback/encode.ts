import type { BlockFormat } from "@plumbline/vocab/internal";
import type { BlockDescription } from "../blocks/description.js";
import { blockShapeOf } from "../blocks/formats.js";
import { wholeCount } from "../errors.js";
import type { Overflow } from "../floats/minifloat.js";
import { confine } from "../search/encode.js";
import { rangeOf, settingsOf } from "../search/settings.js";
import { type Crew, performAll } from "./crew.js";
import { type Feedback, PANEL, SPAN, sharesFrom } from "./feedback.js";
import { type View, viewAt } from "./kernels.js";
import { PANEL_ROWS, type Panel } from "./panel.js";
import { addProductOnCascade, addProductOnCpu } from "./products.js";

/** Rows that go together: enough to fill a GPU, and to give every thread some. */
export const FEEDBACK_ROWS = 2048;

/** What the threads share while they round some rows. */
type Batch = Pick<Panel, "format" | "rows" | "values" | "carried" | "errors" | "bytes">;

/** The panel that starts at this column, cut among the threads. `carried` starts at that column too. */
function partsOf(batch: Batch, feedback: Feedback, first: number, carried: View): Panel[] {
  const { format, rows, values, errors, bytes } = batch;
  const rowBytes = bytes.length / rows;
  const columns = {
    places: feedback.places.slice(first, first + PANEL),
    weights: feedback.weights.slice(first, first + PANEL),
    shares: viewAt(sharesFrom(feedback, first), first, 0),
  };
  const starts = Array.from({ length: Math.ceil(rows / PANEL_ROWS) }, (_, index) => index * PANEL_ROWS);
  return starts.map((row) => ({
    format,
    ...columns,
    rows: Math.min(PANEL_ROWS, rows - row),
    values: viewAt(values, row, 0),
    carried: viewAt(carried, 0, row),
    errors: viewAt(errors, first, row),
    bytes: bytes.subarray(row * rowBytes, (row + PANEL_ROWS) * rowBytes),
  }));
}

/** A span gets its shares of all earlier spans' errors at once. Each of its panels then adds those of the span's own. */
async function roundBatch(batch: Batch, feedback: Feedback, crew: Crew): Promise<void> {
  const columns = feedback.places.length;
  const shape = { columns: batch.rows, sign: 1, coarse: true, upper: false } as const;
  for (let span = 0; span < columns; span += SPAN) {
    const end = Math.min(span + SPAN, columns);
    batch.carried.values.fill(0);
    const far = { to: batch.carried, a: sharesFrom(feedback, span), b: batch.errors, depth: span, rows: end - span };
    await addProductOnCascade(crew, "error feedback", { ...far, ...shape });
    for (let first = span; first < end; first += PANEL) {
      const to = viewAt(batch.carried, first - span, 0);
      const near = { to, a: viewAt(sharesFrom(feedback, first), span, 0), b: viewAt(batch.errors, span, 0) };
      await addProductOnCpu(crew, { ...near, depth: first - span, rows: Math.min(PANEL, end - first), ...shape });
      await performAll(crew, partsOf(batch, feedback, first, to));
    }
  }
}

/** Searches for the blocks whose outputs have the least error. Each row is found by itself. */
export async function encodeWithFeedback(
  format: BlockFormat,
  values: Float32Array,
  feedback: Feedback,
  crew: Crew,
  overflow?: Overflow,
): Promise<Uint8Array> {
  const description = blockShapeOf(format) as BlockDescription;
  const columns = feedback.places.length;
  const rowBytes = wholeCount(format, columns, description.blockValues, "values") * description.blockBytes;
  const total = wholeCount(format, values.length, columns, "values");
  const result = new Uint8Array(total * rowBytes);
  for (let row = 0; row < total; row += FEEDBACK_ROWS) {
    const count = Math.min(FEEDBACK_ROWS, total - row);
    const rows = 8 * Math.ceil(count / 8);
    const lines = (height: number, stride: number): View => ({ values: crew.floats(height * stride), stride });
    const batch: Batch = {
      ...{ format, rows, values: lines(rows, columns), errors: lines(columns, rows) },
      carried: lines(Math.min(SPAN, columns), rows),
      bytes: new Uint8Array(crew.floats((rows * rowBytes) / 4).buffer, 0, rows * rowBytes),
    };
    batch.values.values.set(values.subarray(row * columns, (row + count) * columns));
    confine(format, batch.values.values, row * columns, rangeOf(settingsOf(description, true)), overflow);
    await roundBatch(batch, feedback, crew);
    result.set(batch.bytes.subarray(0, count * rowBytes), row * rowBytes);
  }
  return result;
}
