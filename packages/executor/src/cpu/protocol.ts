import type { Step, StepResult } from "../backend/backend.js";
import type { Plan } from "../plan/plan.js";
import type { Pool } from "../workers/pool.js";
import type { MemoryMap, Resident } from "./addresses.js";

export interface Start {
  readonly type: "start";
  readonly plan: Plan;
  readonly map: MemoryMap;
  readonly modules: readonly WebAssembly.Module[];
  /**
   * Thread 0 makes the memories and sends them down its links, one to each other thread. Were they to pass through the
   * host, they would outlive the workers until its next full collection.
   */
  readonly links: readonly MessagePort[];
  readonly thread: number;
  readonly threads: number;
  /** What an earlier trial on this machine chose: see worker/streams.ts. */
  readonly streams?: number;
}

/** Stored rows of a weight, starting at a tile's first. The buffer comes back, to be filled again. */
export interface Store {
  readonly type: "store";
  readonly bank: number;
  readonly resident: Resident;
  readonly firstRow: number;
  readonly rowCount: number;
  readonly buffer: ArrayBuffer;
}

/** Goes to every thread. Whichever finishes the step answers. */
export interface Run {
  readonly type: "run";
  readonly step: Step;
}

/** A `Run` that is answered with each group's milliseconds. */
export interface Time {
  readonly type: "time";
  readonly step: Step;
}

export type Request = Start | Store | Run | Time;

export interface Answers {
  readonly start: undefined;
  readonly store: ArrayBuffer;
  /** `streams` is what the last trial chose, or 0. */
  readonly run: (StepResult & { readonly streams: number }) | "non-finite";
  readonly time: number[];
}

export type StepPool = Pool<Request, Answers>;
