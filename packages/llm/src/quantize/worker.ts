// What each encoding thread runs. `npm run generate` bundles it into the string that `Encoders` starts.
import { parentPort } from "node:worker_threads";
import { CodecError, decodeValues, encodeValues, getCodec } from "@plumbline/codecs";
import type { WeightFormat } from "@plumbline/ir";
import { problemOf } from "../errors.js";

/** Whole rows, to be stored in another format. */
export interface Job {
  readonly bytes: Uint8Array;
  readonly from: WeightFormat;
  readonly to: WeightFormat;
  readonly columns: number;
  readonly importance?: Float32Array;
}

/** `index` counts the job's values. */
export type Reply = { readonly bytes: Uint8Array } | { readonly problem: string; readonly index: number };

async function encode({ bytes, from, to, columns, importance }: Job): Promise<Reply> {
  const values = decodeValues(from, bytes);
  if (to === "f32") {
    const index = values.findIndex((value) => !Number.isFinite(value));
    if (index >= 0) return { problem: `found ${values[index]}; expected a finite number.`, index };
  }
  if (to === "f32" || to === "f16" || to === "bf16") return { bytes: encodeValues(to, values, { overflow: "error" }) };
  const codec = getCodec(to, { columns });
  if (importance) await codec.train(importance);
  return { bytes: await codec.encode(values) };
}

function refusal(error: unknown): Reply {
  if (error instanceof CodecError) return { problem: problemOf(error), index: error.index ?? 0 };
  throw error;
}

parentPort?.on("message", async (job: Job) => {
  const reply = await encode(job).catch(refusal);
  parentPort?.postMessage(reply, "bytes" in reply ? [reply.bytes.buffer as ArrayBuffer] : []);
});
