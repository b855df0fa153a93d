import { type Capabilities, PORTABLE } from "@plumbline/executor/backends";
import type { Shape } from "../../src/cases/define.js";
import { matches, SHAPES } from "../../src/cases/index.js";
import type { CaseResult } from "../../src/results.js";
import { runShape } from "../../src/run/run.js";
import type { Subject } from "../../src/subjects/subject.js";

const LARGE: Capabilities = { bindingBytes: 2 ** 31, workgroupBytes: 49_152, workgroupThreads: 1024 };
const LAPTOP: Capabilities = { ...LARGE, workgroupBytes: 32_768 };

/** The kinds of device that get different kernels. */
export const DEVICES = {
  portable: PORTABLE,
  large: { ...LARGE, keepsF16Subnormals: true },
  compact: { ...PORTABLE, compact: true },
  matrix: { ...LARGE, matrix: { side: 16, subgroupSize: 32 } },
  "small matrix": { ...LARGE, keepsF16Subnormals: true, matrix: { side: 8, subgroupSize: 8 } },
  apple: { ...LAPTOP, matrixConfig: { component: "f32", rows: 8, columns: 8, depth: 8 } },
  intel: { ...LAPTOP, matrixConfig: { component: "f16", rows: 8, columns: 16, depth: 16 } },
} satisfies Record<string, Capabilities>;

/** Shapes that would keep the interpreter busy for minutes. */
export const HUGE = ["trap.binding_limit", "trap.dispatch_limit", "sample.large"];

/** `PLUMBLINE_THOROUGH=1` runs every case, where a test would otherwise take a share of them. */
export const THOROUGH = Boolean(process.env.PLUMBLINE_THOROUGH);

export function shapesWithout(filters: readonly string[]): Shape[] {
  return SHAPES.filter(({ id }) => !filters.some((filter) => matches(id, filter)));
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export async function resultsOf(subject: Subject, shapes: readonly Shape[]): Promise<CaseResult[]> {
  const results: CaseResult[] = [];
  for (const shape of shapes) results.push(...(await collect(runShape(subject, shape))));
  return results;
}

/** A line for each case that did not pass. */
export function complaints(results: readonly CaseResult[]): string[] {
  return results.filter(({ status }) => status !== "passed").map(({ id, reason }) => `${id}: ${reason}`);
}
