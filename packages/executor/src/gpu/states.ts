import { stateFormatOf, stateName, stateWords } from "../backend/recurrence.js";
import { type Group, nodesOf, type Plan } from "../plan/plan.js";
import type { ProgramDevice } from "./device.js";
import { type Range, regrown } from "./ranges.js";

/** One buffer for each recurrent state, with room for the sequences that have been used. */
export class ResidentStates {
  readonly #sequenceBytes = new Map<string, number>();
  readonly #ranges = new Map<string, Range>();
  #sequences = 0;

  constructor(
    private readonly device: ProgramDevice,
    private readonly plan: Plan,
  ) {
    for (const node of nodesOf(plan)) {
      if (node.op === "state_snapshot") this.#sequenceBytes.set(node.name, 4 * stateWords(node, stateFormatOf(node)));
    }
  }

  /** Makes room for sequences below `sequences`. Returns whether the buffers were replaced. */
  reserve(sequences: number): boolean {
    if (sequences <= this.#sequences || this.#sequenceBytes.size === 0) return false;
    this.#sequences = Math.min(2 ** Math.ceil(Math.log2(sequences)), this.plan.limits.sequences);
    for (const [name, bytes] of this.#sequenceBytes) {
      this.#ranges.set(name, regrown(this.device, this.#ranges.get(name), this.#sequences * bytes));
    }
    return true;
  }

  free(): void {
    for (const { buffer } of this.#ranges.values()) this.device.free(buffer);
  }

  /** The state that a group holds or updates, if it has one. */
  of({ nodes }: Group): Range | undefined {
    return this.#ranges.get(stateName(nodes[nodes.length - 1]) as string);
  }
}
