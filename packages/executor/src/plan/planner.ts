import type { Graph } from "@plumbline/ir";
import type { RowSet } from "@plumbline/ir/internal";
import type { Policy } from "@plumbline/vocab";
import { atOnce, type Work } from "@plumbline/vocab/internal";
import { digestOf } from "../base/digest.js";
import { ExecutorError } from "../base/errors.js";
import { BufferAssigner } from "./buffers.js";
import { inDataflowOrder } from "./dataflow.js";
import { fuse } from "./fuse.js";
import type { Group, Limits, Plan, Stage } from "./plan.js";
import { selectKernels } from "./select.js";
import type { RowRange, Target } from "./target.js";
import { withWantedRowsEarly } from "./wanted-rows.js";

type Draft = Omit<Stage, "slots">;

/** Cuts 1…most wherever a kernel, a rule or a range of the policy starts or stops applying. */
function rowRanges(target: Target, { ranges = [] }: Policy, most: number): RowRange[] {
  const edges = [...target.kernels, ...target.rules].flatMap(({ rows }) => (rows ? [rows[0], rows[1] + 1] : []));
  const starts = [...new Set([1, ...edges, ...ranges.map(({ minRows }) => minRows)])]
    .filter((start) => start <= most)
    .sort((a, b) => a - b);
  return starts.map((start, index) => [start, (starts[index + 1] ?? most + 1) - 1]);
}

/** Values that outlive their stage: the graph's outputs, and token rows that the output rows are taken from. */
function pinnedValues({ nodes, outputs }: Graph): Set<string> {
  const tokenValues = new Set(nodes.filter((node) => node.rows === "tokens").map((node) => node.name));
  const crossing = nodes.filter((node) => node.rows === "outputs").flatMap((node) => node.inputs);
  return new Set([...outputs, ...crossing.filter((name) => tokenValues.has(name))]);
}

function signature(groups: readonly Group[]): string {
  return groups.map(({ kernel, nodes }) => `${kernel}(${nodes.map((node) => node.name)})`).join();
}

/** Chooses kernels, fuses and assigns buffers, once for each range of row counts. */
export function planGraph(graph: Graph, target: Target, policy: Policy, limits: Limits): Plan {
  return atOnce(planning(graph, target, policy, limits));
}

export function* planning(given: Graph, target: Target, policy: Policy, limits: Limits): Work<Plan> {
  const ordered = inDataflowOrder(given);
  const graph = target.takesWantedRowsEarly ? inDataflowOrder(withWantedRowsEarly(ordered)) : ordered;
  const pinned = pinnedValues(graph);
  const refusals = new Set<string>();
  const drafts: Draft[] = [];

  for (const rows of ["tokens", "outputs"] satisfies RowSet[]) {
    const nodes = graph.nodes.filter((node) => node.rows === rows);
    if (nodes.length === 0) continue;
    for (const [minRows, maxRows] of rowRanges(target, policy, limits[rows])) {
      const applies = ({ rows: range }: { rows?: RowRange }): boolean =>
        !range || (range[0] <= minRows && maxRows <= range[1]);
      const kernels = target.kernels.filter(applies);
      const rules = target.rules.filter(
        (rule) => applies(rule) && (rule.class !== "differs" || policy.fuse?.includes(rule.optIn)),
      );
      yield;
      const selection = selectKernels(nodes, kernels, policy, minRows);
      for (const refusal of selection.refusals) refusals.add(refusal);

      const groups = yield* fuse(selection.choices, kernels, rules, pinned);
      const previous = drafts.at(-1);
      if (previous?.rows === rows && signature(previous.groups) === signature(groups)) {
        drafts[drafts.length - 1] = { ...previous, maxRows };
      } else drafts.push({ rows, minRows, maxRows, groups });
    }
  }
  if (refusals.size > 0) {
    throw new ExecutorError(
      "no-kernel",
      `The ${target.name} backend has no kernel with the required pipeline for:\n  ${[...refusals].join("\n  ")}\n`,
      "choose other `numerics` or another `backend`.",
    );
  }

  yield;
  const assigner = new BufferAssigner(target);
  const outputs = graph.nodes
    .filter((node) => pinned.has(node.name))
    .map((node) => [node.name, { ...assigner.pin(node, limits[node.rows]), rows: node.rows }] as const)
    .filter(([name]) => graph.outputs.includes(name));
  const stages = drafts.map((draft) => ({ ...draft, slots: assigner.assign(draft.groups, draft.maxRows) }));
  // The graph and the choices decide all else, and are much shorter than the stages.
  const choices = drafts.map(({ minRows, groups }) => [minRows, signature(groups)]);
  return {
    version: 1,
    backend: target.name,
    policy,
    limits,
    stages,
    buffers: assigner.sizes,
    outputs: Object.fromEntries(outputs),
    digest: digestOf(JSON.stringify([target.name, policy, limits, graph, choices])),
  };
}
