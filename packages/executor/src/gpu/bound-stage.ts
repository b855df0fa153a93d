import type { Call } from "./device.js";
import type { StageLaunch } from "./launches.js";
import type { StepShape } from "./step-data.js";
import { type Wanted, workgroupsFor } from "./wanted-rows.js";

export interface BoundLaunch extends StageLaunch {
  readonly bound: unknown;
  readonly wanted: Wanted | undefined;
}

export function callsOf(launches: readonly BoundLaunch[], shape: StepShape): Call<unknown>[] {
  const calls: Call<unknown>[] = [];
  for (const { launch, bound, wanted } of launches) {
    const workgroups = workgroupsFor(launch, wanted, shape);
    if (workgroups) calls.push({ bound, workgroups });
  }
  return calls;
}

/** A stage's launches with their buffers. A step mostly has the calls of the one before, so those are kept. */
export class BoundStage {
  /** One of each, since layers share launches. */
  readonly #distinct: readonly BoundLaunch[];
  #grids: string | undefined;
  #calls: Call<unknown>[] = [];

  constructor(readonly launches: readonly BoundLaunch[]) {
    this.#distinct = [...new Map(launches.map((each) => [each.wanted ? each : each.launch, each])).values()];
  }

  callsFor(shape: StepShape): readonly Call<unknown>[] {
    const grids = this.#distinct.map(({ launch, wanted }) => workgroupsFor(launch, wanted, shape)).join(" ");
    if (grids !== this.#grids) [this.#grids, this.#calls] = [grids, callsOf(this.launches, shape)];
    return this.#calls;
  }
}
