// Finds a split for a model that the GPU has no room for.
import { splitsOf } from "../partition/offload.js";
import type { Plan } from "../plan/plan.js";
import { megabytes, memoryOf, type Sizing } from "./sizing.js";

/** The share of the GPU's room that a plan may count on. The rest is for padding, uploads and a cache as it grows. */
const USABLE = 0.85;
/** More than the kernels' scratch memory, which a plan does not count. */
const SCRATCH_BYTES = 2 ** 24;

export interface Fit {
  readonly sizing: Sizing;
  readonly notice: string;
}

/** What a plan takes on its own device, with the cache full. */
function ownBytes(plan: Plan): number {
  const { weights, cache, state = 0, activations } = memoryOf(plan);
  return weights + cache + state + activations;
}

/** The split that keeps most on the GPU, and is smaller there than the plan that failed. */
export async function fitSplit(
  sizing: Sizing,
  failed: Plan,
  planOf: (sizing: Sizing) => Plan,
  measureRoom: (most: number) => Promise<number>,
): Promise<Fit | undefined> {
  const needed = ownBytes(failed);
  // A GPU with this much room did not fail for the model's size, and is not to be trusted.
  const ample = 2 * needed + SCRATCH_BYTES;
  const room = await measureRoom(ample);
  if (room >= ample) return undefined;

  const splits = splitsOf(sizing.graph);
  let [low, high] = [0, splits.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (ownBytes(planOf(sizing.split(splits[middle]))) <= USABLE * Math.min(room, needed)) high = middle;
    else low = middle + 1;
  }
  if (low === splits.length) return undefined;

  const { cpuExperts, gpuLayers } = splits[low];
  const parts = [
    cpuExperts && `${cpuExperts} experts of each layer (cpuExperts: ${cpuExperts})`,
    gpuLayers !== undefined && `all but the last ${gpuLayers} layers (gpuLayers: ${gpuLayers})`,
  ];
  const problem = `The model does not fit in the GPU's ${megabytes(room)} of free memory, so it is split.`;
  return {
    sizing: sizing.split(splits[low]),
    notice: `${problem} The CPU runs ${parts.filter(Boolean).join(" and ")}.`,
  };
}
