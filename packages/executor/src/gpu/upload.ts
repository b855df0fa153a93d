// Brings weights from their reader to the device. Large ones are repacked there, or else in workers.
import type { Weight } from "@plumbline/ir";
import type { LoadOptions, WeightReader } from "../backend/backend.js";
import { storedBytes } from "../backend/weight-bytes.js";
import { ceilDiv, times } from "../base/counting.js";
import { type BufferRange, type ProgramDevice, STAGED_BYTES, type Uploader } from "./device.js";
import { type Part, packingOf, TILE_ROWS } from "./packing.js";
import type { Repacking } from "./repack/kernel.js";
import { openPackers, type Packer, workersFor } from "./repack/packers.js";

/** What is read at a time for the host to repack: small enough to stay in the processor's cache. */
const HOST_CHUNK_BYTES = 2 ** 20;
/** Enough reads to keep Node's four threads busy. */
const DEVICE_LANES = 6;
/** Plain writes wait in host memory until the device has taken them, so only this much goes that way. */
const PLAIN_BYTES = 32 * 2 ** 20;

/** Some rows of a weight, and what brings them to the device with a lane's means. */
interface Chunk<Means> {
  readonly bytes: number;
  take(means: Means): Promise<void>;
}

export class Upload {
  readonly #forHost: Chunk<Packer>[] = [];
  readonly #forDevice: Chunk<void>[] = [];
  readonly #repacker: Promise<unknown> | undefined;
  /** By format and row length. */
  readonly #repackings = new Map<string, Repacking | undefined>();

  private constructor(
    private readonly device: ProgramDevice,
    private readonly read: WeightReader,
    private readonly total: number,
    private readonly uploader?: Uploader<unknown>,
    private readonly kernel?: typeof import("./repack/kernel.js"),
  ) {
    // It goes before the plan's kernels, which a driver may take seconds over.
    this.#repacker = kernel && device.guard(() => device.compile(kernel.repackProgram()));
    // Its failure is met by the first chunk.
    this.#repacker?.catch(() => {});
  }

  /** `total` counts the stored bytes of all that will be added. */
  static async open(
    device: ProgramDevice,
    read: WeightReader,
    total: number,
    plainBytes = PLAIN_BYTES,
  ): Promise<Upload> {
    const uploader = total > plainBytes ? device.uploader?.() : undefined;
    // A software adapter is slower at repacking than the workers.
    const kernel = uploader && !device.capabilities.compact ? await import("./repack/kernel.js") : undefined;
    return new Upload(device, read, total, uploader, kernel);
  }

  addVector(weight: Weight, keep: (stored: Uint8Array) => void): void {
    this.#forHost.push({ bytes: storedBytes(weight), take: async () => keep(await this.read(weight, 0, 1)) });
  }

  addMatrix(weight: Weight, part: Part, { buffer, offset: start }: BufferRange<unknown>): void {
    const { device, read } = this;
    const packing = packingOf(weight);
    const repacking = packing.tileBytes < STAGED_BYTES ? this.#repackingOf(weight) : undefined;
    /** Cuts some of the part's tiles into chunks. */
    const chunks = (from: number, to: number, bytes: number) => {
      const most = Math.max(1, Math.floor(bytes / packing.tileBytes));
      return times(ceilDiv(to - from, most), (index) => {
        const tile = from + index * most;
        const rows = Math.min(most * TILE_ROWS, Math.min(part.rows, to * TILE_ROWS) - tile * TILE_ROWS);
        const stored = (spare?: ArrayBuffer) => read(weight, part.firstRow + tile * TILE_ROWS, rows, spare);
        return { tile, rows, stored, bytes: storedBytes({ ...weight, rows }) };
      });
    };
    const wholeTiles = repacking ? Math.floor(part.rows / TILE_ROWS) : 0;
    for (const { tile, rows, stored, bytes } of chunks(0, wholeTiles, STAGED_BYTES)) {
      const take = async (): Promise<void> => {
        const { header, workgroups } = repacking as Repacking;
        const tiles = rows / TILE_ROWS;
        const table = header(start + tile * packing.tileBytes, tiles);
        await this.uploader?.run(await this.#repacker, table, stored, buffer, workgroups(tiles));
      };
      this.#forDevice.push({ bytes, take });
    }
    for (const { tile, rows, stored, bytes } of chunks(wholeTiles, part.tiles, HOST_CHUNK_BYTES)) {
      const take = async (pack: Packer): Promise<void> => {
        const [offset, packed] = [start + tile * packing.tileBytes, await pack(packing, rows, stored)];
        await (this.uploader?.write(buffer, offset, packed) ??
          device.guard(() => device.write(buffer, offset, packed)));
      };
      this.#forHost.push({ bytes, take });
    }
  }

  #repackingOf(weight: Weight): Repacking | undefined {
    const { kernel } = this;
    if (!kernel) return undefined;
    const key = `${weight.format} ${weight.columns}`;
    if (!this.#repackings.has(key)) this.#repackings.set(key, kernel.repackingOf(weight));
    return this.#repackings.get(key);
  }

  async run({ signal, onProgress }: LoadOptions): Promise<void> {
    let loaded = 0;
    let hasFailed = false;
    const lanesOf = <Means>(chunks: Chunk<Means>[], lanes: readonly Means[]): Promise<void>[] => {
      const queue = chunks.values();
      const runLane = async (means: Means): Promise<void> => {
        for (const { bytes, take } of queue) {
          if (hasFailed) return;
          signal?.throwIfAborted();
          await take(means);
          loaded += bytes;
          onProgress?.(loaded, this.total);
        }
      };
      return lanes.map((means) =>
        runLane(means).catch((error) => {
          hasFailed = true;
          throw error;
        }),
      );
    };
    const packers = await openPackers(workersFor(this.#forHost.reduce((sum, { bytes }) => sum + bytes, 0)));
    const lanes = [
      ...lanesOf(this.#forHost, packers.lanes),
      ...lanesOf(
        this.#forDevice,
        times(DEVICE_LANES, () => {}),
      ),
    ];
    await Promise.allSettled([...lanes, this.#repacker]);
    await packers.close();
    await Promise.all(lanes)
      .then(() => this.uploader?.finish())
      .finally(() => this.uploader?.dispose());
  }
}
