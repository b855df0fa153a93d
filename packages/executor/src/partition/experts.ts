import { type Graph, hasTrait, isOp, type Node, type NodeOf, type Weight, weightsOf } from "@plumbline/ir";
import type { OpWith } from "@plumbline/ir/internal";
import type { WeightReader } from "../backend/backend.js";
import { storedBytes } from "../backend/weight-bytes.js";
import { expectInput, expectInteger } from "../base/checks.js";
import type { Conversions } from "./runner.js";

type ExpertMatmul = NodeOf<OpWith<"routed">>;

/** A graph in which each mixture is two, one for each device, whose results are added. */
export interface DividedExperts {
  readonly graph: Graph;
  /** The nodes of the CPU's mixtures. */
  readonly onCpu: ReadonlySet<string>;
  /** Each side numbers its own experts from 0, so the host rewrites the routes for it. */
  readonly conversions: Conversions;
  /** The weights that are cut, by name: matrices by rows, and their biases and any scales for their inputs by columns. */
  readonly whole: ReadonlyMap<string, Weight>;
}

/** A blend, with the nodes that make its experts' results: from the first matmul to the last. */
interface Layer {
  readonly blend: NodeOf<"blend">;
  readonly first: ExpertMatmul;
  readonly chain: readonly Node[];
}

function isExpertMatmul(node: Node): node is ExpertMatmul {
  return hasTrait(node, "routed");
}

function layerOf({ nodes }: Graph, blend: NodeOf<"blend">): Layer {
  const names = new Set([blend.inputs[0]]);
  for (const node of nodes.toReversed()) {
    if (!names.has(node.name) || node.op === "expert_gate_up") continue;
    for (const input of node.op === "expert_down" ? node.inputs.slice(0, 1) : node.inputs) names.add(input);
  }
  const chain = nodes.filter(({ name }) => names.has(name));
  return { blend, chain, first: chain[0] as ExpertMatmul };
}

/** A node of a layer's chain, for a side that holds `experts` of them. */
function holding(node: Node, experts: number, routes: string): Node {
  if (!isExpertMatmul(node)) return node;
  const { rows, activations } = node.weight;
  const scales = activations?.scales?.columns === node.experts && { ...activations.scales, columns: experts };
  const weight = {
    ...node.weight,
    rows: (rows / node.experts) * experts,
    ...(scales && { activations: { ...activations, scales } }),
  };
  const bias = node.bias && { bias: { ...node.bias, columns: weight.rows } };
  return { ...node, experts, weight, ...bias, inputs: [node.inputs[0], routes] };
}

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

/** The CPU's mixture: its routes first, and its blend last. */
function cpuNodes({ blend, chain }: Layer, experts: number): Node[] {
  const [results, routes] = blend.inputs;
  const own = new Set([routes, ...[...chain, blend].map(({ name }) => name)]);
  const renamed = (name: string): string => (own.has(name) ? `${name}.cpu` : name);
  const nodes = [...chain.map((node) => holding(node, experts, routes)), { ...blend, inputs: [results, routes] }];
  return [
    { op: "receive", name: renamed(routes), inputs: [routes], rows: blend.rows, width: 2 * blend.used },
    ...nodes.map((node) => ({ ...node, name: renamed(node.name), inputs: node.inputs.map(renamed) })),
  ];
}

/** What takes the place of each of a layer's nodes. The CPU's come first, so that it works while the GPU does. */
function replacements({ blend, first, chain }: Layer, onGpu: number, cpu: readonly Node[]): Map<Node, Node[]> {
  const { name, rows, width } = blend;
  const [results, routes, ...shared] = blend.inputs;
  const [gpuRoutes, partial] = [`${routes}.gpu`, `${name}.cpu`];
  // With no expert of its own, the GPU blends the CPU's result as a single route.
  const used = onGpu > 0 ? blend.used : 1;
  const nodes = new Map(chain.map((node) => [node, onGpu > 0 ? [holding(node, onGpu, gpuRoutes)] : []]));
  nodes.get(first)?.unshift(...cpu, { op: "receive", name: gpuRoutes, inputs: [routes], rows, width: 2 * used });
  if (onGpu === 0) return nodes.set(blend, [{ ...blend, used, inputs: [partial, gpuRoutes, ...shared] }]);
  const own: Node = { ...blend, name: `${name}.gpu`, inputs: [results, gpuRoutes, ...shared] };
  return nodes.set(blend, [own, { op: "ep_reduce", name, inputs: [own.name, partial], rows, width }]);
}

function layersOf(graph: Graph): Layer[] {
  const routers = new Set(graph.nodes.filter(({ op }) => op === "top_k").map(({ name }) => name));
  const blends = graph.nodes.filter((node) => isOp(node, "blend")).filter(({ inputs }) => routers.has(inputs[1]));
  return blends.map((blend) => layerOf(graph, blend));
}

/** How many experts the smallest mixture has: 0 in a dense model. */
export function expertCount(graph: Graph): number {
  const counts = layersOf(graph).map(({ first }) => first.experts);
  return counts.length > 0 ? Math.min(...counts) : 0;
}

/** Gives the CPU the last `cpuExperts` experts of each mixture that would otherwise be on the GPU. */
export function divideExperts(graph: Graph, cpuExperts: number, isOnGpu = (_: Node) => true): DividedExperts {
  const layers = layersOf(graph);
  expectInput(layers.length > 0, "cpuExperts", cpuExperts, "0, since this model has no experts");
  expectInteger("cpuExperts", cpuExperts, 0, expertCount(graph));

  const replaced = new Map<Node, Node[]>();
  const onCpu = new Set<string>();
  const conversions = new Map<string, (routes: Float32Array) => Float32Array>();
  for (const layer of layers.filter(({ blend }) => isOnGpu(blend))) {
    const { used, inputs } = layer.blend;
    const onGpu = layer.first.experts - cpuExperts;
    const cpu = cpuNodes(layer, cpuExperts);
    for (const { name } of cpu) onCpu.add(name);
    for (const [node, nodes] of replacements(layer, onGpu, cpu)) replaced.set(node, nodes);
    conversions.set(`${inputs[1]}.cpu`, (routes) => routesWithin(routes, used, onGpu, cpuExperts));
    conversions.set(`${inputs[1]}.gpu`, (routes) =>
      // Or else, for each row, route 0 with the weight 1.
      onGpu > 0 ? routesWithin(routes, used, 0, onGpu) : new Float32Array(routes.length / used).map((_, i) => i % 2),
    );
  }
  const matrices = weightsOf([...replaced.keys()].filter(isExpertMatmul));
  const cut = [...matrices, ...matrices.flatMap(({ activations }) => activations?.scales ?? [])];
  const nodes = graph.nodes.flatMap((node) => replaced.get(node) ?? node);
  return { graph: { ...graph, nodes }, onCpu, conversions, whole: new Map(cut.map((each) => [each.name, each])) };
}

/** Reads one side's share of each weight from the checkpoint's whole. */
export function shareReader(whole: DividedExperts["whole"], side: "gpu" | "cpu", read: WeightReader): WeightReader {
  return async (weight, firstRow, rowCount) => {
    const stored = whole.get(weight.name) ?? weight;
    const bytes = await read(stored, firstRow + (side === "cpu" ? stored.rows - weight.rows : 0), rowCount);
    if (stored.columns === weight.columns) return bytes;
    return side === "cpu" ? bytes.slice(-storedBytes(weight)) : bytes.slice(0, storedBytes(weight));
  };
}
