import { allocating } from "../../workers/out-of-memory.js";
import { type BankMap, bankBytes, type Workspace } from "../addresses.js";
import { type Address, type Exports, wasmPages } from "../wasm.js";

/** One thread's hold on a memory, with the instance of the kernels that works on it. */
export class Bank {
  /** This thread's scratch memory. */
  readonly scratch: Address;
  /** For each pool, each page's distance from `map.pagesAt`. Every thread sees every step, so all have the same. */
  readonly pageOffsets: Record<number, number[]>;
  #pagesEnd = 0;

  constructor(
    readonly memory: WebAssembly.Memory,
    readonly wasm: Exports,
    readonly map: BankMap,
    readonly workspace: Workspace,
    thread: number,
  ) {
    this.scratch = workspace.threadsAt + thread * workspace.threadBytes;
    this.pageOffsets = Object.fromEntries(workspace.pools.map((pool) => [pool, []]));
  }

  bytes(at: Address, length: number): Uint8Array {
    return new Uint8Array(this.memory.buffer, at, length);
  }

  floats(at: Address, length: number): Float32Array {
    return new Float32Array(this.memory.buffer, at, length);
  }

  integers(at: Address, length: number): Int32Array {
    return new Int32Array(this.memory.buffer, at, length);
  }

  /** Gives a place to a pool's pages below `count`, and says whether any is new. */
  place(pool: number, count: number): boolean {
    const offsets = this.pageOffsets[pool];
    const isNew = offsets.length < count;
    for (; offsets.length < count; this.#pagesEnd += this.map.pageBytes[pool] ?? 0) offsets.push(this.#pagesEnd);
    return isNew;
  }

  /** Makes room for the pages that have a place. Only one thread may call it at a time. */
  grow(): void {
    const missing = wasmPages(bankBytes(this.map, (pool) => this.pageOffsets[pool].length)) - this.refresh();
    if (missing > 0) allocating(() => this.memory.grow(missing));
  }

  /** Has this thread's instance learn of growth by another, which it would otherwise hear of too late. */
  refresh(): number {
    return this.memory.grow(0);
  }
}
