import { Worker } from "node:worker_threads";
import type { Task } from "@plumbline/codecs/internal/feedback";
import type { WeightFormat } from "@plumbline/ir";
import { isQuantized } from "@plumbline/vocab/internal";
import { LlmError } from "../base/errors.js";
import { rowRuns, type Tensor, tensorBytes } from "../formats/tensor.js";
import { workerSource } from "./generated/worker.js";
import type { Reply, Request } from "./worker.js";

interface Waiting {
  resolve(reply: Reply): void;
  reject(error: unknown): void;
}

interface Thread {
  readonly worker: Worker;
  /** Its unanswered jobs, oldest first. */
  readonly waiting: Waiting[];
}

type Run = [firstRow: number, rowCount: number];

/** Cuts rows at each multiple of `size`. */
function cut([firstRow, rowCount]: Run, size: number): Run[] {
  const runs: Run[] = [];
  for (let row = firstRow, end = firstRow + rowCount; row < end; row += runs[runs.length - 1][1]) {
    runs.push([row, Math.min(size - (row % size), end - row)]);
  }
  return runs;
}

/** Encodes rows on worker threads, which start as they are needed. */
export class Encoders {
  readonly #threads: Thread[] = [];
  #stopped: { readonly reason: unknown } | undefined;

  constructor(
    readonly limit: number,
    private readonly signal?: AbortSignal,
  ) {}

  /** The tensor in another format, encoded as it is read. Blocks that are already in that format are kept. */
  encoded<Source extends Tensor>(source: Source, format: WeightFormat, importance?: Float32Array): Source {
    if (format === source.format && isQuantized(format)) return source;
    const { rows, columns } = source;
    const rowsEach = importance ? rows / (importance.length / columns) : rows;
    const read = async (firstRow: number, rowCount: number): Promise<Uint8Array> => {
      const result = new Uint8Array(tensorBytes({ ...source, format, rows: rowCount }));
      const encodeRun = async ([first, count]: Run): Promise<void> => {
        const start = Math.floor(first / rowsEach) * columns;
        const bytes = await this.#encode(source, format, [first, count], importance?.slice(start, start + columns));
        result.set(bytes, tensorBytes({ ...source, format, rows: first - firstRow }));
      };
      const runs = cut([firstRow, rowCount], rowsEach).flatMap((run) => [...rowRuns(source, ...run)]);
      await Promise.all(runs.map(encodeRun));
      return result;
    };
    return { ...source, format, read };
  }

  async perform(task: Task): Promise<void> {
    await this.#run({ task });
  }

  async close(): Promise<void> {
    this.#stop(new Error("The encoders are closed."));
    await Promise.all(this.#threads.map(({ worker }) => worker.terminate()));
  }

  async #encode(source: Tensor, to: WeightFormat, run: Run, importance?: Float32Array): Promise<Uint8Array> {
    const bytes = await source.read(...run);
    const reply = await this.#run({ bytes, from: source.format, to, columns: source.columns, importance });
    if ("problem" in reply) throw refusal(source, to, run[0], reply);
    return reply.bytes;
  }

  #run(request: Request): Promise<Reply> {
    this.signal?.throwIfAborted();
    if (this.#stopped) throw this.#stopped.reason;
    const { worker, waiting } = this.#leastBusy();
    return new Promise((resolve, reject) => {
      waiting.push({ resolve, reject });
      worker.postMessage(request, "bytes" in request ? [request.bytes.buffer as ArrayBuffer] : []);
    });
  }

  #leastBusy(): Thread {
    const [least] = this.#threads.toSorted((a, b) => a.waiting.length - b.waiting.length);
    if (least && (least.waiting.length === 0 || this.#threads.length === this.limit)) return least;
    // The host's loaders and `--input-type` are not for this script.
    const thread: Thread = { worker: new Worker(workerSource, { eval: true, execArgv: [], env: {} }), waiting: [] };
    thread.worker.on("message", (reply: Reply) => thread.waiting.shift()?.resolve(reply));
    thread.worker.on("error", (error) => this.#stop(error));
    this.#threads.push(thread);
    return thread;
  }

  #stop(reason: unknown): void {
    this.#stopped ??= { reason };
    for (const { waiting } of this.#threads) for (const job of waiting.splice(0)) job.reject(reason);
  }
}

export function refusal(
  { name, columns }: Tensor,
  format: WeightFormat,
  firstRow: number,
  { problem, index }: Extract<Reply, { problem: string }>,
): LlmError {
  const place = `row ${firstRow + Math.floor(index / columns)}, column ${index % columns}`;
  const fix = "check the checkpoint; a value that is only too large fits bf16 or f32.";
  return new LlmError("corrupt-model", `${name} cannot be stored as ${format}, at ${place}: ${problem}`, fix);
}
