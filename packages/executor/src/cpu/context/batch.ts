import type { RowSet } from "@plumbline/ir/internal";
import type { Span, Step } from "../../backend/backend.js";

export interface Row {
  /** Its place among the step's token rows. */
  readonly index: number;
  readonly span: Span;
  readonly spanIndex: number;
  readonly position: number;
}

/** A step, row by row. */
export type Batch = Readonly<Record<RowSet, readonly Row[]>> & {
  readonly step: Step;
  /** Each span's first row. */
  readonly starts: readonly Row[];
};

export function batchOf(step: Step): Batch {
  const tokens: Row[] = [];
  const outputs: Row[] = [];
  for (const [spanIndex, span] of step.spans.entries()) {
    for (let offset = 0; offset < span.tokens.length; offset++) {
      const row = { index: tokens.length, span, spanIndex, position: span.position + offset };
      tokens.push(row);
      if (offset >= span.tokens.length - span.outputs) outputs.push(row);
    }
  }
  return { step, tokens, outputs, starts: tokens.filter(({ span, position }) => position === span.position) };
}
