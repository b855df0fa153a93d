import { PlumblineError } from "@plumbline/vocab";
import { baseOf } from "@plumbline/vocab/internal";
import { type Graph, type Node, type Operation, type RowSet, reachOf } from "./graph.js";

export class GraphError extends PlumblineError<"shape-mismatch" | "bad-graph"> {}

/** A node's result while its graph is being built. */
export class Value {
  name: string;

  constructor(
    readonly graph: GraphBuilder,
    readonly operation: Operation,
    readonly inputs: readonly Value[],
    readonly rows: RowSet,
    readonly width: number,
  ) {
    this.name = graph.freshName(operation.op.startsWith("linear:") ? operation.op.slice(7) : baseOf(operation.op));
  }

  /** Names this value within the current scope, for plans, reports and `Graph.outputs`. */
  named(name: string): this {
    this.name = this.graph.scoped(name);
    return this;
  }
}

/** A cache that only sliding windows read keeps as much as the widest of them. */
function withWindows(nodes: readonly Node[]): Node[] {
  const keeps = new Map<string, number>();
  for (const node of nodes) {
    if (node.op !== "paged_attention") continue;
    const { before, after } = reachOf(node.mask);
    keeps.set(node.inputs[1], Math.max(keeps.get(node.inputs[1]) ?? 0, after > 0 ? Infinity : before + 1));
  }
  return nodes.map((node) => {
    if (node.op !== "kv_write" && node.op !== "paged_attention") return node;
    const keep = keeps.get(node.op === "kv_write" ? node.name : node.inputs[1]);
    return Number.isFinite(keep) ? { ...node, keep } : node;
  });
}

/** Collects nodes in the order in which they are made, which is the order in which they run. */
export class GraphBuilder {
  readonly #values: Value[] = [];
  readonly #uses = new Map<string, number>();
  #prefix = "";

  /** Prefixes the names of the values that `build` makes: `blk.3.q`. */
  scope<T>(name: string, build: () => T): T {
    const outer = this.#prefix;
    this.#prefix = `${this.scoped(name)}.`;
    try {
      return build();
    } finally {
      this.#prefix = outer;
    }
  }

  scoped(name: string): string {
    return this.#prefix + name;
  }

  freshName(stem: string): string {
    const name = this.scoped(stem);
    const uses = this.#uses.get(name) ?? 0;
    this.#uses.set(name, uses + 1);
    return uses ? `${name}_${uses + 1}` : name;
  }

  append(operation: Operation, inputs: readonly Value[], width: number, rows = inputs[0].rows): Value {
    if (inputs.some((input) => input.graph !== this)) {
      throw new GraphError("bad-graph", `${operation.op} mixes values of two graphs.`, "build from one GraphBuilder.");
    }
    const value = new Value(this, operation, inputs, rows, width);
    this.#values.push(value);
    return value;
  }

  finish(...outputs: Value[]): Graph {
    const names = new Set<string>();
    const nodes = this.#values.map(({ operation, name, inputs, rows, width }): Node => {
      if (names.has(name)) throw new GraphError("bad-graph", `Two values are named ${name}.`, "rename one.");
      names.add(name);
      return { ...operation, name, inputs: inputs.map((input) => input.name), rows, width };
    });
    return { nodes: withWindows(nodes), outputs: outputs.map((output) => output.name) };
  }
}
