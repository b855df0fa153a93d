import { weightsOf } from "@plumbline/ir";
import type { Backend, LoadOptions, Runner, WeightReader } from "../backend/backend.js";
import { storedBytes } from "../backend/weight-bytes.js";
import type { GpuRunner } from "../gpu/runner.js";
import { nodesOf, type Plan } from "../plan/plan.js";
import type { Watchdog } from "../webgpu/watchdog.js";
import { type Division, shareReader } from "./graph.js";
import { dividedRunner } from "./runner.js";

/** Loads and checks a plan on the GPU. */
export type GpuLoad = (read: WeightReader, options: LoadOptions) => Promise<Runner>;

interface Sides {
  readonly division: Division;
  readonly plan: Plan;
  readonly loadGpu: GpuLoad;
  readonly cpu: Backend;
  /** The one that will watch the steps. */
  readonly watchdog: Watchdog;
}

function weightBytes(plan: Plan): number {
  return weightsOf(nodesOf(plan)).reduce((sum, weight) => sum + storedBytes(weight), 0);
}

/** The GPU goes first, since it is the side that may not fit. */
export async function loadDivided(
  { division, plan, loadGpu, cpu, watchdog }: Sides,
  read: WeightReader,
  { signal, onProgress }: LoadOptions,
): Promise<Runner> {
  const experts = plan.experts as Plan;
  const gpuBytes = weightBytes(plan);
  const total = gpuBytes + weightBytes(experts);
  const after = (bytes: number): LoadOptions => ({
    signal,
    onProgress: (loaded) => onProgress?.(bytes + loaded, total),
  });
  const gpuRunner = (await loadGpu(shareReader(division, "gpu", read), after(0))) as GpuRunner;
  try {
    const cpuRunner = await cpu.load(experts, shareReader(division, "cpu", read), after(gpuBytes));
    return dividedRunner(gpuRunner, cpuRunner, division.mixtures, (work) => watchdog.excuse(work));
  } catch (error) {
    await gpuRunner.dispose();
    throw error;
  }
}
