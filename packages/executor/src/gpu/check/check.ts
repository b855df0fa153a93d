import { inSlices, mapping, nextTask } from "@plumbline/vocab/internal";
import type { WeightReader } from "../../backend/backend.js";
import { nodesOf } from "../../plan/plan.js";
import type { GpuRunner } from "../runner.js";
import type { Launch } from "../site.js";
import { type Start, TrialRun } from "./trial-run.js";
import { trialsOf } from "./trials.js";
import { WeightSample } from "./weights.js";

/** Runs the trials. It gives, for each kernel that left its error bound, the first place where it did. */
export type Check = () => Promise<Map<string, string>>;

/**
 * Makes seeded input for each distinct launch of a plan, and the reference's results. That needs no compiled kernel, so
 * it can go on while the driver compiles.
 */
export async function prepareCheck(runner: GpuRunner, read: WeightReader, signal?: AbortSignal): Promise<Check> {
  const { plan, capabilities } = runner;
  const nodes = new Map(nodesOf(plan).map((node) => [node.name, node]));
  const weights = new WeightSample(read);
  const tried = new Set<Launch>();
  const runs: { kernel: string; start: Start }[] = [];
  for (const [stage, launches] of runner.launches) {
    for (const trial of trialsOf(launches, { stage, limits: plan.limits, capabilities }, tried)) {
      signal?.throwIfAborted();
      runs.push({ kernel: trial.group.kernel, start: await new TrialRun(trial, runner, nodes).prepare(weights) });
    }
  }

  return async () => {
    signal?.throwIfAborted();
    // They are all under way at once, since some browsers take 100 ms over each read-back.
    const started = await inSlices(mapping(runs, ({ start }) => Promise.allSettled([start()])));
    const failures = new Map<string, string>();
    for (const [index, [outcome]] of (await Promise.all(started)).entries()) {
      if (outcome.status === "rejected") throw outcome.reason;
      await nextTask();
      const [{ kernel }, problem] = [runs[index], outcome.value()];
      if (problem && !failures.has(kernel)) failures.set(kernel, problem);
    }
    return failures;
  };
}
