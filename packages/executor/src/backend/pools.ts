// A pool is a numbering of pages. Each KV cache has a page of its own for every number in its pool.
import type { Limits } from "../plan/plan.js";
import { pagesFor, type Span } from "./backend.js";

/** The pool of the caches that hold every position. Any other is named by how many positions its caches keep. */
export const MAIN_POOL = 0;

/** For each context's worth of cache, a window pool is planned with room for this many requests' windows. */
const PLANNED_WINDOWS = 4;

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

/** The pages that a plan's memory counts. A window pool passes this only while running requests hold every one. */
export function plannedPages(pool: number, limits: Limits): number {
  if (pool === MAIN_POOL) return limits.pages;
  const windows = PLANNED_WINDOWS * Math.ceil(limits.pages / pagesFor(limits.context));
  return Math.min(mostPages(pool, limits), windows * pagesFor(pool) + pagesFor(limits.tokens));
}
