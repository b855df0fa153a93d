import { decodeValues, storageOf } from "@plumbline/codecs";
import { isOp, type NodeOf, type Weight, weightsOf } from "@plumbline/ir";
import { stepValue } from "@plumbline/vocab";
import { type LoadOptions, PAGE_TOKENS, type WeightReader } from "../backend.js";
import { GpuError } from "../errors.js";
import { type Group, nodesOf, type Plan, type PlannedNode } from "../plan/plan.js";
import { roundUp } from "./counting.js";
import type { BufferRange, ProgramDevice } from "./device.js";
import { packingOf, packRows, partsOf, TILE_ROWS } from "./packing.js";
import { isMatrix, vectorsOf } from "./site.js";

/** Stored bytes that are read and repacked at a time: small enough to stay in the processor's cache. */
const CHUNK_BYTES = 2 ** 20;
/** Uploads wait in host memory until the device has taken them, so wait for it this often. */
const PENDING_BYTES = 32 * 2 ** 20;
const FIRST_PAGES = 16;

export type Range = BufferRange<unknown>;

export function allocateRange(device: ProgramDevice, bytes: number): Range {
  const { bindingBytes } = device.capabilities;
  if (bytes > bindingBytes) {
    throw new GpuError("out-of-memory", `A buffer needs ${bytes} bytes; this GPU binds at most ${bindingBytes}.`);
  }
  const size = roundUp(Math.max(bytes, 1), 16);
  return { buffer: device.allocate(size), offset: 0, bytes: size };
}

function storedBytes({ format, columns }: Weight, rows: number): number {
  const { blockValues, blockBytes } = storageOf(format);
  return ((rows * columns) / blockValues) * blockBytes;
}

/** A plan's weights on the device. The host keeps no copy of a matrix. */
export class ResidentWeights {
  readonly #matrices = new Map<string, Range[]>();
  readonly #vectors = new Map<string, Float32Array>();
  readonly #groupVectors = new Map<string, Range>();

  constructor(private readonly device: ProgramDevice) {}

  async upload(plan: Plan, read: WeightReader, probe: Range, { signal, onProgress }: LoadOptions): Promise<void> {
    const nodes = nodesOf(plan);
    const weights = weightsOf(nodes);
    const total = weights.reduce((sum, weight) => sum + storedBytes(weight, weight.rows), 0);
    let loaded = 0;
    let taken = 0;
    for (const weight of weights) {
      const pieces = isMatrix(weight, nodes) ? this.#uploadMatrix(weight, read) : this.#keepVector(weight, read);
      for await (const bytes of pieces) {
        signal?.throwIfAborted();
        loaded += bytes;
        onProgress?.(loaded, total);
        if (loaded - taken < PENDING_BYTES) continue;
        await this.device.guard(() => this.device.run([], [probe]));
        taken = loaded;
      }
    }
  }

  async *#keepVector(weight: Weight, read: WeightReader): AsyncGenerator<number> {
    const stored = await read(weight, 0, 1);
    this.#vectors.set(weight.name, decodeValues(weight.format, stored));
    yield stored.length;
  }

  async *#uploadMatrix(weight: Weight, read: WeightReader): AsyncGenerator<number> {
    const { device } = this;
    const packing = packingOf(weight);
    const parts = partsOf(weight, device.capabilities);
    const ranges = await device.guard(() => parts.map(({ tiles }) => allocateRange(device, tiles * packing.tileBytes)));
    this.#matrices.set(weight.name, ranges);
    const chunkRows = TILE_ROWS * Math.ceil(CHUNK_BYTES / packing.tileBytes);
    for (const [index, part] of parts.entries()) {
      for (let row = 0; row < part.rows; row += chunkRows) {
        const rows = Math.min(chunkRows, part.rows - row);
        const packed = packRows(packing, await read(weight, part.firstRow + row, rows), rows);
        await device.guard(() => device.write(ranges[index].buffer, (row / TILE_ROWS) * packing.tileBytes, packed));
        yield storedBytes(weight, rows);
      }
    }
  }

  matrix({ name }: Weight, part: number): Range {
    return (this.#matrices.get(name) as Range[])[part];
  }

  /** The group's vectors, side by side. */
  vectors(group: Group): Range {
    const vectors = vectorsOf(group);
    const key = vectors.map(({ weight }) => weight.name).join();
    let range = this.#groupVectors.get(key);
    if (range) return range;
    range = allocateRange(this.device, 4 * Math.max(...vectors.map(({ weight, start }) => start + weight.columns)));
    for (const { weight, start } of vectors) {
      this.device.write(range.buffer, 4 * start, this.#vectors.get(weight.name) as Float32Array);
    }
    this.#groupVectors.set(key, range);
    return range;
  }
}

function pageBytes({ heads, headDim, pipeline }: NodeOf<"kv_write"> & PlannedNode): number {
  const valueBytes = stepValue(pipeline, "cache")?.format === "f16" ? 2 : 4;
  return 2 * heads * PAGE_TOKENS * roundUp(headDim, 4) * valueBytes;
}

/** One buffer for each `kv_write`, page after page, so that growing is one copy. */
export class ResidentCache {
  readonly #pageBytes: Map<string, number>;
  readonly #ranges = new Map<string, Range>();
  #pages = 0;

  constructor(
    private readonly device: ProgramDevice,
    private readonly plan: Plan,
  ) {
    const writers = nodesOf(plan).filter((node) => isOp(node, "kv_write"));
    this.#pageBytes = new Map(writers.map((node) => [node.name, pageBytes(node)]));
  }

  /** Makes room for pages below `pages`. Returns whether the buffers were replaced. */
  reserve(pages: number): boolean {
    if (pages <= this.#pages) return false;
    const bindable = Math.floor(this.device.capabilities.bindingBytes / Math.max(...this.#pageBytes.values(), 1));
    const roomy = Math.max(FIRST_PAGES, 2 ** Math.ceil(Math.log2(pages)));
    this.#pages = Math.max(pages, Math.min(roomy, this.plan.limits.pages, bindable));
    for (const [name, bytes] of this.#pageBytes) {
      const old = this.#ranges.get(name);
      const grown = allocateRange(this.device, this.#pages * bytes);
      this.#ranges.set(name, grown);
      if (!old) continue;
      this.device.copy(old.buffer, grown.buffer);
      this.device.free(old.buffer);
    }
    return true;
  }

  free(): void {
    for (const { buffer } of this.#ranges.values()) this.device.free(buffer);
  }

  /** The cache that a group writes or attends to. */
  of({ nodes }: Group): Range {
    const names = nodes.flatMap((node) => [node.name, ...node.inputs]);
    return this.#ranges.get(names.find((name) => this.#ranges.has(name)) as string) as Range;
  }
}
