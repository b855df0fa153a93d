import type { RowSet } from "@plumbline/ir";
import type { Span, Step } from "../../backend/backend.js";

export interface Row {
  /** Its place among the step's token rows. */
  readonly index: number;
  readonly span: Span;
  readonly spanIndex: number;
  readonly position: number;
}

/** A step that runs only the token rows' nodes from `first` to `last`. It can read the last, be it an output or not. */
export interface PartStep extends Step {
  readonly part?: { readonly first: string; readonly last: string };
}

/** A step, row by row. */
export type Batch = Readonly<Record<RowSet, readonly Row[]>> & {
  readonly step: PartStep;
  /** Each span's first row. */
  readonly starts: readonly Row[];
};

export function batchOf(step: PartStep): Batch {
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
