import type { Graph } from "@plumbline/ir";
import { inSlices } from "@plumbline/vocab/internal";
import type { Backend, LoadOptions, Runner, WeightReader } from "../backend/backend.js";
import { ExecutorError, GpuError, isFault } from "../base/errors.js";
import type { CheckRequest } from "../gpu/check/strike.js";
import { loadOffloaded } from "../partition/offload.js";
import { MTP_SEGMENT, type Plan } from "../plan/plan.js";
import { Watchdog, watched } from "../webgpu/watchdog.js";
import { type FallbackEvent, fallbackOf } from "./fallback.js";
import { fitSplit } from "./fitting.js";
import type { Sizing } from "./sizing.js";

const FIRST_BACKOFF_MS = 1000;
const MAX_BACKOFF_MS = 600_000;
/** Compiling a shader, or checking the kernels, takes far longer than a step. */
const LOAD_PATIENCE = 4;

/** The GPU backend on one device. */
export interface GpuLease {
  readonly backend: Backend;
  /** Absent if the load-time check is off. It gives a runner whose kernels all passed, perhaps of another plan. */
  loadChecked?(plan: Plan, request: CheckRequest): Promise<Runner>;
  /** How many more bytes the device can allocate, up to `most`. */
  measureRoom(most: number): Promise<number>;
  isLost(): boolean;
  /** Gives up on a hung device. */
  abandon(): void;
}

/** Where a model can run. */
export interface Backends {
  readonly startOnGpu: boolean;
  /** The backend that the GPU falls back to, or the only one. */
  readonly hostName: "cpu" | "reference";
  host(): Promise<Backend>;
  /** On a new device if the last was lost; undefined if there is none to be had. */
  gpu(): Promise<GpuLease | undefined>;
  report(event: FallbackEvent): void;
  notify(notice: string): void;
}

export interface PlacementOptions {
  readonly fallback: boolean;
  /** Whether a model that the GPU has no room for may be split, since the caller has not said how. */
  readonly maySplit: boolean;
  readonly watchdogMs: number;
}

/** An MTP head only saves time, so it is the first to go. */
function mayDropHead({ stages }: Plan, error: unknown): boolean {
  return isFault(error, "out-of-memory") && stages.some(({ segment }) => segment === MTP_SEGMENT);
}

/** Keeps a model loaded somewhere: on the GPU until that fails, then on the CPU, and back after a loss. */
export class Placement {
  readonly #backends: Backends;
  readonly #options: PlacementOptions;
  readonly #disposal = new AbortController();
  #sizing: Sizing;
  #read: WeightReader;
  #onGpu: boolean;
  #lease: GpuLease | undefined;
  #runner: Runner | undefined;
  #plan: Plan | undefined;
  /** Settles once every runner that was let go has freed its memory. */
  #freed: Promise<unknown> = Promise.resolve();
  /** What a step met when the cache outgrew the GPU, until the next load deals with it. */
  #outgrown: unknown;
  #wasLost = false;
  #overflowed = false;
  #backoffMs = FIRST_BACKOFF_MS;
  #retryAt = 0;

  constructor(backends: Backends, sizing: Sizing, read: WeightReader, options: PlacementOptions) {
    this.#backends = backends;
    this.#sizing = sizing;
    this.#read = read;
    this.#options = options;
    this.#onGpu = backends.startOnGpu;
  }

  get backend(): Backend["name"] {
    return this.#onGpu ? "gpu" : this.#backends.hostName;
  }

  /** There is one once `runner` has resolved. */
  get plan(): Plan {
    return this.#plan as Plan;
  }

  /** Only a loss is worth another try: any other fault would come back with the same model. */
  get mayReturnToGpu(): boolean {
    const lost = this.#wasLost || this.#lease?.isLost() === true;
    return !this.#onGpu && lost && performance.now() >= this.#retryAt;
  }

  /** The resident runner, loaded now if there is none. One call at a time. */
  async runner(options: LoadOptions = { signal: this.#disposal.signal }): Promise<Runner> {
    if (!this.#runner && this.#onGpu) await this.#tryGpu(await this.#backends.gpu(), options);
    if (this.#runner) return this.#runner;
    const backend = await this.#backends.host();
    // What overflowed an f16 cache or state on the GPU would overflow one here too.
    const plan = await inSlices(this.#sizing.planning(backend, { wide: this.#overflowed }));
    await this.#freed;
    options.signal?.throwIfAborted();
    return this.#adopt(await backend.load(plan, this.#read, options));
  }

  /** Loads another graph, once this one's memory is free. If that fails, `runner` gives this one again. */
  async replace(graph: Graph, read: WeightReader): Promise<Runner> {
    const before = [this.#sizing, this.#read] as const;
    const sizing = this.#sizing.withGraph(graph);
    // What the planner refuses should cost no reload.
    sizing.planFor(await this.#backends.host());
    this.#release();
    [this.#sizing, this.#read] = [sizing, read];
    try {
      return await this.runner();
    } catch (error) {
      [this.#sizing, this.#read] = before;
      throw error;
    }
  }

  /** Moves to a new device if there is one, and otherwise stays. */
  async returnToGpu(): Promise<Runner> {
    const lease = await this.#backends.gpu();
    if (!lease) this.#backOff();
    else {
      await this.#tryGpu(lease, { signal: this.#disposal.signal }).catch((error) => {
        // The weights may no longer be readable, which is no reason to fail a model that is resident.
        if (!this.#runner) throw error;
        this.#leaveGpu("load", error);
      });
    }
    return this.runner();
  }

  /**
   * Deals with a failed step. True: the work can be replayed on the CPU. False: the error belongs to one of the step's
   * requests. It throws if the error is every request's.
   */
  recover(runner: Runner, error: unknown): boolean {
    if (runner !== this.#runner) return true;
    if (!this.#onGpu && error instanceof ExecutorError && error.code === "non-finite") return false;
    this.#release();
    if (!this.#onGpu) throw error;
    if (this.#maySplitAfter(error) || mayDropHead(runner.plan, error)) this.#outgrown = error;
    else this.#leaveGpu("step", error);
    return true;
  }

  async dispose(): Promise<void> {
    this.#disposal.abort();
    this.#release();
    await this.#freed;
  }

  async #adopt(runner: Runner): Promise<Runner> {
    this.#release();
    this.#runner = runner;
    this.#plan = runner.plan;
    if (this.#disposal.signal.aborted) await this.dispose();
    this.#disposal.signal.throwIfAborted();
    return runner;
  }

  #release(): void {
    this.#freed = Promise.allSettled([this.#freed, this.#runner?.dispose()]);
    this.#runner = undefined;
  }

  #backOff(): void {
    this.#retryAt = performance.now() + this.#backoffMs;
    this.#backoffMs = Math.min(2 * this.#backoffMs, MAX_BACKOFF_MS);
  }

  #leaveGpu(op: "load" | "step", error: unknown): void {
    if (isFault(error, "hang")) this.#lease?.abandon();
    if (!this.#options.fallback) throw error;
    this.#onGpu = false;
    this.#wasLost = isFault(error, "lost");
    this.#overflowed = isFault(error, "non-finite");
    this.#backOff();
    this.#backends.report(fallbackOf(op, error));
  }

  #maySplitAfter(error: unknown): boolean {
    return this.#options.fallback && this.#options.maySplit && isFault(error, "out-of-memory");
  }

  /** Moves more of the model to the CPU's side, and gives the notice of that. It throws `error` if no split would help. */
  async #split(lease: GpuLease, failed: Plan, error: unknown): Promise<string> {
    if (mayDropHead(failed, error)) {
      this.#sizing = this.#sizing.withGraph({ ...this.#sizing.graph, mtp: undefined });
      return "The GPU is short of memory, so the model runs without its MTP head.";
    }
    if (!this.#maySplitAfter(error)) throw error;
    const host = await this.#backends.host();
    await this.#freed;
    const planOf = (sizing: Sizing): Plan => sizing.planFor(lease.backend, { host });
    const measure = (most: number): Promise<number> =>
      new Watchdog(LOAD_PATIENCE * this.#options.watchdogMs).watch(lease.measureRoom(most));
    const fit = await fitSplit(this.#sizing, failed, planOf, measure).catch((cause) => {
      // A split can pass `maxMemory` where the CPU alone does not.
      throw cause instanceof GpuError ? cause : error;
    });
    if (!fit) throw error;
    this.#sizing = fit.sizing;
    return fit.notice;
  }

  /** Loads on the GPU, or reports why not. It rejects for what the CPU would meet too, such as an unreadable file. */
  async #tryGpu(lease: GpuLease | undefined, options: LoadOptions): Promise<void> {
    this.#lease = lease;
    const callersErrors = new Set<unknown>();
    const outgrown = this.#outgrown;
    this.#outgrown = undefined;
    try {
      if (!lease) throw new GpuError("lost", "The GPU device was lost, and WebGPU offers no other.");
      let notice = outgrown ? await this.#split(lease, this.plan, outgrown) : undefined;
      for (;;) {
        const host = this.#sizing.offload && (await this.#backends.host());
        const plan = await inSlices(this.#sizing.planning(lease.backend, { host }));
        if (this.#runner && !this.#sizing.fits([plan, this.#runner.plan])) this.#release();
        await this.#freed;
        try {
          await this.#adopt(await this.#load(lease, host, plan, options, callersErrors));
          break;
        } catch (error) {
          notice = await this.#split(lease, plan, error);
        }
      }
      this.#onGpu = true;
      if (notice) this.#backends.notify(notice);
    } catch (error) {
      options.signal?.throwIfAborted();
      const overBudget = error instanceof ExecutorError && error.code === "out-of-memory";
      if (overBudget || callersErrors.has(error)) throw error;
      this.#leaveGpu(error === outgrown ? "step" : "load", error);
    }
  }

  #load(
    lease: GpuLease,
    host: Backend | undefined,
    plan: Plan,
    options: LoadOptions,
    callersErrors: Set<unknown>,
  ): Promise<Runner> {
    const read: WeightReader = async (...range) => {
      try {
        return await this.#read(...range);
      } catch (error) {
        callersErrors.add(error);
        throw error;
      }
    };
    const planFor = (backend: Backend): Plan => this.#sizing.planFor(backend, { host });
    const gpu: Backend["load"] = (own, reader, rest) =>
      this.#loadWatched(lease, own, { ...rest, read: reader, planFor });
    const { offload } = this.#sizing;
    if (!offload || !host || !plan.offloaded) return gpu(plan, read, options);
    const cpu: Backend["load"] = (...args) => host.load(...args);
    return loadOffloaded(offload, { gpu: plan, cpu: plan.offloaded }, { gpu, cpu }, read, options);
  }

  /** Loads on the GPU alone. The load, and then each step, fails if the GPU falls silent. */
  async #loadWatched(lease: GpuLease, plan: Plan, request: CheckRequest): Promise<Runner> {
    const { watchdogMs } = this.#options;
    const watchdog = new Watchdog(LOAD_PATIENCE * watchdogMs);
    const givenUp = new AbortController();
    const signal = request.signal ? AbortSignal.any([request.signal, givenUp.signal]) : givenUp.signal;
    const read: WeightReader = (...range) => watchdog.excuse(() => request.read(...range));
    signal.throwIfAborted();
    const options = { ...request, read, signal, onCompiled: () => watchdog.reassure() };
    const loading = lease.loadChecked?.(plan, options) ?? lease.backend.load(plan, read, options);
    try {
      return watched(await watchdog.watch(loading), new Watchdog(watchdogMs));
    } catch (error) {
      // A load that seemed hung may yet finish.
      givenUp.abort(error);
      loading.then((runner) => runner.dispose()).catch(() => {});
      throw error;
    }
  }
}
