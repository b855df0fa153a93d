import { inSlices, mapping, nextTask } from "@plumbline/vocab/internal";
import { checkWorker, threads } from "#platform";
import type { WeightReader } from "../../backend/backend.js";
import { weightBytes } from "../../backend/weight-bytes.js";
import { times } from "../../base/counting.js";
import { nodesOf } from "../../plan/plan.js";
import { Pool } from "../../workers/pool.js";
import { workersFor } from "../repack/packers.js";
import type { GpuRunner } from "../runner.js";
import type { Launch } from "../site.js";
import { Judge } from "./judge.js";
import { dataOf, type Exam, type TrialData } from "./trial-data.js";
import { type Trial, trialsOf } from "./trials.js";
import { sampleWeights } from "./weights.js";
import type { Answers, Request } from "./worker.js";

/** Runs the trials. It gives, for each kernel that left its error bound, the first place where it did. */
export type Check = () => Promise<Map<string, string>>;

/** One would take longer than a large model's upload. */
const WORKERS = 2;

/** Workers only save time. If one fails, or the platform has none, the result is undefined. */
async function dataFromWorkers(exam: Exam, signal?: AbortSignal): Promise<TrialData[] | undefined> {
  const source = await checkWorker();
  if (!source || signal?.aborted) return undefined;
  const pool = new Pool<Request, Answers>(threads, source, WORKERS);
  const close = (): Promise<void> => pool.close(undefined);
  signal?.addEventListener("abort", close);
  const ask = (worker: number): Promise<TrialData[]> => {
    const trials = exam.trials.filter((_, index) => index % WORKERS === worker);
    return pool.ask(worker, { type: "prepare", exam: { ...exam, trials } });
  };
  const shares = await Promise.all(times(WORKERS, ask)).catch(() => undefined);
  signal?.removeEventListener("abort", close);
  await close();
  return shares && exam.trials.map((_, index) => shares[index % WORKERS][Math.floor(index / WORKERS)]);
}

/**
 * Makes seeded input for each distinct launch of a plan, and the reference's results. That needs no compiled kernel, so
 * it can go on while the driver compiles. A large model's load waits for this thread, so it leaves that to others.
 */
export async function prepareCheck(runner: GpuRunner, read: WeightReader, signal?: AbortSignal): Promise<Check> {
  const { plan, capabilities } = runner;
  const nodes = new Map(nodesOf(plan).map((node) => [node.name, node]));
  const tried = new Set<Launch>();
  const trials = [...runner.launches].flatMap(([stage, launches]) =>
    trialsOf(launches, { stage, limits: plan.limits, capabilities }, tried),
  );
  const exam = { trials, nodes, capabilities, weights: await sampleWeights(trials, capabilities, read, signal) };
  const isLarge = workersFor(weightBytes(plan)) >= WORKERS;
  const data = (isLarge && (await dataFromWorkers(exam, signal))) || (await inSlices(dataOf(exam), signal));
  const judges = await inSlices(mapping(trials, (trial, index) => new Judge(trial, data[index], nodes)));

  return async () => {
    signal?.throwIfAborted();
    const start = (trial: Trial, index: number) =>
      Promise.allSettled([runner.runGroup({ ...trial, writes: data[index].writes, reads: judges[index].reads })]);
    // They are all under way at once, since some browsers take 100 ms over each read-back.
    const started = await inSlices(mapping(trials, start));
    const failures = new Map<string, string>();
    for (const [index, [outcome]] of (await Promise.all(started)).entries()) {
      if (outcome.status === "rejected") throw outcome.reason;
      await nextTask();
      const [{ kernel }, problem] = [trials[index].group, judges[index].problemIn(outcome.value)];
      if (problem && !failures.has(kernel)) failures.set(kernel, problem);
    }
    return failures;
  };
}
