import { baseOf, type Work } from "@plumbline/vocab/internal";
import { Schedule } from "./dataflow.js";
import { OPT_IN } from "./opt-in.js";
import type { Group, PlannedNode } from "./plan.js";
import { type Choice, samePipeline } from "./select.js";
import type { FusionRule, Kernel, Link } from "./target.js";

/** Each way to match a chain so that it ends with `last`, found from its end. An optional link is tried filled first. */
function* matches(
  chain: readonly Link[],
  schedule: Schedule,
  last: PlannedNode,
  members: PlannedNode[] = [],
): Generator<PlannedNode[]> {
  const link = chain.at(-1);
  if (!link) {
    if (members.length > 1) yield members;
    return;
  }
  const { oneOf, optional = false } = typeof link === "string" ? { oneOf: [link] } : link;
  const candidates =
    members.length > 0 ? schedule.nodesBefore(members, oneOf) : [last].filter(({ op }) => oneOf.includes(baseOf(op)));
  for (const node of candidates) yield* matches(chain.slice(0, -1), schedule, last, [node, ...members]);
  if (optional) yield* matches(chain.slice(0, -1), schedule, last, members);
}

function underRule(group: Group, rule: FusionRule): Group | undefined {
  const fused = { ...group, rule: rule.id, class: rule.class };
  if (rule.class !== "differs") return fused;
  const nodes = group.nodes.map(OPT_IN[rule.optIn]);
  return nodes.some((node, index) => node !== group.nodes[index]) ? { ...fused, nodes } : undefined;
}

/**
 * Puts every node in exactly one group, greedily by the rules' priority. `pinned` values are read after the stage,
 * so they are stored whatever is fused.
 */
export function* fuse(
  choices: readonly Choice[],
  kernels: readonly Kernel[],
  rules: readonly FusionRule[],
  pinned: ReadonlySet<string>,
): Work<Group[]> {
  const nodes = choices.map((choice) => choice.node);
  const schedule = new Schedule(nodes);
  const caches = new Set(nodes.filter((node) => node.width === 0).map((node) => node.name));

  function groupOf(kernel: string, members: readonly PlannedNode[]): Group {
    const names = members.map((node) => node.name);
    const inputs = new Set(members.flatMap((node) => node.inputs));
    const leaves = (name: string): boolean => {
      const readers = schedule.readersOf(name);
      return pinned.has(name) || readers.length === 0 || readers.some((reader) => !members.includes(reader));
    };
    return {
      kernel,
      nodes: members,
      inputs: [...inputs].filter((name) => !names.includes(name) && !caches.has(name)),
      outputs: names.filter((name) => !caches.has(name) && leaves(name)),
    };
  }

  function canRun(kernel: Kernel, group: Group): boolean {
    // A pinned value has a buffer to itself, while a group's outputs share one.
    if (group.outputs.length > 1 && group.outputs.some((name) => pinned.has(name))) return false;
    const declares = (node: PlannedNode): boolean => kernel.declare(node).some((p) => samePipeline(p, node.pipeline));
    return (kernel.accepts?.(group) ?? true) && group.nodes.every(declares);
  }

  for (const rule of rules.toSorted((a, b) => b.priority - a.priority)) {
    const kernel = kernels.find(({ id }) => id === rule.kernel);
    if (!kernel) continue;
    yield;
    const ops = rule.chain.flatMap((link) => (typeof link === "string" ? link : link.oneOf));
    for (const last of nodes.toReversed()) {
      if (schedule.groups.has(last) || !ops.includes(baseOf(last.op))) continue;
      for (const members of matches(rule.chain, schedule, last)) {
        const group = underRule(groupOf(kernel.id, members), rule);
        if (group && canRun(kernel, group) && schedule.gather(members, group)) break;
      }
    }
  }
  const alone = new Map(choices.map(({ node, kernel }) => [node, kernel]));
  return [
    ...new Set(schedule.nodes.map((node) => schedule.groups.get(node) ?? groupOf(alone.get(node) as string, [node]))),
  ];
}
