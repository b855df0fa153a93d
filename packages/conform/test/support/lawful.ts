import { expect } from "vitest";
import { fuzzGraphs, type Subject } from "../../src/index.js";
import { collect, complaints } from "./run.js";

export async function expectLawful(subject: Subject, runs: number): Promise<void> {
  const results = await collect(fuzzGraphs(subject, { runs }));
  subject.dispose();
  expect(complaints(results)).toEqual([]);
  for (const { id, checked, undecided } of results) expect(checked, id).toBeGreaterThan(undecided);
}
