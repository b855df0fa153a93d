import { type Thread, threads } from "@plumbline/executor/internal";
import { LlmError } from "../base/errors.js";
import type { Reply } from "./answer.js";

/** A worker that has had nothing to do for this long gives its memory back. */
const IDLE_MS = 60_000;

/** A call never ran, since its worker had stopped by its turn. It can be made again on another. */
export class WorkerStopped extends Error {}

interface Pending {
  readonly call: unknown;
  readonly transfer?: ArrayBuffer[];
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

/**
 * Runs work whose cost a stranger decides, one call at a time, away from the event loop. A call that passes the limit
 * or crashes fails with a plain `Error` that says so, and stops the worker for good.
 */
export class TimedWorker {
  readonly #thread: Thread;
  readonly #limitMs: number;
  /** The first is running, once the worker is ready. */
  readonly #queue: Pending[] = [];
  #state: "starting" | "ready" | "stopped" = "starting";
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(script: string, limitMs: number) {
    this.#limitMs = limitMs;
    this.#thread = threads.start(script, {
      onMessage: (reply) => this.#receive(reply as Reply),
      onCrash: (cause) => this.#stop(cause),
    });
  }

  get stopped(): boolean {
    return this.#state === "stopped";
  }

  get busy(): boolean {
    return this.#queue.length > 0;
  }

  call<Result>(call: unknown, transfer?: ArrayBuffer[]): Promise<Result> {
    if (this.stopped) return Promise.reject(new WorkerStopped());
    return new Promise((resolve, reject) => {
      this.#queue.push({ call, transfer, resolve, reject });
      if (this.#state === "ready" && this.#queue.length === 1) this.#next();
    });
  }

  #receive(reply: Reply): void {
    if (this.stopped) return;
    if (reply === "ready") this.#state = "ready";
    else if ("crash" in reply) return void this.#stop(new Error(reply.crash));
    else if ("refusal" in reply) this.#queue.shift()?.reject(new LlmError(...reply.refusal));
    else this.#queue.shift()?.resolve(reply.value);
    this.#next();
  }

  #next(): void {
    clearTimeout(this.#timer);
    this.#thread.holdOpen(this.busy);
    const overrun = (): void => this.#stop(new Error(`it ran past the limit of ${this.#limitMs} ms`));
    this.#timer = setTimeout(overrun, this.busy ? this.#limitMs : IDLE_MS);
    // A browser's timer is a number.
    this.#timer.unref?.();
    try {
      if (this.busy) this.#thread.post(this.#queue[0].call, this.#queue[0].transfer);
    } catch (uncopyable) {
      this.#queue.shift()?.reject(uncopyable);
      this.#next();
    }
  }

  #stop(cause: Error): void {
    this.#state = "stopped";
    clearTimeout(this.#timer);
    void this.#thread.stop();
    for (const [index, { reject }] of this.#queue.splice(0).entries())
      reject(index === 0 ? cause : new WorkerStopped());
  }
}
