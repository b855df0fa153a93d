import { storageOf } from "@plumbline/codecs";
import { threads as platform } from "#platform";
import { ceilDiv, times } from "../../base/counting.js";
import { Pool } from "../../workers/pool.js";
import { BLOCK, type Packing, packRows, TILE_ROWS } from "../packing.js";
import type { Answers, Request } from "./protocol.js";

/** Reads and repacks one chunk at a time. Its result is valid until the next call. */
export type Packer = (
  packing: Packing,
  rows: number,
  read: (spare?: ArrayBuffer) => Promise<Uint8Array>,
) => Promise<Uint8Array>;

export interface Packers {
  /** One for each chunk that should be under way at once. */
  readonly lanes: readonly Packer[];
  close(): Promise<void>;
}

/** A worker takes about as long to start as to repack this much. */
const BYTES_PER_WORKER = 64 * 2 ** 20;
/** More would only wait for the thread that reads and uploads. */
const MOST_WORKERS = 8;
/** One chunk is repacked while the others are read. */
const OWN_LANES = 4;
const LANES_PER_WORKER = 2;

const packHere: Packer = async (packing, rows, read) => packRows(packing, await read(), rows);

/** A worker only saves time. Where a page forbids it, or it fails, the calling thread does the work. */
function packerOn(pool: Pool<Request, Answers>, worker: number): Packer {
  let buffer = new ArrayBuffer(0);
  let hasFailed = false;
  return async (packing, rows, read) => {
    if (hasFailed) return packHere(packing, rows, read);
    const { blockValues, blockBytes } = storageOf(packing.format);
    const storedBytes = (rows * packing.blocks * BLOCK * blockBytes) / blockValues;
    const needed = Math.max(storedBytes, ceilDiv(rows, TILE_ROWS) * packing.tileBytes);
    if (buffer.byteLength < needed) buffer = new ArrayBuffer(needed);
    const stored = await read(buffer);
    // The reader's own bytes are not ours to give away.
    if (stored.buffer !== buffer) new Uint8Array(buffer).set(stored);
    const request = { type: "pack", packing, rows, buffer, length: stored.length } as const;
    const answer = await pool.ask(worker, request, [buffer]).catch(() => undefined);
    hasFailed = !answer;
    if (!answer) return packHere(packing, rows, read);
    buffer = answer.buffer;
    return new Uint8Array(buffer, 0, answer.length);
  };
}

export function workersFor(bytes: number): number {
  const workers = Math.min(MOST_WORKERS, platform.parallelism() - 1, Math.floor(bytes / BYTES_PER_WORKER));
  return workers > 1 ? workers : 0;
}

export async function openPackers(workers: number): Promise<Packers> {
  if (workers === 0) return { lanes: times(OWN_LANES, () => packHere), close: async () => {} };
  const { workerSource } = await import("./generated/repacker.js");
  const pool = new Pool<Request, Answers>(platform, workerSource, workers);
  return {
    lanes: times(LANES_PER_WORKER * workers, (lane) => packerOn(pool, lane % workers)),
    close: () => pool.close(undefined),
  };
}
