import type { LoadOptions, WeightReader } from "../backend/backend.js";
import { storedBytes } from "../backend/weight-bytes.js";
import { ExecutorError } from "../base/errors.js";
import type { MemoryMap } from "./addresses.js";
import type { StepPool, Store } from "./protocol.js";
import { TILE_ROWS } from "./tiling.js";

const CHUNK_BYTES = 2 ** 20;

/** More threads would only wait for the reader. Each has two lanes: one is read while the other is repacked. */
const MAX_THREADS = 4;

type Chunk = Omit<Store, "type" | "buffer">;

function chunksOf({ banks }: MemoryMap): Chunk[] {
  const chunks: Chunk[] = [];
  for (const [bank, { residents }] of banks.entries()) {
    for (const resident of Object.values(residents)) {
      const { rows } = resident.weight;
      const most =
        TILE_ROWS * Math.max(1, Math.floor(CHUNK_BYTES / storedBytes({ ...resident.weight, rows: TILE_ROWS })));
      for (let firstRow = 0; firstRow < rows; firstRow += most) {
        chunks.push({ bank, resident, firstRow, rowCount: Math.min(most, rows - firstRow) });
      }
    }
  }
  return chunks;
}

function bytesOf({ resident, rowCount }: Chunk): number {
  return storedBytes({ ...resident.weight, rows: rowCount });
}

/** Reads the weights a chunk at a time, and has the workers repack them into their banks. */
export async function loadWeights(
  pool: StepPool,
  map: MemoryMap,
  read: WeightReader,
  options: LoadOptions,
): Promise<void> {
  const chunks = chunksOf(map);
  const total = chunks.reduce((sum, chunk) => sum + bytesOf(chunk), 0);
  const largest = chunks.reduce((most, chunk) => Math.max(most, bytesOf(chunk)), 0);
  const queue = chunks.values();
  const threads = Math.min(pool.size, MAX_THREADS);
  let loaded = 0;

  async function runLane(lane: number): Promise<void> {
    let buffer = new ArrayBuffer(largest);
    for (const chunk of queue) {
      const { weight } = chunk.resident;
      const bytes = await read(weight, chunk.firstRow, chunk.rowCount);
      if (bytes.length !== bytesOf(chunk)) {
        throw new ExecutorError(
          "invalid-input",
          `${chunk.rowCount} rows of ${weight.name} came as ${bytes.length} bytes; expected ${bytesOf(chunk)}.`,
          "check that the weight's format and shape are those of its data.",
        );
      }
      // The reader's bytes are not ours to give away.
      new Uint8Array(buffer).set(bytes);
      buffer = await pool.ask(lane % threads, { type: "store", ...chunk, buffer }, [buffer]);
      loaded += bytesOf(chunk);
      options.onProgress?.(loaded, total);
    }
  }
  await Promise.all(Array.from({ length: 2 * threads }, (_, lane) => runLane(lane)));
}
