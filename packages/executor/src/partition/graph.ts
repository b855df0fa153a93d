import { type Graph, isOp, type Node, type NodeOf, type Weight, weightsOf } from "@plumbline/ir";
import type { WeightReader } from "../backend/backend.js";
import { storedBytes } from "../backend/weight-bytes.js";
import { expectInput, expectInteger } from "../base/checks.js";

type ExpertProduct = NodeOf<"expert_gate_up" | "expert_down">;

/** One layer's mixture, by the names of the values that pass between the two sides. */
export interface Mixture {
  readonly used: number;
  readonly width: number;
  /** The GPU holds the first experts, and the CPU the rest. */
  readonly onGpu: number;
  readonly onCpu: number;
  /** On the GPU, it is shown the experts' input and the routes, and gives the routes that the GPU is to follow. */
  readonly gpuRoutes: string;
  /** The CPU's graph receives these two. */
  readonly cpuInput: string;
  readonly cpuRoutes: string;
  /** The CPU's blend, which the GPU's graph receives under the same name. */
  readonly partial: string;
}

/** A graph as two, each with only its own experts' weights. */
export interface Division {
  readonly gpu: Graph;
  readonly cpu: Graph;
  readonly mixtures: readonly Mixture[];
  /** The weights that are cut, by name: matrices by rows, and any scales for their inputs by columns. */
  readonly whole: ReadonlyMap<string, Weight>;
}

/** A blend, with the nodes that make its experts' results: from the first product to the last. */
interface Layer {
  readonly blend: NodeOf<"blend">;
  readonly first: ExpertProduct;
  readonly chain: readonly Node[];
}

function isExpertProduct(node: Node): node is ExpertProduct {
  return isOp(node, "expert_gate_up", "expert_down");
}

function layerOf({ nodes }: Graph, blend: NodeOf<"blend">): Layer {
  const names = new Set([blend.inputs[0]]);
  for (const node of nodes.toReversed()) {
    if (!names.has(node.name) || node.op === "expert_gate_up") continue;
    for (const input of node.op === "expert_down" ? node.inputs.slice(0, 1) : node.inputs) names.add(input);
  }
  const chain = nodes.filter(({ name }) => names.has(name));
  return { blend, chain, first: chain[0] as ExpertProduct };
}

/** A node of a layer's chain, for a side that holds `experts` of them. */
function holding(node: Node, experts: number, routes: string, input?: string): Node {
  if (!isExpertProduct(node)) return node;
  const { rows, activations } = node.weight;
  const scales = activations?.scales?.columns === node.experts && { ...activations.scales, columns: experts };
  const weight = {
    ...node.weight,
    rows: (rows / node.experts) * experts,
    ...(scales && { activations: { ...activations, scales } }),
  };
  return { ...node, experts, weight, inputs: [(node.op === "expert_gate_up" && input) || node.inputs[0], routes] };
}

function mixtureOf({ blend, first }: Layer, onCpu: number): Mixture {
  const { name, used, width, inputs } = blend;
  const names = { gpuRoutes: `${inputs[1]}.gpu`, cpuRoutes: `${inputs[1]}.cpu`, cpuInput: `${first.inputs[0]}.cpu` };
  return { used, width, onGpu: first.experts - onCpu, onCpu, partial: `${name}.cpu`, ...names };
}

function cpuNodes({ blend, first, chain }: Layer, { onCpu, cpuInput, cpuRoutes, partial, used }: Mixture): Node[] {
  const nodes: Node[] = [
    { op: "receive", name: cpuInput, inputs: [], rows: "tokens", width: first.weight.columns },
    { op: "receive", name: cpuRoutes, inputs: [], rows: "tokens", width: 2 * used },
    ...chain.map((node) => holding(node, onCpu, cpuRoutes, cpuInput)),
    { ...blend, name: partial, inputs: [blend.inputs[0], cpuRoutes] },
  ];
  return nodes.map((node) => ({ ...node, rows: "tokens" }));
}

/** What takes the place of each of a layer's nodes on the GPU. The CPU works between the two `receive` nodes. */
function gpuNodes({ blend, first, chain }: Layer, { onGpu, gpuRoutes, partial }: Mixture): Map<Node, Node[]> {
  const { name, rows, width } = blend;
  const [results, routes, ...shared] = blend.inputs;
  // With no expert of its own, the GPU blends the CPU's result as a single route.
  const used = onGpu > 0 ? blend.used : 1;
  const sending: Node = { op: "receive", name: gpuRoutes, inputs: [first.inputs[0], routes], rows, width: 2 * used };
  const receiving: Node = { op: "receive", name: partial, inputs: [], rows, width };
  const nodes = new Map(chain.map((node) => [node, onGpu > 0 ? [holding(node, onGpu, gpuRoutes)] : []]));
  nodes.get(first)?.unshift(sending);
  if (onGpu === 0) return nodes.set(blend, [receiving, { ...blend, used, inputs: [partial, gpuRoutes, ...shared] }]);
  const own: Node = { ...blend, name: `${name}.gpu`, inputs: [results, gpuRoutes, ...shared] };
  return nodes.set(blend, [own, receiving, { op: "ep_reduce", name, inputs: [own.name, partial], rows, width }]);
}

/** Leaves the last `cpuExperts` experts of each mixture to the CPU, and all else to the GPU. */
export function divideExperts(graph: Graph, cpuExperts: number): Division {
  const layers = graph.nodes.filter((node) => isOp(node, "blend")).map((blend) => layerOf(graph, blend));
  expectInput(layers.length > 0, "cpuExperts", cpuExperts, "0, since this model has no experts");
  expectInteger("cpuExperts", cpuExperts, 0, Math.min(...layers.map(({ first }) => first.experts)));
  const mixtures = layers.map((layer) => mixtureOf(layer, cpuExperts));
  const replaced = new Map(layers.flatMap((layer, index) => [...gpuNodes(layer, mixtures[index])]));
  const matrices = weightsOf(graph.nodes.filter(isExpertProduct));
  const cut = [...matrices, ...matrices.flatMap(({ activations }) => activations?.scales ?? [])];
  return {
    gpu: { ...graph, nodes: graph.nodes.flatMap((node) => replaced.get(node) ?? node) },
    cpu: { nodes: layers.flatMap((layer, index) => cpuNodes(layer, mixtures[index])), outputs: [] },
    mixtures,
    whole: new Map(cut.map((weight) => [weight.name, weight])),
  };
}

/** Reads one side's share of each weight from the checkpoint's whole. */
export function shareReader({ whole }: Division, side: "gpu" | "cpu", read: WeightReader): WeightReader {
  return async (weight, firstRow, rowCount) => {
    const stored = whole.get(weight.name) ?? weight;
    const bytes = await read(stored, firstRow + (side === "cpu" ? stored.rows - weight.rows : 0), rowCount);
    if (stored.columns === weight.columns) return bytes;
    return side === "cpu" ? bytes.slice(-storedBytes(weight)) : bytes.slice(0, storedBytes(weight));
  };
}
