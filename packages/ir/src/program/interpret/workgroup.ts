import type { Group, Lanes } from "../builtins/builtin.js";
import { type IdName, type Program, ProgramError, type Triple } from "../program.js";
import { type HazardKind, HazardLog } from "./hazards.js";

export type Step = (group: Workgroup) => void;

/** A compiled block, and what running it once takes from the budget. */
export interface Block {
  readonly steps: readonly Step[];
  readonly cost: number;
}

const RUNNING = 0;
const EXITS = { break: 1, return: 2 } as const;

/** Time moves in epochs this long, so that an epoch's start plus an accessor's number stamps an access. */
export const EPOCH = 2048;

/** Runs one workgroup after another, each with all its invocations in lockstep. */
export class Workgroup implements Group {
  readonly size: number;
  readonly ids: Record<IdName, Lanes[]>;
  readonly log = new HazardLog();
  steps = 0;

  active: Int32Array;
  count = 0;
  from = 0;
  to = 0;

  /** When this workgroup began, and when it last passed a barrier of each kind. */
  began = 0;
  readonly epochs = { workgroup: 0, storage: 0 };

  readonly #everyLane: Int32Array;
  readonly #states: Uint8Array;
  #id: Triple = [0, 0, 0];
  #time = 0;

  constructor(
    readonly program: Program,
    workgroups: Triple,
    readonly subgroupSize: number,
    readonly maxSteps: number,
    readonly flushesHalves = false,
  ) {
    const [width, height, depth] = program.workgroupSize;
    this.size = width * height * depth;
    this.#everyLane = new Int32Array(this.size);
    this.#states = new Uint8Array(this.size);
    this.active = this.#everyLane;
    const lanes = (value: (lane: number) => number): Lanes => new Float64Array(this.size).map((_, i) => value(i));
    this.ids = {
      localIndex: [lanes((i) => i)],
      localId: [(i: number) => i % width, (i: number) => (i / width) % height, (i: number) => i / (width * height)].map(
        (coordinate) => lanes((i) => Math.floor(coordinate(i))),
      ),
      globalId: workgroups.map(() => lanes(() => 0)),
      workgroupId: workgroups.map(() => lanes(() => 0)),
      workgroupCount: workgroups.map((count) => lanes(() => count)),
      subgroupSize: [lanes(() => subgroupSize)],
      subgroupLane: [lanes((i) => i % subgroupSize)],
      subgroupId: [lanes((i) => Math.floor(i / subgroupSize))],
    };
  }

  begin(id: Triple): void {
    const { workgroupId, globalId, localId } = this.ids;
    this.#id = id;
    for (let axis = 0; axis < 3; axis++) {
      const origin = id[axis] * this.program.workgroupSize[axis];
      workgroupId[axis].fill(id[axis]);
      for (let i = 0; i < this.size; i++) globalId[axis][i] = origin + localId[axis][i];
    }
    this.barrier("workgroup");
    this.began = this.#time;
    this.epochs.storage = this.#time;
    this.#states.fill(RUNNING);
    for (let i = 0; i < this.size; i++) this.#everyLane[i] = i;
    this.activate(this.#everyLane, this.size);
  }

  /** Runs a block on the active lanes, for as long as there are any. */
  run({ steps, cost }: Block): void {
    if (this.count === 0) return;
    this.steps += cost;
    if (this.steps > this.maxSteps) {
      throw new ProgramError(
        "step-budget",
        `${this.program.name} has not ended after ${this.maxSteps} steps.`,
        "look for a loop that never ends, or raise maxSteps.",
      );
    }
    for (let i = 0; i < steps.length && this.count > 0; i++) steps[i](this);
  }

  activate(lanes: Int32Array, count: number): void {
    this.active = lanes;
    this.count = count;
    this.from = count > 0 ? lanes[0] : 0;
    this.to = count > 0 ? lanes[count - 1] + 1 : 0;
  }

  /** Lists in `into` the active lanes whose condition is as wanted, and counts them. */
  choose(condition: Lanes, wanted: number, into: Int32Array): number {
    const { active, count } = this;
    let chosen = 0;
    for (let i = 0; i < count; i++) if (condition[active[i]] === wanted) into[chosen++] = active[i];
    return chosen;
  }

  exit(how: keyof typeof EXITS): void {
    const { active, count } = this;
    const state = EXITS[how];
    for (let i = 0; i < count; i++) this.#states[active[i]] = state;
    this.activate(active, 0);
  }

  /** Goes on with the lanes that entered a branch or a loop, less those that have left for further out. */
  rejoin(lanes: Int32Array, count: number, after: "branch" | "loop"): void {
    const states = this.#states;
    const resumed = after === "loop" ? EXITS.break : RUNNING;
    let kept = 0;
    for (let i = 0; i < count; i++) {
      const lane = lanes[i];
      if (states[lane] === resumed) states[lane] = RUNNING;
      if (states[lane] === RUNNING) lanes[kept++] = lane;
    }
    this.activate(lanes, kept);
  }

  barrier(memory: "workgroup" | "storage"): void {
    this.#time += EPOCH;
    this.epochs[memory] = this.#time;
  }

  eachSubgroup(visit: (start: number, end: number, subgroup: number) => void): void {
    const { active, count, subgroupSize } = this;
    for (let start = 0, end = 0; start < count; start = end) {
      const subgroup = Math.floor(active[start] / subgroupSize);
      while (end < count && active[end] < (subgroup + 1) * subgroupSize) end++;
      visit(start, end, subgroup);
    }
  }

  eachWholeSubgroup(visit: (start: number, end: number, subgroup: number) => void): void {
    this.eachSubgroup((start, end, subgroup) => {
      if (end - start < this.subgroupSize) this.report("matrix-misuse", this.active[start], 0);
      visit(start, end, subgroup);
    });
  }

  report(kind: HazardKind, lane: number, index: number, buffer?: string): void {
    this.log.add(kind, this.#id, lane, index, buffer);
  }

  reportInactiveLane(lane: number, source: number): void {
    this.report("inactive-lane", lane, source);
  }
}
