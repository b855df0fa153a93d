import { type Exports, wasmBytes } from "../generated/scan.js";

/** Codes are copied in this many bytes at a time, which the processor's cache holds. */
const BATCH_BYTES = 2 ** 16;
const PAGE_BYTES = 65536;

/** Where a batch lies in the kernels' memory. The query's data is at 0. */
export interface Batch {
  readonly codes: number;
  readonly count: number;
  /** Two runs of an f32 for each code. */
  readonly first: number;
  readonly second: number;
}

/** How one query is measured against codes. */
export interface Scanner {
  readonly query: ArrayBufferView;
  run(kernels: Exports, batch: Batch): void;
  /** Turns the two runs into distances, in the first. Without it, that has them already. */
  finish?(first: Float32Array, second: Float32Array): void;
}

type Kernels = Exports & { readonly memory: WebAssembly.Memory };

let compiled: WebAssembly.Module | undefined;
/** A filter can start a search of its own, which must not take the memory of the one under way. */
const idle: Kernels[] = [];

function aligned(bytes: number): number {
  return 16 * Math.ceil(bytes / 16);
}

/** Offers each code, in order, whose distance is below the bar that `offer` last returned. */
export function scan(
  scanner: Scanner,
  codes: Uint8Array,
  codeBytes: number,
  offer: (index: number, distance: number) => number,
): void {
  compiled ??= new WebAssembly.Module(wasmBytes());
  const kernels = idle.pop() ?? (new WebAssembly.Instance(compiled).exports as unknown as Kernels);
  const { query } = scanner;
  const most = 4 * Math.ceil(BATCH_BYTES / codeBytes / 4);
  const first = aligned(query.byteLength) + 32;
  const [second, codesAt] = [first + 4 * most, first + 8 * most];
  const { memory, nextBelow } = kernels;
  // A code that is left over from another search can look up to 1,024 bytes past a table's row.
  const needed = codesAt + most * codeBytes + 1024;
  memory.grow(Math.max(0, Math.ceil((needed - memory.buffer.byteLength) / PAGE_BYTES)));
  const bytes = new Uint8Array(memory.buffer);
  bytes.fill(0, query.byteLength, first).set(new Uint8Array(query.buffer, query.byteOffset, query.byteLength));
  let bar = Number.POSITIVE_INFINITY;
  for (let index = 0; index * codeBytes < codes.length; index += most) {
    const batch = codes.subarray(index * codeBytes, (index + most) * codeBytes);
    const count = batch.length / codeBytes;
    bytes.set(batch, codesAt);
    scanner.run(kernels, { codes: codesAt, count, first, second });
    const distances = new Float32Array(memory.buffer, first, count);
    scanner.finish?.(distances, new Float32Array(memory.buffer, second, count));
    for (let at = nextBelow(first, 0, count, bar); at < count; at = nextBelow(first, at + 1, count, bar)) {
      bar = offer(index + at, distances[at]);
    }
  }
  idle.push(kernels);
}
