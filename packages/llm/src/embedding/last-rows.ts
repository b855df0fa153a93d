import type { Engine } from "@plumbline/executor";
import { LlmError } from "../base/errors.js";

/** Enough inputs to fill the next step. */
const UNDER_WAY = 64;

export interface Input {
  readonly tokens: readonly number[];
  /** Where a text starts after its prompt, or a document after its query. */
  readonly secondPart?: number;
}

/** A loop that throws ends it for every other loop that shares it. */
function* closable<T>(items: Iterable<T>): Generator<T> {
  yield* items;
}

/** Each input's one row of a graph's output, in order. */
export async function lastRows(
  engine: Engine,
  inputs: readonly Input[],
  output: string,
  // The engine takes requests that share a signal for one caller's, so others get their turn beside a long list.
  signal = new AbortController().signal,
): Promise<Float32Array[]> {
  const rows = new Array<Float32Array>(inputs.length);
  const waiting = closable(inputs.entries());
  async function work(): Promise<void> {
    for (const [index, { tokens, secondPart }] of waiting) {
      for await (const { values } of engine.evaluate(tokens, { read: [output], lastOnly: true, secondPart, signal })) {
        rows[index] = values[output].slice();
      }
      if (rows[index].every(Number.isFinite)) continue;
      const problem = `The ${output} of input ${index} is not finite.`;
      throw new LlmError("corrupt-model", problem, "check the weights for damage.");
    }
  }
  await Promise.all(Array.from({ length: Math.min(UNDER_WAY, inputs.length) }, work));
  return rows;
}
