import type { Graph } from "@plumbline/ir";
import { MTP } from "@plumbline/ir/internal";
import type { Policy } from "@plumbline/vocab";
import { digestOf } from "../base/digest.js";
import { type Limits, MTP_SEGMENT, type Plan, type Slot } from "./plan.js";
import { planGraph } from "./planner.js";
import type { Target } from "./target.js";

function largestFirst({ buffers }: Plan): number[] {
  return [...buffers.keys()].sort((a, b) => buffers[b] - buffers[a]);
}

/** Plans a model together with its MTP head, so that one runner holds the weights and the KV cache that they share. */
export function planWithHead(graph: Required<Graph>, target: Target, policy: Policy, limits: Limits): Plan {
  const { feed, draft } = graph.mtp;
  const fed = { nodes: [...graph.nodes, ...feed.nodes], outputs: [...graph.outputs, ...feed.outputs] };
  const model = planGraph(fed, target, policy, limits);
  // With the same ranges of rows as the model's decoding has, like layers share their kernels.
  const head = planGraph({ ...draft, outputs: [...draft.outputs, MTP.previous] }, target, policy, {
    ...limits,
    tokens: limits.outputs,
  });

  // The two never run in one step, so each of the head's buffers can be one of the model's.
  const buffers = [...model.buffers];
  const hosts = largestFirst(model);
  const places: number[] = [];
  for (const [rank, buffer] of largestFirst(head).entries()) {
    places[buffer] = hosts[rank] ?? buffers.length;
    buffers[places[buffer]] = Math.max(buffers[places[buffer]] ?? 0, head.buffers[buffer]);
  }
  // One draft's hidden state is then where the next step looks for it.
  places[head.outputs[MTP.previous].buffer] = places[head.outputs[MTP.next].buffer];
  const moved = <S extends Slot>(slots: Readonly<Record<string, S>>): Record<string, S> =>
    Object.fromEntries(Object.entries(slots).map(([name, slot]) => [name, { ...slot, buffer: places[slot.buffer] }]));
  const stages = head.stages.map((stage) => ({ ...stage, segment: MTP_SEGMENT, slots: moved(stage.slots) }));
  return {
    ...model,
    stages: [...model.stages, ...stages],
    buffers,
    outputs: { ...model.outputs, ...moved(head.outputs) },
    digest: digestOf(model.digest + head.digest),
  };
}
