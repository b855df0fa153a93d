import { type BirpcReturn, createBirpc } from "birpc";
import { LlmError, quote } from "../base/errors.js";
import type { GenerationResult } from "../generation/result.js";
import { jsonSchemaOf, type StandardSchema } from "../grammar/schema.js";
import { PIECES } from "./generated/pieces.js";
import type { Members } from "./members.js";
import { type Call, copyOf, type Envelope, type PageSide, unseal, type WorkerSide } from "./wire.js";

interface Thread {
  post(message: unknown): void;
  stop(): void;
}

export type StartWorker = (events: { onMessage(message: unknown): void; onCrash(cause: Error): void }) => Thread;

interface Started {
  readonly id: number;
  /** The member's own promise. For a stream, it settles once the stream is open. */
  readonly started: Promise<unknown>;
  readonly signal: AbortSignal | undefined;
  end(): Promise<GenerationResult | undefined>;
}

function sendable(value: unknown): unknown {
  if (value instanceof URL) return value.href;
  const isSchema = typeof (value as StandardSchema | undefined)?.["~standard"]?.validate === "function";
  return isSchema ? jsonSchemaOf(value as StandardSchema) : value;
}

/** The page's end of the channel to a model's worker. */
export class Connection {
  /** The model's values, as of the worker's latest message. */
  values: Envelope["values"] = {};
  /** The code that the worker has found itself without. */
  readonly lacks: string[] = [];
  readonly #listeners: ((...args: unknown[]) => void)[] = [];
  readonly #thread: Thread;
  readonly #worker: BirpcReturn<WorkerSide, PageSide>;
  #calls = 0;
  #closed: Error | undefined;

  constructor(start: StartWorker) {
    let receive: (message: unknown) => void;
    this.#thread = start({
      onMessage: (envelope) => {
        this.values = (envelope as Envelope).values;
        receive(unseal(envelope as Envelope));
      },
      onCrash: (cause) => {
        const problem = `The model's worker stopped: ${quote(cause.message)}.`;
        const fix = "load the model again; if the page has a content security policy, allow worker-src blob:.";
        this.close(new LlmError("worker-failed", problem, fix, { cause }));
      },
    });
    const page: PageSide = {
      // A listener that throws is the page's own uncaught error, as an event handler's would be.
      tell: (listener, args) => queueMicrotask(() => this.#listeners[listener](...args)),
      piece: async (name) => (await PIECES[name]().catch(() => undefined))?.data,
      lacksCode: (name) => void this.lacks.push(name),
    };
    this.#worker = createBirpc<WorkerSide, PageSide>(page, {
      post: (message) => this.#post(message),
      on(listener) {
        receive = listener;
      },
      timeout: -1,
    });
  }

  /** Calls a member that gives a promise. */
  async call(name: keyof Members, args: unknown[]): Promise<unknown> {
    const { started, signal, end } = this.#start(name, args);
    try {
      return await started;
    } catch (error) {
      throw signal?.aborted ? signal.reason : error;
    } finally {
      await end();
    }
  }

  /** Calls a member that gives a stream. Each item is asked for, so a slow reader holds the model back. */
  async *stream<Item>(
    name: keyof Members,
    args: unknown[],
    onEnd?: (result: GenerationResult) => unknown,
  ): AsyncGenerator<Item, void, undefined> {
    const { id, started, signal, end } = this.#start(name, args);
    try {
      await started;
      for (;;) {
        if (this.#closed) throw this.#closed;
        const { done, value } = await this.#worker.next(id);
        if (done) return;
        signal?.throwIfAborted();
        yield value as Item;
      }
    } catch (error) {
      throw signal?.aborted ? signal.reason : error;
    } finally {
      const result = await end();
      if (result) await onEnd?.(result);
    }
  }

  /** Ends the worker. Calls under way, and later ones, fail with `reason`. */
  close(reason: Error): void {
    this.#closed ??= reason;
    this.#worker.$rejectPendingCalls(({ reject }) => reject(reason));
    this.#thread.stop();
  }

  #start(name: keyof Members, given: unknown[]): Started {
    if (this.#closed) throw this.#closed;
    const id = this.#calls++;
    const args = copyOf(given, sendable) as Record<string, unknown>[];
    const live: Call["live"] = [];
    let signal: AbortSignal | undefined;
    for (const [at, options] of args.entries()) {
      if (typeof options !== "object" || options === null || Object.getPrototypeOf(options)) continue;
      for (const [key, value] of Object.entries(options)) {
        if (value instanceof AbortSignal) signal = value;
        else if (typeof value !== "function") continue;
        live.push({ at, key, ...(value !== signal && { listener: this.#listeners.push(value as () => void) - 1 }) });
        delete options[key];
      }
    }
    const base = globalThis.location?.href;
    const started = this.#worker.start(id, { name, args, live, aborted: signal?.aborted ?? false, base });
    const abort = (): void => void this.#worker.abort.asEvent(id);
    signal?.addEventListener("abort", abort);
    const end = async (): Promise<GenerationResult | undefined> => {
      signal?.removeEventListener("abort", abort);
      // A worker that is gone has nothing left to end.
      return this.#closed ? undefined : this.#worker.end(id).catch(() => undefined);
    };
    return { id, started, signal, end };
  }

  #post(message: unknown): void {
    try {
      this.#thread.post(message);
    } catch (cause) {
      const problem = `An argument cannot be sent to the model's worker: ${quote((cause as Error).message)}.`;
      throw new LlmError("bad-option", problem, "pass plain data, with no function or DOM object in it.", { cause });
    }
  }
}
