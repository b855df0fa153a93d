// What each encoding thread runs. `npm run generate` bundles it into the string that `Encoders` starts.
import { parentPort } from "node:worker_threads";
import { CodecError, decodeValues, encodeValues, getCodec, loadCodebooks } from "@plumbline/codecs";
import { perform, type Task } from "@plumbline/codecs/internal/feedback";
import type { WeightFormat } from "@plumbline/ir";
import type { BlockFormat } from "@plumbline/vocab/internal";
import { problemOf } from "../base/errors.js";
import { tensorBytes } from "../formats/tensor.js";

/** Whole rows, to be stored in another format. */
export interface Job {
  readonly bytes: Uint8Array;
  readonly from: WeightFormat;
  readonly to: WeightFormat;
  readonly columns: number;
  readonly importance?: Float32Array;
}

/** A task works in shared memory, so its reply is empty. */
export type Request = Job | { readonly task: Task };

/** `index` counts the job's values. */
export type Reply = { readonly bytes: Uint8Array } | { readonly problem: string; readonly index: number };

/** A job is worked through in pieces of about this many values, which stay in the cache from decoding to encoding. */
const PIECE_VALUES = 2 ** 16;

type Encode = (values: Float32Array) => Uint8Array | Promise<Uint8Array>;

function finiteFloats(values: Float32Array): Uint8Array {
  const index = values.findIndex((value) => !Number.isFinite(value));
  if (index < 0) return encodeValues("f32", values);
  throw new CodecError("f32", "not-finite", `found ${values[index]}.`, "give finite values.", { index });
}

async function encoderFor({ to, columns, importance }: Job): Promise<Encode> {
  if (to === "f32") return finiteFloats;
  if (to === "f16" || to === "bf16") return (values) => encodeValues(to, values, { overflow: "error" });
  const codec = getCodec(to as BlockFormat, { columns });
  if (importance) await codec.train(importance);
  return (values) => codec.encode(values);
}

async function answer(job: Job): Promise<Reply> {
  const { bytes, from, to, columns } = job;
  await loadCodebooks([from]);
  const encode = await encoderFor(job);
  const [fromRow, toRow] = [from, to].map((format) => tensorBytes({ format, rows: 1, columns }));
  const rows = bytes.length / fromRow;
  const step = Math.ceil(PIECE_VALUES / columns);
  const result = new Uint8Array(rows * toRow);
  for (let row = 0; row < rows; row += step) {
    const values = decodeValues(from, bytes.subarray(row * fromRow, (row + step) * fromRow));
    try {
      result.set(await encode(values), row * toRow);
    } catch (error) {
      if (!(error instanceof CodecError)) throw error;
      return { problem: problemOf(error), index: row * columns + (error.index ?? 0) };
    }
  }
  return { bytes: result };
}

parentPort?.on("message", async (request: Request) => {
  if ("task" in request) perform(request.task);
  const reply = "task" in request ? { bytes: new Uint8Array() } : await answer(request);
  parentPort?.postMessage(reply, "bytes" in reply ? [reply.bytes.buffer as ArrayBuffer] : []);
});
