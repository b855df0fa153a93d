import { expect, it } from "vitest";
import { catalogue } from "./mutation/catalogue.js";
import { EQUIVALENTS } from "./mutation/equivalents.js";
import { catcherOf, mutantsOf, sampleOf } from "./mutation/mutants.js";
import { OPERATORS } from "./mutation/operators.js";

const SAMPLE = 200;
const SEED = "1";

it("catches 95% of a sample of mutants, and the rest are known to be equivalent", { timeout: 1_800_000 }, async () => {
  const sample = sampleOf(mutantsOf(await catalogue()).values(), SAMPLE, SEED);
  expect(sample).toHaveLength(SAMPLE);
  expect(new Set(sample.map(({ operator }) => operator))).toEqual(new Set(Object.keys(OPERATORS)));

  // A known equivalent counts as a survivor without being run: it would go through every case.
  const tried = sample.filter(({ id }) => !EQUIVALENTS.some(({ mutants }) => mutants.test(id)));
  const survivors: string[] = [];
  for (const mutant of tried) if (!(await catcherOf(mutant, mutant.uses))) survivors.push(mutant.id);
  expect(survivors, "add a case that catches each, or list why it is equivalent").toEqual([]);
  expect(tried.length / SAMPLE).toBeGreaterThanOrEqual(0.95);
});
