import { GREEDY, type Runner } from "../backend/backend.js";
import type { PartStep } from "../cpu/context/batch.js";
import type { Exchange } from "../gpu/relay.js";
import type { GpuRunner } from "../gpu/runner.js";
import type { Mixture } from "./graph.js";

/** Routes as a side sees them that holds `count` experts from `first`. Any other has the number `count` and no weight. */
function routesWithin(routes: Float32Array, used: number, first: number, count: number): Float32Array {
  const own = new Float32Array(routes.length);
  for (let row = 0; row < routes.length; row += 2 * used) {
    for (let route = row; route < row + used; route++) {
      const expert = routes[route] - first;
      const isHeld = expert >= 0 && expert < count;
      own[route] = isHeld ? expert : count;
      own[route + used] = isHeld ? routes[route + used] : 0;
    }
  }
  return own;
}

/** The CPU's share of a mixture's result. */
async function blendOn(
  cpu: Runner,
  mixture: Mixture,
  input: Float32Array,
  routes: Float32Array,
): Promise<Float32Array> {
  const { used, width, onGpu, onCpu, cpuInput, cpuRoutes, partial } = mixture;
  const rows = routes.length / (2 * used);
  const isWanted = routes.some((expert, index) => index % (2 * used) < used && expert >= onGpu);
  if (!isWanted) return new Float32Array(rows * width);
  const step: PartStep = {
    spans: [{ sequence: 0, tokens: new Array(rows).fill(0), position: 0, pages: [], outputs: 0, sampling: GREEDY }],
    given: { [cpuInput]: input, [cpuRoutes]: routesWithin(routes, used, onGpu, onCpu) },
    part: { first: cpuInput, last: partial },
    read: [partial],
  };
  return (await cpu.step(step)).values[partial];
}

function gpuRoutesOf({ used, onGpu }: Mixture, routes: Float32Array): Float32Array {
  if (onGpu > 0) return routesWithin(routes, used, 0, onGpu);
  // For each row, route 0 with the weight 1.
  return new Float32Array(routes.length / used).map((_, index) => index % 2);
}

/**
 * Runs a model on the GPU, with some experts of each mixture on the CPU. The two work on a mixture at the same time.
 * `excuse` keeps the wait for the CPU from counting as a hang of the GPU.
 */
export function dividedRunner(
  gpu: GpuRunner,
  cpu: Runner,
  mixtures: readonly Mixture[],
  excuse: <T>(work: () => Promise<T>) => Promise<T>,
): Runner {
  const senders = new Map(mixtures.map((mixture) => [mixture.gpuRoutes, mixture]));
  let partial: Promise<Float32Array>;
  const exchange: Exchange = (name, [input, routes]) => {
    const mixture = senders.get(name);
    if (!mixture) return excuse(() => partial);
    partial = blendOn(cpu, mixture, input, routes);
    // If the GPU fails first, nobody comes for it.
    partial.catch(() => {});
    return gpuRoutesOf(mixture, routes);
  };
  return {
    plan: gpu.plan,
    depth: 1,
    step: (step) => gpu.step(step, exchange),
    async dispose() {
      await Promise.all([gpu.dispose(), cpu.dispose()]);
    },
  };
}
