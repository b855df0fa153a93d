import type { Policy } from "@plumbline/vocab";
import { digestOf } from "../base/digest.js";
import type { Limits, Plan, Slot, Stage } from "../plan/plan.js";
import { planGraph } from "../plan/planner.js";
import type { Target } from "../plan/target.js";
import type { Segment } from "./partition.js";

/** The values that enter or leave a segment. */
function boundaryOf({ graph: { nodes, outputs } }: Segment): string[] {
  return nodes.filter(({ op, name }) => op === "receive" || outputs.includes(name)).map(({ name }) => name);
}

/**
 * Plans each of one device's segments alone, so that nothing is fused or moved across a cut, and joins the plans: one
 * runner then holds all the device's weights. Segments share buffers, except for the values that pass between them.
 */
export function planSegments(
  segments: readonly Segment[],
  device: string,
  target: Target,
  policy: Policy,
  limits: Limits,
): Plan {
  const own = [...segments.entries()].filter(([, segment]) => segment.device === device);
  const lastUse = new Map(own.flatMap(([index, segment]) => boundaryOf(segment).map((name) => [name, index] as const)));
  const buffers: number[] = [];
  const busyUntil: number[] = [];
  const held = new Map<string, number>();
  const stages: Stage[] = [];
  const outputs: Record<string, Plan["outputs"][string]> = {};
  const digests: string[] = [];

  for (const [index, segment] of own) {
    const plan = planGraph(segment.graph, target, policy, limits);
    const boundary = boundaryOf(segment);
    const moved = <S extends Slot>(name: string, slot: S): S => {
      const crosses = boundary.includes(name);
      const key = crosses ? name : `${index} ${slot.buffer}`;
      const bytes = crosses ? slot.bytes : plan.buffers[slot.buffer];
      let buffer = held.get(key);
      if (buffer === undefined) {
        const free = [...buffers.keys()].filter((each) => busyUntil[each] < index);
        buffer = free.sort((a, b) => Math.abs(buffers[a] - bytes) - Math.abs(buffers[b] - bytes))[0] ?? buffers.length;
        busyUntil[buffer] = lastUse.get(key) ?? index;
        held.set(key, buffer);
      }
      buffers[buffer] = Math.max(buffers[buffer] ?? 0, bytes);
      return { ...slot, buffer, offset: crosses ? 0 : slot.offset };
    };
    // Largest first, so that a buffer is chosen for the most rows that it will hold.
    const placed = plan.stages.toReversed().map((stage): Stage => {
      const slots = Object.entries(stage.slots).map(([name, slot]) => [name, moved(name, slot)]);
      const given = stage.groups.filter(({ nodes }) => segment.inputs.some(({ name }) => name === nodes[0].name));
      const groups = [...given, ...stage.groups.filter(({ nodes }) => nodes[0].op !== "receive")];
      return { ...stage, segment: index, groups, slots: Object.fromEntries(slots) };
    });
    stages.push(...placed.reverse().filter(({ groups }) => groups.length > 0));
    for (const [name, slot] of Object.entries(plan.outputs)) outputs[name] = moved(name, slot);
    digests.push(plan.digest);
  }
  const digest = digestOf(digests.join());
  return { version: 1, backend: target.name, policy, limits, stages, buffers, outputs, digest };
}
