import { ExecutorError } from "../base/errors.js";
import type { Threads } from "../platform/threads.js";

export interface ThreadOptions {
  /** By default every core of a small machine; on a larger one, all but one, up to 16. */
  readonly threads?: number;
  /** Told when fewer threads run than were wanted, and why. */
  onNotice?(notice: string): void;
}

const MAX_THREADS = 256;

/** Past this many, decoding gains little: memory is the limit. */
const MAX_DEFAULT_THREADS = 16;

export function threadCount(platform: Threads, { threads, onNotice }: ThreadOptions): number {
  const cores = platform.parallelism();
  const wanted = threads ?? (cores <= 4 ? cores : Math.min(cores - 1, MAX_DEFAULT_THREADS));
  if (wanted === 1 || platform.sharesMemory()) return wanted;
  onNotice?.(
    `Running on 1 thread instead of ${wanted}, since this page cannot share memory between threads. Serve it with ` +
      "the headers Cross-Origin-Opener-Policy: same-origin and Cross-Origin-Embedder-Policy: require-corp.",
  );
  return 1;
}

export function checkThreads({ threads = 1 }: ThreadOptions): void {
  if (!Number.isInteger(threads) || threads < 1 || threads > MAX_THREADS) {
    throw new ExecutorError(
      "invalid-input",
      `The number of threads is ${threads}; expected a whole number from 1 to ${MAX_THREADS}.`,
      "give a number in that range, or none.",
    );
  }
}
