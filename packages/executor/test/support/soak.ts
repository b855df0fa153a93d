import { mix } from "../../src/base/gumbel.js";
import { type Fault, failing, generate, type Outcome, type Run } from "./tampering.js";
import { randomTokens, tinyModel } from "./tiny-model.js";

const FAULTS: readonly Fault[] = ["lost", "out-of-memory", "validation", "hang"];
/** Runs share this many sets of prompts, so that the fault-free runs cost little. */
const WORKLOADS = 4;
/** Short, since each hang is waited out. */
const WATCHDOG_MS = 400;

const model = tinyModel({ layers: 1 });

function workload(index: number): Run {
  const prompts = Array.from({ length: 1 + (index % 3) }, (_, i) => randomTokens(1 + (mix(8 * index + i) % 60), i));
  // The check makes many calls, so without it more of the faults fall in the streams.
  return { prompts, maxTokens: 12, check: index === 0 };
}

export interface SoakRun {
  readonly fault: Fault;
  /** Which of the device's chances to fail was taken. */
  readonly doomed: number;
  readonly expected: number[][];
  readonly outcome: Outcome;
}

/** For each seed, generates from one to three streams on a GPU that fails in one way at one point of load or use. */
export async function* soak(seeds: Iterable<number>): AsyncGenerator<SoakRun> {
  const known = new Map<number, { expected: number[][]; chances: Record<Fault, number> }>();
  for (const seed of seeds) {
    const fault = FAULTS[seed % FAULTS.length];
    const index = mix(seed) % WORKLOADS;
    const run = workload(index);
    let faultFree = known.get(index);
    if (!faultFree) {
      const { gpu, chances } = await failing();
      const { streams } = await generate(model, { ...run, gpu, fallback: false });
      faultFree = { expected: streams, chances };
      known.set(index, faultFree);
    }
    const doomed = mix(mix(seed) + 1) % faultFree.chances[fault];
    const { gpu } = await failing(fault, doomed);
    const outcome = await generate(model, { ...run, gpu, ...(fault === "hang" && { watchdogMs: WATCHDOG_MS }) });
    yield { fault, doomed, expected: faultFree.expected, outcome };
  }
}
