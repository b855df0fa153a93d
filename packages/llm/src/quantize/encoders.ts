import { Worker } from "node:worker_threads";
import type { WeightFormat } from "@plumbline/ir";
import { isQuantized } from "@plumbline/vocab/internal";
import { LlmError } from "../base/errors.js";
import { rowRuns, type Tensor, tensorBytes } from "../formats/tensor.js";
import { workerSource } from "./generated/worker.js";
import type { Job, Reply } from "./worker.js";

interface Waiting {
  resolve(reply: Reply): void;
  reject(error: unknown): void;
}

interface Thread {
  readonly worker: Worker;
  /** Its unanswered jobs, oldest first. */
  readonly waiting: Waiting[];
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
    const read = async (firstRow: number, rowCount: number): Promise<Uint8Array> => {
      const result = new Uint8Array(tensorBytes({ ...source, format, rows: rowCount }));
      const encodeRun = async ([first, count]: [number, number]): Promise<void> => {
        const bytes = await source.read(first, count);
        const reply = await this.#run({ bytes, from: source.format, to: format, columns: source.columns, importance });
        if ("problem" in reply) throw refusal(source, format, first, reply);
        result.set(reply.bytes, tensorBytes({ ...source, format, rows: first - firstRow }));
      };
      await Promise.all([...rowRuns(source, firstRow, rowCount)].map(encodeRun));
      return result;
    };
    return { ...source, format, read };
  }

  async close(): Promise<void> {
    this.#stop(new Error("The encoders are closed."));
    await Promise.all(this.#threads.map(({ worker }) => worker.terminate()));
  }

  #run(job: Job): Promise<Reply> {
    this.signal?.throwIfAborted();
    if (this.#stopped) throw this.#stopped.reason;
    const { worker, waiting } = this.#leastBusy();
    return new Promise((resolve, reject) => {
      waiting.push({ resolve, reject });
      worker.postMessage(job, [job.bytes.buffer as ArrayBuffer]);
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

function refusal(
  { name, columns }: Tensor,
  format: WeightFormat,
  firstRow: number,
  { problem, index }: Extract<Reply, { problem: string }>,
): LlmError {
  const place = `row ${firstRow + Math.floor(index / columns)}, column ${index % columns}`;
  const fix = "check the checkpoint; a value that is only too large fits bf16 or f32.";
  return new LlmError("corrupt-model", `${name} cannot be stored as ${format}, at ${place}: ${problem}`, fix);
}
