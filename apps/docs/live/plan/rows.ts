import type { Plan } from "@plumbline/executor";
import { formatValue } from "@plumbline/vocab";

type Group = Plan["stages"][number]["groups"][number];

export interface NodeRow {
  readonly name: string;
  readonly inputs: readonly string[];
  /** Such as `accumulate f32`. */
  readonly steps: readonly string[];
}

/** The nodes that one kernel runs. */
export interface GroupRow {
  readonly kernel: string;
  readonly nodes: readonly NodeRow[];
}

function layerOf({ nodes }: Group): number | undefined {
  const digits = nodes.at(-1)?.name.match(/^blk\.(\d+)\./)?.[1];
  return digits === undefined ? undefined : Number(digits);
}

/** What a step of this many tokens runs, if it wants only the last one's result. */
export function groupsOf({ stages }: Plan, tokens: number): Group[] {
  const counts = { tokens, outputs: 1 };
  const running = stages.filter(({ rows, minRows, maxRows }) => minRows <= counts[rows] && counts[rows] <= maxRows);
  return running.flatMap((stage) => stage.groups);
}

export function layerCount(groups: readonly Group[]): number {
  return 1 + Math.max(0, ...groups.map((group) => layerOf(group) ?? 0));
}

/** One layer, between what comes before the layers and what comes after. */
export function rowsOf(groups: readonly Group[], layer: number): GroupRow[] {
  return groups
    .filter((group) => (layerOf(group) ?? layer) === layer)
    .map(({ kernel, nodes }) => ({
      kernel,
      nodes: nodes.map(({ name, inputs, pipeline }) => ({
        name,
        inputs,
        steps: pipeline.steps.map(({ step, value }) => `${step} ${formatValue(value)}`),
      })),
    }));
}
