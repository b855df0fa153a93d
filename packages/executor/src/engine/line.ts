import type { Job } from "./jobs.js";

/**
 * The order in which jobs are served. Those that share an abort signal are one caller's, and callers take turns: each
 * one's first job comes before anyone's second. So a request for 128 answers does not keep a small one waiting.
 */
export class Line {
  /** Those still to run, oldest first. */
  readonly #live = new Set<Job>();
  /** A job that has ended can still be aborted, until its consumer has read all of it. */
  readonly #signals = new Map<Job, AbortSignal>();
  #order: readonly Job[] | undefined;

  constructor(private readonly onAbort: (job: Job, reason: unknown) => void) {}

  get jobs(): readonly Job[] {
    if (this.#order) return this.#order;
    const counts = new Map<AbortSignal | Job, number>();
    const rounds: Job[][] = [];
    for (const job of this.#live) {
      const caller = this.#signals.get(job) ?? job;
      const round = counts.get(caller) ?? 0;
      counts.set(caller, round + 1);
      rounds[round] ??= [];
      rounds[round].push(job);
    }
    this.#order = rounds.flat();
    return this.#order;
  }

  add(job: Job, signal: AbortSignal | undefined): void {
    this.#live.add(job);
    this.#order = undefined;
    if (!signal) return;
    this.#signals.set(job, signal);
    // The same listener is added only once, however many jobs the caller has.
    signal.addEventListener("abort", this.#abort);
  }

  remove(job: Job): void {
    if (this.#live.delete(job)) this.#order = undefined;
  }

  /** For when the job's consumer has left. */
  forget(job: Job): void {
    const signal = this.#signals.get(job);
    this.#signals.delete(job);
    if (signal && ![...this.#signals.values()].includes(signal)) signal.removeEventListener("abort", this.#abort);
  }

  readonly #abort = ({ target }: Event): void => {
    for (const [job, signal] of this.#signals) if (signal === target) this.onAbort(job, signal.reason);
  };
}
