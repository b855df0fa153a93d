import { type Graph, hasTrait, type Node } from "@plumbline/ir";

/** Whether a node can run for some of a step's rows alone. */
function isRowWise(node: Node): boolean {
  if (node.op === "paged_attention") return !node.selection;
  return node.op === "rope" || (node.inputs.length > 0 && !hasTrait(node, "positional"));
}

/** The nodes of token rows whose results reach nothing but a `copy` of the wanted rows, and those copies. */
export function deferrable({ nodes, outputs }: Graph): Set<string> {
  const needed = new Set(outputs);
  const reached = new Set<string>();
  const found = new Set<string>();
  for (const node of nodes.toReversed()) {
    const isUnread = node.rows === "tokens" && reached.has(node.name) && !needed.has(node.name);
    const canWait = node.op === "copy" ? !outputs.includes(node.name) : isUnread && isRowWise(node);
    if (canWait) found.add(node.name);
    for (const input of node.inputs) (canWait ? reached : needed).add(input);
  }
  return found;
}

/**
 * Takes the wanted rows as early as it can. A model's last layer then computes only the keys and values of the
 * others, which in a prompt are all but one. The nodes must be in an order that runs.
 */
export function withWantedRowsEarly(graph: Graph): Graph {
  const deferred = deferrable(graph);
  if (!graph.nodes.some((node) => deferred.has(node.name) && hasTrait(node, "matmul"))) return graph;

  const widths = new Map(graph.nodes.map(({ name, width }) => [name, width]));
  const copied = new Map<string, string>();
  const nodes = new Map<string, Node>();
  function wanted(source: string): string {
    // A cache has no width, and no rows.
    if (deferred.has(source) || widths.get(source) === 0) return source;
    const name = `${source}@wanted`;
    nodes.set(name, { op: "copy", name, inputs: [source], rows: "outputs", width: widths.get(source) as number });
    return name;
  }
  for (const node of graph.nodes) {
    const { name, op, inputs } = node;
    if (!deferred.has(name)) nodes.set(name, { ...node, inputs: inputs.map((input) => copied.get(input) ?? input) });
    else if (op === "copy") copied.set(name, wanted(inputs[0]));
    else nodes.set(name, { ...node, rows: "outputs", inputs: inputs.map(wanted) });
  }
  return { ...graph, nodes: [...nodes.values()] };
}
