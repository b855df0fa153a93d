import { roundUp } from "../base/counting.js";
import { GpuError } from "../base/errors.js";
import type { BufferRange, ProgramDevice } from "./device.js";
import { BINDING_FLOATS } from "./site.js";

export type Range = BufferRange<unknown>;

/** WebGPU's default limit on a buffer. Larger ones took longer to allocate. */
const POOL_BYTES = 256 * 2 ** 20;

export function allocateRange(device: ProgramDevice, bytes: number): Range {
  const { bindingBytes } = device.capabilities;
  if (bytes > bindingBytes) {
    throw new GpuError("out-of-memory", `A buffer needs ${bytes} bytes; this GPU binds at most ${bindingBytes}.`);
  }
  const size = roundUp(Math.max(bytes, 1), 16);
  return { buffer: device.allocate(size), offset: 0, bytes: size };
}

/** A larger buffer in place of `old`, which starts with its contents. */
export function regrown(device: ProgramDevice, old: Range | undefined, bytes: number): Range {
  const grown = allocateRange(device, bytes);
  if (!old) return grown;
  device.copy(old.buffer, grown.buffer);
  device.free(old.buffer);
  return grown;
}

/** Data that kernels only read, and that is never freed alone. */
export interface Pooled {
  readonly bytes: number;
  place(range: Range): void;
}

/**
 * Packs them into few buffers, since encoding a step costs the host more for each buffer that it binds. Each function
 * allocates one of those, and places what it holds.
 */
export function pooled(device: ProgramDevice, all: readonly Pooled[]): (() => void)[] {
  const most = Math.min(POOL_BYTES, device.capabilities.bindingBytes);
  const pools: { end: number; readonly held: [Pooled, offset: number][] }[] = [];
  for (const each of all) {
    let pool = pools.at(-1);
    if (!pool || roundUp(pool.end, 4 * BINDING_FLOATS) + each.bytes > most) {
      pool = { end: 0, held: [] };
      pools.push(pool);
    }
    const offset = roundUp(pool.end, 4 * BINDING_FLOATS);
    pool.held.push([each, offset]);
    pool.end = offset + each.bytes;
  }
  return pools.map(({ end, held }) => () => {
    const { buffer } = allocateRange(device, end);
    for (const [{ bytes, place }, offset] of held) place({ buffer, offset, bytes });
  });
}
