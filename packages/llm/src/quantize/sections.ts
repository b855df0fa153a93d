// Cuts a model's graph into its layers, so that each can be loaded and run by itself.
import type { Graph, Node } from "@plumbline/ir";

/** The same nodes, with a row for every token throughout. */
function forEveryToken(nodes: readonly Node[]): Node[] {
  const sources = new Map<string, string>();
  return nodes.flatMap((node): Node[] => {
    const inputs = node.inputs.map((name) => sources.get(name) ?? name);
    if (node.op !== "copy") return [{ ...node, inputs, rows: "tokens" }];
    sources.set(node.name, inputs[0]);
    return [];
  });
}

/** A run of nodes for each layer, one for what comes before them, and one for the head. */
export function sectionsOf({ nodes }: Graph): Node[][] {
  const sections: Node[][] = [];
  let current: string | undefined;
  for (const node of forEveryToken(nodes)) {
    const scope = node.name.match(/^blk\.\d+\./)?.[0] ?? "";
    if (scope !== current) sections.push([]);
    current = scope;
    sections[sections.length - 1].push(node);
  }
  return sections;
}

/**
 * The least graph that computes `outputs`, and receives the values that are `known`. A KV cache is never one of
 * those, so a layer that shares an earlier one's writes it again.
 */
export function graphFor(nodes: readonly Node[], outputs: readonly string[], known: (name: string) => boolean): Graph {
  const needed = new Set(outputs);
  const kept: Node[] = [];
  for (const node of nodes.toReversed()) {
    const { name, rows, width } = node;
    if (!needed.has(name)) continue;
    const own: Node = known(name) ? { op: "receive", name, inputs: [], rows, width } : node;
    for (const input of own.inputs) needed.add(input);
    kept.push(own);
  }
  return { nodes: kept.reverse(), outputs };
}

/** The values of `earlier` nodes that `later` ones read, directly or through a cache. */
export function passedOn(earlier: readonly Node[], later: readonly Node[]): string[] {
  const read = new Set(later.flatMap(({ inputs }) => inputs));
  const caches = earlier.filter(({ name, width }) => width === 0 && read.has(name));
  for (const name of caches.flatMap(({ inputs }) => inputs)) read.add(name);
  return earlier.filter(({ name, width }) => width > 0 && read.has(name)).map(({ name }) => name);
}
