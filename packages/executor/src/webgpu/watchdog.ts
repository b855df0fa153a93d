import type { Runner } from "../backend/backend.js";
import { expectInput } from "../base/checks.js";
import { GpuError } from "../base/errors.js";

export const DEFAULT_WATCHDOG_MS = 30_000;
const MAX_WATCHDOG_MS = 2 ** 30;

/** Time is counted in ticks, so that a blocked event loop or a sleeping laptop costs one and is not taken for a hang. */
const TICKS = 4;

export function checkWatchdog(ms: number): void {
  expectInput(ms > 0 && ms <= MAX_WATCHDOG_MS, "watchdogMs", ms, `a positive number up to ${MAX_WATCHDOG_MS}`);
}

/** Rejects the work that it watches if none of it shows progress for `ms`. It has a timer only while it has work. */
export class Watchdog {
  readonly #ms: number;
  readonly #rejecters = new Set<(error: GpuError) => void>();
  #timer: ReturnType<typeof setInterval> | undefined;
  #silentTicks = 0;
  #excused = 0;
  #expectsMore = false;

  constructor(ms: number) {
    this.#ms = ms;
  }

  watch<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#rejecters.add(reject);
      this.#expectsMore = false;
      this.#timer ??= setInterval(() => this.#tick(), this.#ms / TICKS);
      const settling =
        <Outcome>(settle: (outcome: Outcome) => void) =>
        (outcome: Outcome): void => {
          this.#forget(reject);
          settle(outcome);
        };
      work.then(settling(resolve), settling(reject));
    });
  }

  /** Keeps its timer for work that follows at once. A new one for each step costs a hundredth of a small model's time. */
  expectMore(): void {
    this.#expectsMore = true;
  }

  /** The work has shown progress. */
  reassure(): void {
    this.#silentTicks = 0;
  }

  /** Time spent on `work` is not held against the GPU. */
  async excuse<T>(work: () => Promise<T>): Promise<T> {
    this.#excused++;
    try {
      return await work();
    } finally {
      this.#excused--;
      this.#silentTicks = 0;
    }
  }

  /** Rejects all that it watches. */
  trip(error: GpuError): void {
    for (const reject of this.#rejecters) {
      this.#forget(reject);
      reject(error);
    }
    this.#rest();
  }

  #tick(): void {
    if (this.#rejecters.size === 0) this.#rest();
    else if (this.#excused === 0 && ++this.#silentTicks > TICKS)
      this.trip(new GpuError("hang", `The GPU gave no answer for ${this.#ms} ms.`));
  }

  #forget(reject: (error: GpuError) => void): void {
    this.#rejecters.delete(reject);
    this.#silentTicks = 0;
    if (this.#rejecters.size === 0 && !this.#expectsMore) this.#rest();
  }

  #rest(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}

/** The same runner, but a step that never settles rejects. */
export function watched(runner: Runner, watchdog: Watchdog): Runner {
  const { remote } = runner;
  return {
    plan: runner.plan,
    depth: runner.depth,
    fewRows: runner.fewRows,
    mostRows: runner.mostRows?.bind(runner),
    step: (step) => watchdog.watch(runner.step(step)),
    remote: remote && {
      begin(step) {
        const finish = remote.begin(step);
        watchdog.expectMore();
        return (spans) => watchdog.watch(finish(spans));
      },
      fetch: (row, slot) => watchdog.watch(remote.fetch(row, slot)),
    },
    dispose() {
      watchdog.trip(new GpuError("lost", "The GPU's runner was disposed of."));
      return runner.dispose();
    },
  };
}
