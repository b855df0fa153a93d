import type { Triple, WasmProgram } from "@plumbline/ir/internal";
import type { Chain } from "./chain.js";

/** One pass, as any thread can take part in it. All numbers but `tasks` are addresses. */
export interface Job {
  readonly compiled: WasmProgram;
  readonly tasks: Triple;
  /** Holds how many pieces of the work the threads have claimed. */
  readonly counter: number;
  readonly table: number;
  /** The first thread's. The others' follow it. */
  readonly scratch: number;
}

/** The first thread gets each of these. The others get only `help`, if memory can be shared with them. */
export type Request =
  | { readonly type: "load"; readonly chain: Chain; readonly threads: number }
  | { readonly type: "run"; readonly pass: number }
  | { readonly type: "help"; readonly job: Job; readonly memory: WebAssembly.Memory; readonly thread: number }
  | { readonly type: "read" };

export interface Answers {
  /** Present only if other threads are to help. A pass with no job is interpreted. */
  readonly load: { readonly memory: WebAssembly.Memory; readonly jobs: readonly (Job | undefined)[] } | undefined;
  readonly run: undefined;
  readonly help: undefined;
  readonly read: Uint8Array<ArrayBuffer>[];
}
