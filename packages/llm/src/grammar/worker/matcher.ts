import { LlmError, quote } from "../../base/errors.js";
import type { ReplyShape } from "../../chat/shape.js";
import { TimedWorker, WorkerStopped } from "../../workers/timed-worker.js";
import { workerSource } from "../generated/worker.js";
import type { Call, Candidate } from "./main.js";

/** For compiling a grammar, and for each question put to one. */
const LIMIT_MS = 10_000;
const MAX_WORKERS = 4;

/** A worker, with the shape of each matcher that is open on it. */
interface Host {
  readonly worker: TimedWorker;
  readonly shapes: Map<number, string>;
}

let hosts: Host[] = [];
let lastId = 0;

/** While there are workers to spare, different grammars get different ones, so a slow one holds up nobody else. */
function hostFor(shape: string): Host {
  hosts = hosts.filter(({ worker }) => !worker.stopped);
  const sharing = hosts.find(({ shapes }) => [...shapes.values()].includes(shape));
  if (sharing) return sharing;
  const [emptiest] = hosts.toSorted((a, b) => a.shapes.size - b.shapes.size);
  if (emptiest?.shapes.size === 0 || hosts.length === MAX_WORKERS) return emptiest;
  const host = { worker: new TimedWorker(workerSource, LIMIT_MS), shapes: new Map() };
  hosts.push(host);
  return host;
}

/** One answer's place in its grammar. It keeps what was written, so it can start again on another worker. */
export class Matcher {
  readonly #id = ++lastId;
  readonly #shape: string;
  readonly #written: Uint8Array[] = [];
  #host: Host | undefined;
  /** How much of `#written` the host has. */
  #sent = 0;
  #closed = false;

  constructor(shape: ReplyShape) {
    this.#shape = JSON.stringify(shape);
  }

  /** Adds bytes that `allows` has passed. */
  write(bytes: Uint8Array): void {
    this.#written.push(bytes);
  }

  /** Whether each of the candidates could come next. The first call compiles the grammar. */
  async allows(candidates: readonly Candidate[]): Promise<boolean[]> {
    while (!this.#closed) {
      try {
        const { worker } = this.#host ?? (await this.#open());
        if (this.#closed) break;
        const written = this.#written.slice(this.#sent);
        this.#sent = this.#written.length;
        return await worker.call<boolean[]>({ ask: this.#id, written, candidates } satisfies Call);
      } catch (cause) {
        if (cause instanceof LlmError) throw cause;
        if (cause instanceof WorkerStopped) this.#host = undefined;
        else throw tooHard(cause as Error);
      }
    }
    throw new Error("The matcher is closed.");
  }

  close(): void {
    this.#closed = true;
    if (!this.#host) return;
    const { worker, shapes } = this.#host;
    // A worker that is still compiling this grammar must not pass for a free one.
    if (!worker.busy) shapes.delete(this.#id);
    const forget = (): boolean => shapes.delete(this.#id);
    worker.call({ close: this.#id } satisfies Call).then(forget, forget);
  }

  async #open(): Promise<Host> {
    const host = hostFor(this.#shape);
    host.shapes.set(this.#id, this.#shape);
    this.#host = host;
    this.#sent = 0;
    await host.worker.call({ open: this.#id, shape: this.#shape } satisfies Call);
    return host;
  }
}

function tooHard(cause: Error): LlmError {
  const fix = "use fewer nested anyOf and allOf, shorter lists, or simpler patterns.";
  return new LlmError("bad-schema", `The schema's grammar failed: ${quote(cause.message)}.`, fix, { cause });
}
