import type { ComputeBackend } from "../compute/backend.js";
import { addProduct, type Product } from "./kernels.js";
import { type Panel, roundPanel } from "./panel.js";

/** Work for one thread, which reads and writes the crew's memory. */
export type Task = Product | Panel;

/** Who does the algebra and the search. */
export interface Crew {
  /** Takes the products that a GPU does better. */
  readonly backend: ComputeBackend;
  readonly threads: number;
  /** Zeros, at the start of a buffer that every thread can reach. */
  floats(length: number): Float32Array;
  /** Has some thread call `perform`. */
  perform(task: Task): Promise<void>;
}

export function perform(task: Task): void {
  if ("format" in task) roundPanel(task);
  else addProduct(task);
}

/** Each thread has one in hand and one waiting. */
export async function performAll(crew: Crew, tasks: Task[]): Promise<void> {
  const work = async (): Promise<void> => {
    for (let task = tasks.pop(); task; task = tasks.pop()) await crew.perform(task);
  };
  await Promise.all(Array.from({ length: 2 * crew.threads }, work));
}

/** How long the calling thread works before the event loop gets a turn, in which the signal can fire. */
const TURN_MS = 20;

/** The calling thread. */
export function alone(backend: ComputeBackend, signal?: AbortSignal): Crew {
  let turnEnds = 0;
  return {
    backend,
    threads: 1,
    floats: (length) => new Float32Array(length),
    async perform(task) {
      if (performance.now() > turnEnds) {
        await new Promise((resolve) => setTimeout(resolve));
        turnEnds = performance.now() + TURN_MS;
      }
      signal?.throwIfAborted();
      perform(task);
    },
  };
}
