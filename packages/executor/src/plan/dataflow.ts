// The order in which nodes run. It follows from what each one reads, never from the order in which they were made.
import { type Graph, isOp, type Node } from "@plumbline/ir";
import { baseOf } from "@plumbline/vocab/internal";
import type { Group, PlannedNode } from "./plan.js";

/** Depth first from the outputs, operand by operand: each node comes just before the first that needs it. */
export function inDataflowOrder({ nodes, outputs }: Graph): Graph {
  const pending = new Map(nodes.map((node) => [node.name, node]));
  const read = new Set(nodes.flatMap((node) => node.inputs));
  const unread = [...pending.keys()].filter((name) => !read.has(name)).sort();
  const stack = [...outputs, ...unread].reverse();
  const ordered: Node[] = [];
  while (stack.length > 0) {
    const node = pending.get(stack[stack.length - 1]);
    const operand = node?.inputs.find((name) => pending.has(name));
    if (operand !== undefined) stack.push(operand);
    else if (pending.delete(stack.pop() as string)) ordered.push(node as Node);
  }
  return { nodes: ordered, outputs };
}

/** A stage's nodes in an order that runs, with the members of each fused group side by side. */
export class Schedule {
  readonly nodes: PlannedNode[];
  readonly groups = new Map<PlannedNode, Group>();
  readonly #places = new Map<string, number>();
  readonly #readers = new Map<string, PlannedNode[]>();

  constructor(nodes: readonly PlannedNode[]) {
    this.nodes = [...nodes];
    for (const [place, node] of nodes.entries()) {
      this.#places.set(node.name, place);
      for (const input of node.inputs) this.#readers.set(input, [...this.readersOf(input), node]);
    }
  }

  readersOf(name: string): readonly PlannedNode[] {
    return this.#readers.get(name) ?? [];
  }

  #placeOf({ name }: Node): number {
    return this.#places.get(name) as number;
  }

  /**
   * The unfused nodes of these `ops` that could run just before the members, latest first: their operands, their readers'
   * other operands, and like ops or conversions on the same input. Like ops keep their order, so a set of them is found once.
   */
  nodesBefore(members: readonly PlannedNode[], ops: readonly string[]): PlannedNode[] {
    const isLike = (a: Node, b: Node): boolean => baseOf(a.op) === baseOf(b.op);
    const near = new Set<PlannedNode>();
    const consider = (node?: PlannedNode): unknown => node && ops.includes(baseOf(node.op)) && near.add(node);
    for (const member of members) {
      for (const { inputs } of [member, ...this.readersOf(member.name)])
        for (const name of inputs) consider(this.nodes[this.#places.get(name) ?? this.nodes.length]);
      for (const other of this.readersOf(member.inputs[0]))
        if (isLike(other, member) || isOp(other, "act_quant")) consider(other);
    }
    const [first] = members;
    // Of the layers that share a cache, only the first can run beside its write.
    const isFar = (node: Node): boolean => node.op === "kv_write" && !members.includes(this.readersOf(node.name)[0]);
    return [...near]
      .filter((node) => !isFar(node))
      .filter((node) => !this.groups.has(node) && !(isLike(node, first) && this.#placeOf(node) > this.#placeOf(first)))
      .filter((node) => members.every((member) => member !== node && !node.inputs.includes(member.name)))
      .sort((a, b) => this.#placeOf(b) - this.#placeOf(a));
  }

  /**
   * Brings a group's members together. What lay between them goes after them if it needs one, and else before. It
   * refuses if a member needs such a node in turn, since no order would then run.
   */
  gather(members: readonly PlannedNode[], group: Group): boolean {
    const places = members.map((node) => this.#placeOf(node));
    const start = Math.min(...places);
    const between = this.nodes.slice(start, Math.max(...places)).filter((node) => !members.includes(node));
    const late = new Set(members.map(({ name }) => name));
    const after: PlannedNode[] = [];
    for (const node of between) {
      const together = this.groups.get(node)?.nodes ?? [node];
      if (!together.some(({ inputs }) => inputs.some((name) => late.has(name)))) continue;
      late.add(node.name);
      after.push(node);
    }
    if (after.some(({ name }) => members.some(({ inputs }) => inputs.includes(name)))) return false;
    for (const [index, node] of [...between.filter(({ name }) => !late.has(name)), ...members, ...after].entries()) {
      this.nodes[start + index] = node;
      this.#places.set(node.name, start + index);
    }
    for (const member of members) this.groups.set(member, group);
    return true;
  }
}
