import type { Graph, Node } from "@plumbline/ir";
import { ExecutorError } from "../base/errors.js";

/** A value that the host hands to a segment. */
export interface SegmentInput {
  /** The segment's `receive` node. */
  readonly name: string;
  /** The output of an earlier segment that it comes from. Without one, it is in `Step.given`. */
  readonly source?: string;
}

/** Consecutive nodes that one device runs without waiting for another. */
export interface Segment<Device extends string = string> {
  readonly device: Device;
  /**
   * A `receive` node stands for each value from outside: an input, or one that an earlier segment left on this device.
   * The graph's outputs are all that outlives the segment.
   */
  readonly graph: Graph;
  readonly inputs: readonly SegmentInput[];
  /** The values that the host must read for later segments. */
  readonly outputs: readonly string[];
}

interface Run<Device> {
  readonly device: Device;
  readonly nodes: Node[];
  /** The latest run whose results it needs from the host. */
  awaits: number;
}

/** Cuts where the device changes, and before a wait for another device, so that the work before the wait overlaps it. */
function runsOf<Device>(graph: Graph, deviceOf: (node: Node) => Device): Run<Device>[] {
  const runs: Run<Device>[] = [];
  const homes = new Map<string, number>();
  for (const node of graph.nodes) {
    const device = deviceOf(node);
    const sources = node.inputs.map((name) => homes.get(name) as number);
    const awaits = Math.max(-1, ...sources.filter((home) => node.op === "receive" || runs[home].device !== device));
    let run = runs.at(-1);
    const hasWork = run?.nodes.some(({ op, inputs }) => op !== "receive" && inputs.length > 0);
    if (!run || run.device !== device || awaits === runs.length - 1 || (hasWork && awaits > run.awaits)) {
      run = { device, nodes: [], awaits };
      runs.push(run);
    }
    run.nodes.push(node);
    run.awaits = Math.max(run.awaits, awaits);
    homes.set(node.name, runs.length - 1);
  }
  return runs;
}

/**
 * Cuts a graph into segments, in the order in which they start. A `receive` node with an operand takes that value by
 * way of the host, which may change it on the way.
 */
export function partition<Device extends string>(graph: Graph, deviceOf: (node: Node) => Device): Segment<Device>[] {
  const nodes = new Map(graph.nodes.map((node) => [node.name, node]));
  const resident = new Set<string>();
  const kept = new Set(graph.outputs);
  const drafts = runsOf(graph, deviceOf).map(({ device, nodes: own }) => {
    const receivers = own.filter(({ op }) => op === "receive");
    const computed = own.filter(({ op }) => op !== "receive");
    const inputs = receivers.map(({ name, inputs: [source] }): SegmentInput => ({ name, source }));
    const needed = new Set(computed.flatMap((node) => node.inputs));
    for (const { name } of own) needed.delete(name);
    for (const name of needed) {
      const node = nodes.get(name) as Node;
      receivers.push(node);
      if (node.width > 0) kept.add(name);
      if (deviceOf(node) === device || resident.has(`${device} ${name}`)) continue;
      if (node.width === 0) {
        const problem = `${name} is a KV cache or a state on the ${deviceOf(node)}, but the ${device} needs it too.`;
        throw new ExecutorError("invalid-input", problem, "keep the layers that share it on one device.");
      }
      inputs.push({ name, source: name });
      resident.add(`${device} ${name}`);
    }
    const received = receivers.map(({ name, rows, width }): Node => ({ op: "receive", name, inputs: [], rows, width }));
    return { device, inputs, names: own.map(({ name }) => name), nodes: [...received, ...computed] };
  });
  const sent = new Set(drafts.flatMap(({ inputs }) => inputs.map(({ source }) => source)));
  return drafts.map(({ device, inputs, names, nodes }) => ({
    device,
    graph: { nodes, outputs: names.filter((name) => kept.has(name) || sent.has(name)) },
    inputs,
    outputs: names.filter((name) => sent.has(name)),
  }));
}
