import { baseOf } from "@plumbline/vocab";
import { OPT_IN } from "./opt-in.js";
import type { Group, PlannedNode } from "./plan.js";
import { type Choice, samePipeline } from "./select.js";
import type { FusionRule, Kernel, Link } from "./target.js";

/** How many nodes from `start` the chain takes; 0 if it does not match. */
function matchLength(chain: readonly Link[], nodes: readonly PlannedNode[], start: number): number {
  let next = start;
  for (const link of chain) {
    const { oneOf, optional = false } = typeof link === "string" ? { oneOf: [link] } : link;
    if (next < nodes.length && oneOf.includes(baseOf(nodes[next].op))) next++;
    else if (!optional) return 0;
  }
  return next - start;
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
export function fuse(
  choices: readonly Choice[],
  kernels: readonly Kernel[],
  rules: readonly FusionRule[],
  pinned: ReadonlySet<string>,
): Group[] {
  const nodes = choices.map((choice) => choice.node);
  const lastUse = new Map(nodes.flatMap((node, index) => node.inputs.map((input) => [input, index] as const)));
  const caches = new Set(nodes.filter((node) => node.width === 0).map((node) => node.name));

  function groupOf(kernel: string, start: number, end: number): Group {
    const members = nodes.slice(start, end);
    const names = members.map((node) => node.name);
    const inputs = new Set(members.flatMap((node) => node.inputs));
    return {
      kernel,
      nodes: members,
      inputs: [...inputs].filter((name) => !names.includes(name) && !caches.has(name)),
      outputs: names.filter((name) => !caches.has(name) && (pinned.has(name) || (lastUse.get(name) ?? end) >= end)),
    };
  }

  function canRun(kernel: Kernel, group: Group): boolean {
    // A pinned value has a buffer to itself, while a group's outputs share one.
    if (group.outputs.length > 1 && group.outputs.some((name) => pinned.has(name))) return false;
    const declares = (node: PlannedNode): boolean => kernel.declare(node).some((p) => samePipeline(p, node.pipeline));
    return (kernel.accepts?.(group) ?? true) && group.nodes.every(declares);
  }

  const owners = new Array<Group | undefined>(nodes.length).fill(undefined);
  for (const rule of rules.toSorted((a, b) => b.priority - a.priority)) {
    const kernel = kernels.find(({ id }) => id === rule.kernel);
    if (!kernel) continue;
    for (let start = 0; start < nodes.length; start++) {
      const end = start + matchLength(rule.chain, nodes, start);
      if (end - start < 2 || owners.slice(start, end).some(Boolean)) continue;
      const group = underRule(groupOf(kernel.id, start, end), rule);
      if (group && canRun(kernel, group)) owners.fill(group, start, end);
    }
  }
  return [...new Set(owners.map((owner, index) => owner ?? groupOf(choices[index].kernel, index, index + 1)))];
}
