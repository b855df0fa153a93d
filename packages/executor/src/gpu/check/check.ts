import { inSlices, mapping, nextTask } from "@plumbline/vocab/internal";
import type { WeightReader } from "../../backend/backend.js";
import { nodesOf } from "../../plan/plan.js";
import type { GpuRunner } from "../runner.js";
import type { Launch } from "../site.js";
import { TrialRun } from "./trial-run.js";
import { trialsOf } from "./trials.js";
import { WeightSample } from "./weights.js";

/**
 * Runs each distinct launch of a loaded plan on seeded input, and compares it with the reference. Returns, for each
 * kernel that left its error bound, the first place where it did.
 */
export async function checkKernels(
  runner: GpuRunner,
  read: WeightReader,
  signal?: AbortSignal,
): Promise<Map<string, string>> {
  const { plan, capabilities } = runner;
  const nodes = new Map(nodesOf(plan).map((node) => [node.name, node]));
  const weights = new WeightSample(read);
  const failures = new Map<string, string>();
  const tried = new Set<Launch>();
  for (const [stage, launches] of runner.launches) {
    signal?.throwIfAborted();
    const trials = trialsOf(launches, { stage, limits: plan.limits, capabilities }, tried);
    const runs = trials.map((trial) => new TrialRun(trial, runner, nodes));
    for (const run of runs) await run.fetch(weights);
    // A stage's trials are all under way at once, since some browsers take 100 ms over each read-back.
    const started = await inSlices(mapping(runs, (run) => Promise.allSettled([run.start()])));
    const problems: (string | undefined)[] = [];
    for (const [outcome] of await Promise.all(started)) {
      if (outcome.status === "rejected") throw outcome.reason;
      await nextTask();
      problems.push(outcome.value(weights));
    }
    for (const [index, problem] of problems.entries()) {
      const { kernel } = trials[index].group;
      if (problem && !failures.has(kernel)) failures.set(kernel, problem);
    }
  }
  return failures;
}
