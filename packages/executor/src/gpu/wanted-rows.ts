// After a prompt's last keys and values are in the cache, only its output rows matter. Dispatches leave out the others
// where they can, which takes no other programs and changes no result.
import { type Group, nodesOf, type Plan, type Stage } from "../plan/plan.js";
import { deferrable } from "../plan/wanted-rows.js";
import type { Grid } from "./device.js";
import type { StageLaunch } from "./launches.js";
import type { Launch } from "./site.js";
import type { StepShape } from "./step-data.js";

/** A multiple of every tile's height, so that a kernel never reads a row that the one before it left out. */
const GRAIN = 128;

/** A dispatch that only a step with output rows needs: for `all` its rows, or for the `last`, from the first output row on. */
export type Wanted = "all" | "last";

export function wantedRowsOf(plan: Plan, stage: Stage, launches: readonly StageLaunch[]): Map<Group, Wanted> {
  const wanted = new Map<Group, Wanted>();
  if (stage.rows !== "tokens" || stage.minRows === 1) return wanted;
  const own = stage.groups.flatMap(({ nodes }) => nodes);
  const others = nodesOf({
    ...plan,
    stages: plan.stages.filter((each) => each.rows !== "tokens" || each.segment !== stage.segment),
  });
  const deferred = deferrable({ nodes: [...own, ...others], outputs: Object.keys(plan.outputs) });
  let rows: Wanted = "last";
  for (const { group, launch } of launches.toReversed()) {
    if (!group.nodes.every(({ name }) => deferred.has(name))) break;
    if (!launch.keepsLastRows) rows = "all";
    wanted.set(group, rows);
  }
  return wanted;
}

export function workgroupsFor(launch: Launch, wanted: Wanted | undefined, shape: StepShape): Grid | undefined {
  if (!wanted) return launch.workgroups(shape);
  const { tokens, firstWanted } = shape;
  if (firstWanted === tokens) return undefined;
  return launch.workgroups(
    wanted === "all" ? shape : { ...shape, tokens: tokens - firstWanted + (firstWanted % GRAIN) },
  );
}
