import { type Limits, PAGE_TOKENS, type Span } from "@plumbline/executor/backends";
import { GREEDY } from "@plumbline/executor/internal";
import { type Fill, tokensOf } from "./fills.js";
import type { Random } from "./random.js";

/** The spans of each step of a case, in order. */
export type Script = readonly (readonly Span[])[];

/** The most rows in a step, unless a case says otherwise: past one tile of 64, and no multiple of 4. */
export const MOST_ROWS = 70;

const PAGES = 40;

export function limitsFor(rows: number, pool?: number): Limits {
  const windows = pool && { windows: { [pool]: PAGES + 1 } };
  return { tokens: rows, outputs: rows, sequences: 4, context: 32_768, pages: PAGES, ...windows };
}

/** Gives each span other pages in a window pool, and in place of those that it has left behind, one never written. */
export function withWindowPool(script: Script, keep: number): Script {
  const tableOf = ({ pages, position }: Span): number[] =>
    pages.map((page, index) => (index < Math.floor((position - keep) / PAGE_TOKENS) ? PAGES : PAGES - 1 - page));
  return script.map((spans) => spans.map((span) => ({ ...span, windowPages: { [keep]: tableOf(span) } })));
}

export function pagesFor(positions: number): number {
  return Math.ceil(positions / PAGE_TOKENS);
}

/** A sequence's first rows, all of them output rows, unless `changes` says otherwise. */
export function spanOf(tokens: readonly number[], changes: Partial<Span> = {}): Span {
  const pages = Array.from({ length: pagesFor((changes.position ?? 0) + tokens.length) }, (_, page) => page % 32);
  return { sequence: 0, tokens, position: 0, pages, outputs: tokens.length, sampling: GREEDY, ...changes };
}

/** `"127+1,0+5"` is one row at position 127, and five rows of another sequence from position 0. */
export function parseBatch(batch: string): { position: number; rows: number }[] {
  return batch.split(",").map((span) => {
    const [position, rows] = span.split("+").map(Number);
    return { position, rows };
  });
}

/** One step with this batch, for a graph with no cache. */
export function batchOf(random: Random, batch: string, fill: Fill): Span[] {
  return parseBatch(batch).map(({ position, rows }, sequence) =>
    spanOf(tokensOf(random, fill, rows), { position, sequence }),
  );
}

/**
 * A step with this batch, after steps that write the history which it attends to. Whole pages of history are drawn
 * from two that are written once, so a long context costs one step and not hundreds. All pages are scattered,
 * and each sequence has room for one more row.
 */
export function withHistory(random: Random, batch: string, fill: Fill, earlierFill = fill): Script {
  const free = random.permutation(limitsFor(1).pages);
  const spans = parseBatch(batch);
  const write = (rows: number, pages: number[]): Span[] => [spanOf(tokensOf(random, earlierFill, rows), { pages })];
  const shared = free.splice(0, 2);
  const history = spans.some(({ position }) => position >= PAGE_TOKENS) ? [write(2 * PAGE_TOKENS, shared)] : [];
  const sequences = random.permutation(limitsFor(1).sequences);

  const last = spans.map(({ position, rows }, index) => {
    const begun = position % PAGE_TOKENS;
    const own = free.splice(0, pagesFor(begun + rows + 1));
    if (begun > 0) history.push(write(begun, own.slice(0, 1)));
    const earlier = Array.from({ length: Math.floor(position / PAGE_TOKENS) }, () => random.pick(shared));
    return spanOf(tokensOf(random, fill, rows), { position, sequence: sequences[index], pages: [...earlier, ...own] });
  });
  return [...history, last];
}
