import type { Plan } from "@plumbline/executor";
import type { Group, Slot, Stage } from "@plumbline/executor/backends";
import { isOp, type Node } from "@plumbline/ir";

/** The values that a group stores as plain floats. A converted activation is in the backend's own layout. */
export function readableNodes({ nodes, outputs }: Group): Node[] {
  return nodes.filter((node) => outputs.includes(node.name) && !isOp(node, "act_quant", "sample", "argmax"));
}

/**
 * The first `count` groups of these stages, each with a buffer of its own, so that all they store can be read after
 * a step. Making those values outputs of the graph would instead undo the fusion that is to be tested.
 */
export function exposed(plan: Plan, stages: readonly Stage[], count: number): Plan {
  const kept = stages.flatMap((stage) => stage.groups).slice(0, count);
  const buffers: number[] = [];
  const slots: Record<string, Slot> = {};
  const cut = stages.map((stage) => {
    const groups = stage.groups.filter((group) => kept.includes(group));
    for (const { outputs } of groups.filter((group) => group.outputs.length > 0)) {
      for (const name of outputs) slots[name] = { ...stage.slots[name], buffer: buffers.length };
      buffers.push(Math.max(...outputs.map((name) => slots[name].offset + slots[name].bytes)));
    }
    return { ...stage, groups, slots: { ...slots } };
  });
  const outputs = kept.flatMap(readableNodes).map(({ name, rows }) => [name, { ...slots[name], rows }]);
  return {
    ...plan,
    stages: cut.filter(({ groups }) => groups.length > 0),
    buffers,
    outputs: Object.fromEntries(outputs),
  };
}
