import { threads as platform } from "#platform";
import { ExecutorError } from "../base/errors.js";
import type { RunOptions } from "../cascade/compute-op.js";
import { Pool } from "../workers/pool.js";
import { checkThreads, threadCount } from "../workers/thread-count.js";
import type { Chain } from "./chain.js";
import { workerSource } from "./generated/worker.js";
import type { Answers, Request } from "./protocol.js";

/** Workers take some 30 ms to start, and keep the memory of the largest run, so they stay for a short while. */
const IDLE_MS = 2000;
const STOPPED = new ExecutorError("disposed", "The workers have been stopped.", "run the program again.");

type Workers = Pool<Request, Answers>;
let idle: { readonly pool: Workers; readonly timer: ReturnType<typeof setTimeout> } | undefined;
let turns: Promise<unknown> = Promise.resolve();

function takePool(threads: number, most: number): Workers {
  const kept = idle;
  idle = undefined;
  clearTimeout(kept?.timer);
  if (kept && threads <= kept.pool.size && kept.pool.size <= most) return kept.pool;
  void kept?.pool.close(STOPPED);
  return new Pool(platform, workerSource, threads);
}

function keepPool(pool: Workers): void {
  const timer = setTimeout(() => {
    idle = undefined;
    void pool.close(STOPPED);
  }, IDLE_MS);
  // In Node, it must not keep the process alive.
  timer.unref?.();
  idle = { pool, timer };
}

async function runOn(pool: Workers, chain: Chain): Promise<Uint8Array<ArrayBuffer>[]> {
  // A view would be sent with all of the buffer that it lies in.
  const contents = new Map([...chain.contents].map(([name, bytes]) => [name, bytes.slice()]));
  const copies = [...contents.values()].map(({ buffer }) => buffer);
  const shared = await pool.ask(0, { type: "load", chain: { ...chain, contents }, threads: pool.size }, copies);
  for (const pass of chain.passes.keys()) {
    const job = shared?.jobs[pass];
    const helpers = job ? Math.min(pool.size, countOf(job.tasks)) - 1 : 0;
    const help = (index: number) =>
      shared && job && pool.ask(index + 1, { type: "help", job, memory: shared.memory, thread: index + 1 });
    await Promise.all([
      pool.ask(0, { type: "run", pass }),
      ...Array.from({ length: helpers }, (_, index) => help(index)),
    ]);
  }
  return pool.ask(0, { type: "read" });
}

function countOf([x, y, z]: readonly number[]): number {
  return x * y * z;
}

/** Runs take turns on one pool of workers. An abort stops the workers, wherever they are. */
export function runOnCpu(chain: Chain, { signal, threads }: RunOptions = {}): Promise<Uint8Array<ArrayBuffer>[]> {
  checkThreads({ threads });
  const most = threadCount(platform, { threads });
  const useful = Math.min(most, Math.max(1, ...chain.passes.map(({ workgroups }) => countOf(workgroups))));
  const outcome = turns.then(async () => {
    signal?.throwIfAborted();
    const pool = takePool(useful, most);
    const stop = (): void => void pool.close(signal?.reason);
    signal?.addEventListener("abort", stop);
    try {
      const outputs = await runOn(pool, chain);
      keepPool(pool);
      return outputs;
    } finally {
      signal?.removeEventListener("abort", stop);
    }
  });
  turns = outcome.catch(() => {});
  return outcome;
}
