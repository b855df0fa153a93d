// Where things lie in the CPU backend's memories. memory-map.ts works it out.

import type { Layout } from "@plumbline/codecs";
import type { Rope, Weight } from "@plumbline/ir";
import type { Copy } from "./layouts.js";
import type { Address } from "./wasm.js";

/** Kernels may load a vector that starts in the last array. */
const TAIL_BYTES = 64;

/** A weight in the form that some node reads: in tiles, or decoded to f32 as norms and biases need. */
export interface Resident {
  readonly weight: Weight;
  readonly form: "tiles" | "f32";
  readonly at: Address;
}

/** What every bank has, at the same addresses. Pages that are never touched cost no memory. */
export interface Workspace {
  /** For each sequence the token last sampled, and for each span a block table for each pool. */
  readonly lastSampledAt: Address;
  readonly tablesAt: Address;
  readonly tableBytes: number;
  readonly pools: readonly number[];
  readonly turns: Readonly<Record<string, { readonly rope: Rope; readonly at: Address }>>;
  /** For each format that is not a common one: its layout, its copy of the kernels, and the place of its descriptor. */
  readonly layouts: Readonly<Record<string, { readonly layout: Layout; readonly copy: Copy; readonly at: Address }>>;
  readonly buffers: readonly Address[];
  /** For the group that is running: its temporaries, and what its kernel's threads pass between them. */
  readonly temporariesAt: Address;
  readonly exchangeAt: Address;
  /** Each thread has scratch memory, then temporaries of its own. */
  readonly threadsAt: Address;
  readonly scratchBytes: number;
  readonly threadBytes: number;
  readonly end: Address;
}

/** One WebAssembly memory: the workspace, some layers' weights, and those layers' share of each cache page. */
export interface BankMap {
  readonly residents: Readonly<Record<string, Resident>>;
  /** Each `kv_write` node's pool, and where its heads start within a page of that. */
  readonly caches: Readonly<Record<string, { readonly pool: number; readonly offset: number }>>;
  /** Where each recurrent state is, sequence after sequence. Those of unused sequences are never touched. */
  readonly states: Readonly<Record<string, Address>>;
  /** The pages of all pools follow, in the order of their first use, so that the memory grows with them. */
  readonly pagesAt: Address;
  /** By pool. */
  readonly pageBytes: Readonly<Record<number, number>>;
}

export interface MemoryMap {
  readonly workspace: Workspace;
  readonly banks: readonly BankMap[];
  /** The bank in which each node runs. */
  readonly homes: Readonly<Record<string, number>>;
}

export function residentKey(weight: Weight, form: Resident["form"]): string {
  return `${form} ${weight.name}`;
}

/** `pages` says how many each pool has. */
export function bankBytes({ pagesAt, pageBytes }: BankMap, pages: (pool: number) => number): number {
  return Object.entries(pageBytes).reduce(
    (sum, [pool, bytes]) => sum + pages(Number(pool)) * bytes,
    pagesAt + TAIL_BYTES,
  );
}

/** Where a span's block table for a pool is. It holds each page's distance in bytes from `BankMap.pagesAt`. */
export function tableAt({ tablesAt, tableBytes, pools }: Workspace, spanIndex: number, pool: number): Address {
  return tablesAt + (spanIndex * pools.length + pools.indexOf(pool)) * tableBytes;
}
