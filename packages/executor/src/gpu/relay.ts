import type { Group, Stage } from "../plan/plan.js";
import type { Range } from "./resident.js";
import type { StepShape } from "./step-data.js";

/** The host's side of a `receive` node: its rows, in return for its operands'. */
export type Exchange = (name: string, sent: readonly Float32Array[]) => Float32Array | Promise<Float32Array>;

/** What a runner lets a relay do with a step that it has begun. */
export interface Legs {
  readonly activations: readonly Range[];
  /** Runs these groups and then reads. It rejects if they meet a value that is not finite. */
  run(groups: ReadonlySet<Group>, reads: readonly Range[]): Promise<ArrayBuffer[]>;
  write(range: Range, values: Float32Array): Promise<void>;
}

/** Runs a step in legs, stopping at each `receive` for the host's answer. Returns the groups after the last. */
export async function relay(
  stages: readonly Stage[],
  shape: StepShape,
  legs: Legs,
  exchange: Exchange,
): Promise<Set<Group>> {
  let waiting = new Set<Group>();
  for (const { groups, slots, rows } of stages) {
    const rangeOf = (name: string): Range => {
      const { buffer, offset, width } = slots[name];
      return { buffer: legs.activations[buffer].buffer, offset, bytes: 4 * shape[rows] * width };
    };
    for (const group of groups) {
      waiting.add(group);
      const [{ op, name, inputs }] = group.nodes;
      if (op !== "receive") continue;
      const sent = await legs.run(waiting, inputs.map(rangeOf));
      waiting = new Set();
      await legs.write(
        rangeOf(name),
        await exchange(
          name,
          sent.map((data) => new Float32Array(data)),
        ),
      );
    }
  }
  return waiting;
}
