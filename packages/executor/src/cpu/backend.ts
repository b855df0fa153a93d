import { threads as platformThreads, store } from "#platform";
import type { Backend, LoadOptions, Runner, StepResult, WeightReader } from "../backend/backend.js";
import { ExecutorError } from "../base/errors.js";
import type { Plan } from "../plan/plan.js";
import type { Threads } from "../platform/threads.js";
import { cpuFailed, Pool } from "../workers/pool.js";
import { checkThreads, type ThreadOptions, threadCount } from "../workers/thread-count.js";
import { KERNELS, RULES } from "./kernels/index.js";
import { loadWeights } from "./load-weights.js";
import { MAX_BANK_BYTES, mapMemory } from "./memory-map.js";
import { compileKernels } from "./module.js";
import type { Start, StepPool } from "./protocol.js";
import { StreamRecord } from "./stream-record.js";
import { activationRowBytes } from "./values.js";

/** What the backend runs on. */
export interface Machine {
  readonly threads: Threads;
  /** The most bytes to put in one WebAssembly memory. */
  readonly bankBytes: number;
}

/** Weights up to this size may stay in a processor's cache, and then their speed says nothing of reading memory. */
const CACHED_BYTES = 2 ** 26;

async function startThreads(
  pool: StepPool,
  common: Pick<Start, "plan" | "map" | "modules" | "streams">,
): Promise<void> {
  const channels = Array.from({ length: pool.size - 1 }, () => new MessageChannel());
  const linksByThread = [channels.map(({ port1 }) => port1), ...channels.map(({ port2 }) => [port2])];
  await Promise.all(
    linksByThread.map((links, thread) =>
      pool.ask(thread, { type: "start", ...common, links, thread, threads: pool.size }, links),
    ),
  );
}

function runnerOf(plan: Plan, pool: StepPool, record?: StreamRecord): Runner {
  let previous: Promise<unknown> = Promise.resolve();
  return {
    plan,
    // With the next step already queued, the workers go straight on to it.
    depth: 2,
    step(step) {
      // Different workers answer different steps, so the answers can arrive out of order.
      const answered = Promise.allSettled([pool.askAll({ type: "run", step }), previous]);
      const result = answered.then(([outcome]): StepResult => {
        if (outcome.status === "rejected") throw outcome.reason;
        if (outcome.value !== "non-finite") {
          const { streams, ...found } = outcome.value;
          if (streams > 0) void record?.keep(streams);
          return found;
        }
        throw new ExecutorError(
          "non-finite",
          "The model computed an infinity or a NaN on the CPU.",
          'check that the weights are not damaged, or try `numerics: "exact"`.',
        );
      });
      previous = result;
      return result;
    },
    time: (step) => pool.askAll({ type: "time", step }),
    dispose: () => pool.close(new ExecutorError("disposed", "The model has been disposed of.", "load it again.")),
  };
}

async function load(
  machine: Machine,
  threads: number,
  plan: Plan,
  read: WeightReader,
  options: LoadOptions,
): Promise<Runner> {
  const { signal } = options;
  const { workerSource } = await import("./generated/worker.js");
  signal?.throwIfAborted();
  const pool: StepPool = new Pool(machine.threads, workerSource, threads);
  const abort = (): void => void pool.close(signal?.reason);
  signal?.addEventListener("abort", abort);
  try {
    const map = mapMemory(plan, threads, machine.bankBytes);
    const needsMoreFormats = Object.keys(map.workspace.layouts).length > 0;
    const modules = await compileKernels(machine.threads, needsMoreFormats).catch((cause) =>
      Promise.reject(cpuFailed(cause, machine.threads.startFix)),
    );
    const isLarge = map.banks[0].pagesAt - map.workspace.end > CACHED_BYTES;
    const record = isLarge ? new StreamRecord(store, machine.threads.processor(), threads) : undefined;
    await startThreads(pool, { plan, map, modules, streams: await record?.read() });
    await pool.whileOpen(loadWeights(pool, map, read, options));
    return runnerOf(plan, pool, record);
  } catch (error) {
    await pool.close(error);
    throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

export function cpuBackendOn(machine: Machine, options: ThreadOptions): Backend {
  checkThreads(options);
  return {
    name: "cpu",
    kernels: KERNELS,
    rules: RULES,
    takesWantedRowsEarly: true,
    // More rows gain nothing, and a step cannot be aborted part-way.
    stepRows: { tokens: 128, outputs: 32 },
    activationBytes: (format, rows, width) => rows * activationRowBytes(format, width),
    load: (plan, read, loadOptions = {}) =>
      load(machine, threadCount(machine.threads, options), plan, read, loadOptions),
  };
}

/** Runs plans in WebAssembly, on a pool of workers. */
export function cpuBackend(options: ThreadOptions = {}): Backend {
  return cpuBackendOn({ threads: platformThreads, bankBytes: MAX_BANK_BYTES }, options);
}
