// The ways in which a model that is larger than the GPU leaves some of its work to the CPU.
import type { Graph, Node } from "@plumbline/ir";
import type { LoadOptions, Runner, WeightReader } from "../backend/backend.js";
import { weightBytes } from "../backend/weight-bytes.js";
import { expectInteger } from "../base/checks.js";
import { times } from "../base/counting.js";
import { inDataflowOrder } from "../plan/dataflow.js";
import type { Plan } from "../plan/plan.js";
import { type DividedExperts, divideExperts, expertCount, shareReader } from "./experts.js";
import { partition, type Segment } from "./partition.js";
import { CompositeRunner } from "./runner.js";

type Side = "gpu" | "cpu";

export interface OffloadOptions {
  /** How many experts of each mixture stay on the CPU while the rest of the model is on the GPU. */
  readonly cpuExperts?: number;
  /**
   * How many of the last layers run on the GPU, with the head, while the others stay on the CPU. With neither option,
   * the whole model is on the GPU if it fits, and is otherwise split so that it does.
   */
  readonly gpuLayers?: number;
}

export interface Offload extends Partial<Pick<DividedExperts, "conversions" | "whole">> {
  readonly segments: readonly Segment<Side>[];
}

/** A layer is a scope named `blk.N`. */
function layerOf({ name }: Node): string | undefined {
  return /^blk\.\d+\./.exec(name)?.[0];
}

function layersOf(nodes: readonly Node[]): string[] {
  return [...new Set(nodes.flatMap((node) => layerOf(node) ?? []))];
}

/** Each way to split a model, from the most on the GPU to the least. Experts go first, since a token uses few. */
export function splitsOf(graph: Graph): OffloadOptions[] {
  const experts = expertCount(graph);
  return [
    ...times(experts, (fewer) => ({ cpuExperts: fewer + 1 })),
    ...times(layersOf(graph.nodes).length, (gpuLayers) => ({ cpuExperts: experts, gpuLayers })).reverse(),
  ];
}

/** All that comes before the last `gpuLayers` layers. */
function firstLayers({ nodes }: Graph, gpuLayers: number): Node[] {
  const layers = layersOf(nodes);
  if (gpuLayers >= layers.length) return [];
  return nodes.slice(0, nodes.findLastIndex((node) => layerOf(node) === layers.at(-1 - gpuLayers)) + 1);
}

/** Where a layer on the GPU attends to the KV cache of one on the CPU, the GPU writes a copy of that cache. */
function withOwnCaches({ nodes, outputs }: Graph, onCpu: ReadonlySet<string>): Graph {
  const caches = new Map(
    nodes.flatMap((node) => (node.op === "kv_write" && onCpu.has(node.name) ? [[node.name, node]] : [])),
  );
  const rewritten = nodes.flatMap((node): Node[] => {
    const cache = node.op === "paged_attention" && !onCpu.has(node.name) && caches.get(node.inputs[1]);
    if (!cache) return [node];
    const copy = { ...cache, name: `${cache.name}.gpu` };
    return [copy, { ...node, inputs: node.inputs.with(1, copy.name) }];
  });
  return { nodes: [...new Map(rewritten.map((node) => [node.name, node])).values()], outputs };
}

/** Undefined if the whole model is to be on the GPU. */
export function offloadOf(graph: Graph, { cpuExperts = 0, gpuLayers }: OffloadOptions): Offload | undefined {
  if (gpuLayers !== undefined) expectInteger("gpuLayers", gpuLayers, 0);
  const first = new Set(firstLayers(graph, gpuLayers ?? Number.POSITIVE_INFINITY).map(({ name }) => name));
  // So that no segment depends on the order in which independent nodes were made.
  const ordered = inDataflowOrder(withOwnCaches(graph, first));
  const divided = cpuExperts === 0 ? undefined : divideExperts(ordered, cpuExperts, ({ name }) => !first.has(name));
  if (!divided && first.size === 0) return undefined;
  const sideOf = ({ name }: Node): Side => (first.has(name) || divided?.onCpu.has(name) ? "cpu" : "gpu");
  const segments = partition(divided?.graph ?? ordered, sideOf);
  return { segments, conversions: divided?.conversions, whole: divided?.whole };
}

type Load = (plan: Plan, read: WeightReader, options: LoadOptions) => Promise<Runner>;

/** The GPU goes first, since it is the side that may not fit. */
export async function loadOffloaded(
  { segments, conversions, whole = new Map() }: Offload,
  plans: Readonly<Record<Side, Plan>>,
  loaders: Readonly<Record<Side, Load>>,
  read: WeightReader,
  { signal, onProgress }: LoadOptions,
): Promise<Runner> {
  const gpuBytes = weightBytes(plans.gpu);
  const total = gpuBytes + weightBytes(plans.cpu);
  const load = (side: Side, before: number): Promise<Runner> =>
    loaders[side](plans[side], shareReader(whole, side, read), {
      signal,
      onProgress: (loaded) => onProgress?.(before + loaded, total),
    });
  const gpu = await load("gpu", 0);
  try {
    return new CompositeRunner(gpu.plan, segments, { gpu, cpu: await load("cpu", gpuBytes) }, conversions);
  } catch (error) {
    await gpu.dispose();
    throw error;
  }
}
