// A pool is a numbering of pages. Each KV cache has a page of its own for every number in its pool.
import type { Limits } from "../plan/plan.js";
import { pagesFor, type Span } from "./backend.js";

/** The pool of the caches that hold every position. Any other is named by how many positions its caches keep. */
export const MAIN_POOL = 0;

/** The pool of a `kv_write`, or of a `paged_attention`'s cache. */
export function poolOf({ keep }: { readonly keep?: number }, { windows }: Limits): number {
  return keep !== undefined && windows?.[keep] ? keep : MAIN_POOL;
}

export function poolsOf({ windows = {} }: Limits): number[] {
  return [MAIN_POOL, ...Object.keys(windows).map(Number)];
}

export function blockTableOf({ pages, windowPages }: Span, pool = MAIN_POOL): readonly number[] {
  return windowPages?.[pool] ?? pages;
}

export function mostPages(pool: number, { pages, windows }: Limits): number {
  return windows?.[pool] ?? pages;
}

/** The pages that a plan's memory counts. A window pool has a window for each context's worth of cache, and a step's rows. */
export function plannedPages(pool: number, limits: Limits): number {
  if (pool === MAIN_POOL) return limits.pages;
  const windows = (limits.plannedWindows ?? 1) * Math.ceil(limits.pages / pagesFor(limits.context));
  // Even one row's window can start in one page and end in another.
  const step = Math.max(2, pagesFor(limits.tokens));
  return Math.min(mostPages(pool, limits), windows * pagesFor(pool) + step);
}
