// Decodes and cuts pictures away from the event loop.
import { decodeImage } from "#platform";
import { LlmError, quote } from "../base/errors.js";
import { copying, inSlices } from "../base/slices.js";
import { TimedWorker } from "../workers/timed-worker.js";
import type { Cut, Job } from "./cut.js";
import { damaged, type Picture } from "./picture.js";
import type { Rgb } from "./rgb.js";

/** The largest picture takes a few seconds. */
const LIMIT_MS = 300_000;

let worker: TimedWorker | undefined;
/** One picture at a time, since a small file can decode to 480 MB. */
let queue: Promise<unknown> = Promise.resolve();

async function jobOf({ label, source }: Picture, cut: Cut): Promise<Job> {
  if ("data" in source) {
    return { ...cut, stored: source, expected: { width: source.width, height: source.height }, orientation: 1 };
  }
  const { width, height, orientation, isCmyk } = source.header;
  const stored = await decodeImage({ ...source.header, bytes: source.bytes }).catch((cause) => {
    throw cause instanceof LlmError ? cause : damaged(label, source.format, cause);
  });
  return { ...cut, stored, expected: { width, height }, orientation, isCmyk };
}

async function cutInWorker(picture: Picture, cut: Cut, signal?: AbortSignal): Promise<Rgb[]> {
  signal?.throwIfAborted();
  const { workerSource } = await import("./generated/resizer.js");
  if (!worker || worker.stopped) worker = new TimedWorker(workerSource, LIMIT_MS);
  const job = await jobOf(picture, cut);
  // Sending pixels would copy them in one go, and these are not ours to hand over.
  const data = "data" in job.stored ? await inSlices(copying(job.stored.data), signal) : undefined;
  const call = data ? { ...job, stored: { ...job.stored, data } } : job;
  if (worker.stopped) worker = new TimedWorker(workerSource, LIMIT_MS);
  const tiles = await worker.call<Rgb[] | undefined>(call, data && [data.buffer]).catch((cause: Error) => {
    const problem = `${picture.label} could not be resized: ${quote(cause.message)}.`;
    const fix = "try a smaller image; if the page has a content security policy, allow worker-src blob:.";
    throw new LlmError("worker-failed", problem, fix, { cause });
  });
  if (tiles) return tiles;
  throw damaged(picture.label, "format" in picture.source ? picture.source.format : "image");
}

export function cutPicture(picture: Picture, cut: Cut, signal?: AbortSignal): Promise<Rgb[]> {
  const tiles = queue.then(() => cutInWorker(picture, cut, signal));
  queue = tiles.then(
    () => {},
    () => {},
  );
  return tiles;
}
