import { hasTrait, type Weight, weightsOf } from "@plumbline/ir";
import type { Work } from "@plumbline/vocab/internal";
import type { Group, Plan, Stage } from "../plan/plan.js";
import type { Capabilities } from "./device.js";
import { ResultsLayout } from "./layouts/results.js";
import { BINDING_FLOATS, type GpuKernel, type Launch, matricesOf, Site } from "./site.js";
import type { StepData } from "./step-data.js";

/** The group with its names replaced by their places in it: equal for like groups of different layers. */
function shapeKey(group: Group): string {
  const names = [...group.inputs, ...[...group.nodes, ...weightsOf(group.nodes)].map(({ name }) => name)];
  const bindsSlice = group.nodes.some((node) => hasTrait(node, "matmul"));
  return JSON.stringify(group, (key, value) => {
    if (key === "first" && bindsSlice) return value % BINDING_FLOATS;
    if (key === "name") return names.lastIndexOf(value);
    return key === "inputs" || key === "outputs" ? value.map((name: string) => names.indexOf(name)) : value;
  });
}

export interface StageLaunch {
  readonly group: Group;
  readonly launch: Launch;
}

interface Writing {
  /** As for a `Site`. */
  readonly mayStack?: boolean;
  /** Hears of each distinct launch as soon as it is written. */
  onLaunch?(launch: Launch, kernel: GpuKernel): void;
}

/** Each stage's dispatches, in order. Like groups share their `Launch` objects, so each is compiled once. */
export function* launchesOf(
  plan: Plan,
  kernels: readonly GpuKernel[],
  capabilities: Capabilities,
  stepData: StepData,
  { mayStack = true, onLaunch }: Writing = {},
): Work<Map<Stage, StageLaunch[]>> {
  const results = new ResultsLayout(plan.limits);
  const known = new Map<string, Launch[]>();
  const stages = new Map(plan.stages.map((stage): [Stage, StageLaunch[]] => [stage, []]));
  // The programs for many rows take longest to compile, so they come first.
  for (const [stage, launches] of [...stages].sort(([a], [b]) => b.maxRows - a.maxRows)) {
    for (const group of stage.groups) {
      const key = `${stage.rows} ${stage.minRows} ${stage.maxRows} ${shapeKey(group)}`;
      const kernel = kernels.find(({ id }) => id === group.kernel) as GpuKernel;
      const shared =
        known.get(key) ?? kernel.launches(new Site(group, stage, capabilities, stepData, results, mayStack));
      if (!known.has(key)) for (const launch of shared) onLaunch?.(launch, kernel);
      known.set(key, shared);
      launches.push(...shared.map((launch) => ({ group, launch })));
      yield;
    }
  }
  return stages;
}

/** The runs of matrices that some launch binds as one, longest first. */
export function stacksOf(stages: ReadonlyMap<Stage, readonly StageLaunch[]>): Weight[][] {
  const stacks = [...stages.values()]
    .flat()
    .flatMap(({ group, launch }) =>
      launch.resources.flatMap((held) => (held.kind === "matrix" && held.count > 1 ? [matricesOf(group, held)] : [])),
    );
  return stacks.sort((a, b) => b.length - a.length);
}
