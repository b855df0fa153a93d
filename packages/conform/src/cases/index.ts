import { ConformError } from "../errors.js";
import type { Shape } from "./define.js";
import { actQuantCases } from "./suites/act-quant.js";
import { attentionCases } from "./suites/attention.js";
import { copyCases } from "./suites/copy.js";
import { elementwiseCases } from "./suites/elementwise.js";
import { embedCases } from "./suites/embed.js";
import { expertCases } from "./suites/experts.js";
import { fusionCases } from "./suites/fusion.js";
import { linearCases } from "./suites/linear.js";
import { nonFiniteCases } from "./suites/non-finite.js";
import { normCases } from "./suites/norms.js";
import { poolCases } from "./suites/pool.js";
import { recurrentCases } from "./suites/recurrent.js";
import { ropeCases } from "./suites/rope.js";
import { sampleCases } from "./suites/sample.js";
import { sparseCases } from "./suites/sparse.js";
import { stepInputCases } from "./suites/step-inputs.js";
import { streamCases } from "./suites/streams.js";
import { trapCases } from "./suites/traps.js";
import { visionCases } from "./suites/vision.js";

/** A test fails if some kernel, op or fusion rule of a backend is in none of these shapes' plans. */
export const SHAPES: readonly Shape[] = [
  ...embedCases,
  ...linearCases,
  ...actQuantCases,
  ...normCases,
  ...elementwiseCases,
  ...copyCases,
  ...poolCases,
  ...ropeCases,
  ...stepInputCases,
  ...attentionCases,
  ...visionCases,
  ...sparseCases,
  ...streamCases,
  ...recurrentCases,
  ...fusionCases,
  ...expertCases,
  ...sampleCases,
  ...nonFiniteCases,
  ...trapCases,
];

export function suiteOf(id: string): string {
  return id.split(":")[0];
}

/** Each part of the filter is a suite, a family of suites such as `linear`, or an axis with its value. */
export function matches(id: string, filter: string): boolean {
  const parts = [id.split(/[.:]/)[0], ...id.split(/[:;]/)];
  return filter.split(/[:;]/).every((part) => part === "" || parts.includes(part));
}

/** The shapes, each cut down to the cases that match any of the filters; all, if there is none. */
export function selectShapes(filters: readonly string[] = []): readonly Shape[] {
  const unmatched = filters.find((filter) => !SHAPES.some(({ cases }) => cases.some(({ id }) => matches(id, filter))));
  if (unmatched !== undefined) {
    const suites = [...new Set(SHAPES.map(({ id }) => suiteOf(id)))].join(", ");
    throw new ConformError(
      "no-such-case",
      `No case matches ${JSON.stringify(unmatched)}; the suites are ${suites}.`,
      'give a suite, a whole id, or part of one such as "linear:format=q4_0;rows=33".',
    );
  }
  if (filters.length === 0) return SHAPES;
  return SHAPES.map((shape) => ({
    ...shape,
    cases: shape.cases.filter(({ id }) => filters.some((filter) => matches(id, filter))),
  })).filter(({ cases }) => cases.length > 0);
}
