import { times } from "../gpu/counting.js";
import type { GroupRun, Piece } from "../gpu/runner.js";
import type { PlannedNode } from "../plan/plan.js";
import { type State, stateName, stateValues } from "../recurrence.js";
import { type Bounded, exact } from "../reference/bounds.js";
import { denseRow } from "./inputs.js";
import type { Trial } from "./trials.js";

/** A seeded recurrent state for a trial's sequence, if its group has one. */
export class StateTrial {
  /** The reference's copy, which evaluating the group moves on. */
  readonly expected = new Map<string, Bounded[]>();
  readonly writes: GroupRun["writes"] = [];
  /** One for each sequence that the trial leaves a state in. */
  readonly reads: readonly Piece[] = [];

  constructor({ group, span, seed }: Trial, nodes: ReadonlyMap<string, PlannedNode>) {
    const name = stateName(group.nodes[group.nodes.length - 1]);
    if (name === undefined) return;
    const values = denseRow(stateValues(nodes.get(name) as State), seed);
    const bytes = values.byteLength;
    this.expected.set(name, [exact(values.slice())]);
    this.writes = [{ offset: 0, bytes, data: new Uint8Array(values.buffer) }];
    this.reads = times(1 + (span.snapshot ?? 0), (sequence) => ({ offset: sequence * bytes, bytes }));
  }
}
