import { wasmMemoryFailure } from "@plumbline/vocab/internal";
import { ExecutorError } from "../base/errors.js";
import type { Thread, Threads } from "../platform/threads.js";
import type { Envelope, Reply } from "./serve.js";

function outOfMemory(cause: Error): ExecutorError {
  const { problem, fix } = wasmMemoryFailure(cause) ?? {
    problem: `The CPU backend could not get the memory it needs (${cause.message}).`,
    fix: "use a smaller model, a shorter context or smaller buffers.",
  };
  return new ExecutorError("out-of-memory", problem, fix, { cause });
}

export function cpuFailed(cause: Error, fix = "load the model again."): ExecutorError {
  if (wasmMemoryFailure(cause)) return outOfMemory(cause);
  return new ExecutorError("cpu-failed", `A CPU worker failed (${cause.message}).`, fix, { cause });
}

interface Pending {
  resolve(answer: never): void;
  reject(reason: unknown): void;
}

/** Workers that answer requests. When one fails all are stopped, since the rest would wait for it for ever. */
export class Pool<Request extends { readonly type: keyof Answers }, Answers> {
  readonly #threads: Thread[] = [];
  readonly #pending = new Map<number, Pending>();
  #nextId = 0;
  #onClose?: (reason: unknown) => void;
  #closed?: { readonly reason: unknown; readonly stopped: Promise<unknown> };

  constructor(
    platform: Threads,
    script: string,
    readonly size: number,
  ) {
    const events = {
      onMessage: (reply: unknown) => this.#receive(reply as Reply),
      onCrash: (cause: Error) => void this.close(cpuFailed(cause, platform.startFix)),
    };
    try {
      while (this.#threads.length < size) this.#threads.push(platform.start(script, events));
    } catch (cause) {
      events.onCrash(cause as Error);
    }
  }

  ask<R extends Request>(
    thread: number,
    request: R,
    transfer?: (ArrayBuffer | MessagePort)[],
  ): Promise<Answers[R["type"]]> {
    return this.#send([this.#threads[thread]], request, transfer);
  }

  askAll<R extends Request>(request: R): Promise<Answers[R["type"]]> {
    return this.#send(this.#threads, request);
  }

  /** Settles as `work` does, unless the pool is closed first: the work may be waiting for something else. */
  whileOpen<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#onClose = reject;
      if (this.#closed) reject(this.#closed.reason);
      work.then(resolve, reject);
    });
  }

  /** Stops the workers. Requests under way, and later ones, reject with the first reason given. */
  async close(reason: unknown): Promise<void> {
    this.#closed ??= { reason, stopped: Promise.all(this.#threads.map((thread) => thread.stop())) };
    for (const { reject } of this.#pending.values()) reject(reason);
    this.#pending.clear();
    this.#onClose?.(reason);
    await this.#closed.stopped;
  }

  #send<Answer>(
    threads: readonly Thread[],
    request: Request,
    transfer?: (ArrayBuffer | MessagePort)[],
  ): Promise<Answer> {
    if (this.#closed) return Promise.reject(this.#closed.reason);
    return new Promise((resolve, reject) => {
      const id = this.#nextId++;
      for (const thread of threads) thread.post({ id, request } satisfies Envelope<Request>, transfer);
      this.#pending.set(id, { resolve, reject });
      if (this.#pending.size === 1) this.#holdOpen(true);
    });
  }

  #receive(reply: Reply): void {
    if (this.#closed) return;
    if ("failure" in reply) {
      const cause = new Error(reply.message);
      void this.close(reply.failure === "out-of-memory" ? outOfMemory(cause) : cpuFailed(cause));
      return;
    }
    this.#pending.get(reply.id)?.resolve(reply.answer as never);
    this.#pending.delete(reply.id);
    if (this.#pending.size === 0) this.#holdOpen(false);
  }

  #holdOpen(hold: boolean): void {
    for (const thread of this.#threads) thread.holdOpen(hold);
  }
}
