import { PAGE_TOKENS, pagesFor, type Span } from "../backend/backend.js";
import { mostPages, plannedPages, poolsOf } from "../backend/pools.js";
import type { Limits } from "../plan/plan.js";
import type { Key } from "./prompt.js";
import { type HeldWindow, WindowPool } from "./window-pool.js";

/** A chat template may rewrite this many tokens at the end of a prompt, once the answer follows them. */
export const PROMPT_TAIL = 8;

/** A page in a tree of prefixes: its contents follow from its own keys and those of its ancestors. */
interface Page {
  readonly id: number;
  readonly parent: Page | undefined;
  readonly children: Set<Page>;
  /** The keys of the positions that others may rely on it to hold. */
  readonly keys: Key[];
  users: number;
  /** Whether it has been part of a prompt, and not just of an answer or a prompt's tail. */
  prompted: boolean;
}

/** One sequence's pages. */
export interface BlockTable {
  readonly pages: Page[];
  readonly ids: number[];
  /** What it holds of each window pool. */
  readonly windows: HeldWindow[];
  /** How many positions, from the first, the pool knows the keys of. */
  recorded: number;
  /** How many positions it was opened with. */
  readonly prompt: number;
}

interface Match {
  readonly pages: readonly Page[];
  readonly length: number;
  /** The longest that the main pool alone has. */
  readonly unwindowed: Omit<Match, "unwindowed">;
}

/**
 * Deals out the KV cache's pages, and remembers what released ones hold until they are needed. Steps run in order, so a
 * page counts as written, or as free, as soon as the steps that use it have been submitted.
 */
export class PagePool {
  readonly #roots = new Set<Page>();
  readonly #taken: boolean[];
  /** Pages with no user, least recently used first. Tables release from the end, so the first has no children. */
  readonly #idle = new Set<Page>();
  readonly #windows: WindowPool<Page>[];
  #available: number;

  constructor(limits: Limits) {
    const [, ...windows] = poolsOf(limits);
    this.#windows = windows.map((keep) => new WindowPool(keep, mostPages(keep, limits), plannedPages(keep, limits)));
    this.#taken = new Array(limits.pages).fill(false);
    this.#available = limits.pages;
  }

  /** Pages that no sequence is using. */
  get available(): number {
    return this.#available;
  }

  /** What `available` would be once these tables were released. */
  availableWithout(tables: readonly BlockTable[]): number {
    const users = new Map<Page, number>();
    for (const { pages } of tables) for (const page of pages) users.set(page, (users.get(page) ?? page.users) - 1);
    return this.#available + [...users.values()].filter((left) => left === 0).length;
  }

  /** Whether `open` would find all of these positions. */
  holds(keys: readonly Key[]): boolean {
    return this.#longestMatch(keys).length === keys.length;
  }

  /** A table for `positions` tokens that starts with as much of `reusable` as is cached, if there is room for one. */
  open(positions: number, reusable: readonly Key[]): BlockTable | undefined {
    const match = this.#longestMatch(reusable);
    const shared = match.pages.filter((page) => page.users > 0).length;
    if (pagesFor(positions) - shared > this.#available) return undefined;

    const { unwindowed } = match;
    const lacking = this.#windows.filter((pool) => !pool.covers(unwindowed.pages, unwindowed.length));
    const windows = this.#windows.map((pool) => pool.open(match.pages, match.length));
    const table: BlockTable = { pages: [], ids: [], windows, recorded: match.length, prompt: positions };
    for (const page of match.pages) this.#use(table, page);
    const inLastPage = match.length % PAGE_TOKENS;
    if (inLastPage > 0) this.#truncate(table.pages[table.pages.length - 1], inLastPage);
    this.#extend(table, positions);
    for (const page of table.pages.slice(0, pagesFor(Math.max(0, positions - PROMPT_TAIL)))) page.prompted = true;
    for (const pool of this.#windows) pool.prefer(table.pages, positions - PROMPT_TAIL, positions);
    for (const pool of lacking.filter(({ keep }) => unwindowed.length - match.length > keep)) {
      pool.missed();
      pool.prefer(table.pages, unwindowed.length - PROMPT_TAIL, unwindowed.length);
    }
    return table;
  }

  /** Makes room for `positions` tokens in every pool, and says whether it could. */
  grow(table: BlockTable, positions: number): boolean {
    const { windows, pages } = table;
    return this.#extend(table, positions) && this.#windows.every((pool, i) => pool.grow(windows[i], pages, positions));
  }

  /** Gives up the pages of each window pool that no row from `position` on can see. */
  slide({ windows, pages, prompt }: BlockTable, from: number): void {
    // Steps in flight take an answer past its end, which is where the next turn goes on.
    const position = from > prompt ? from - PROMPT_TAIL : from;
    for (const [index, pool] of this.#windows.entries()) {
      for (const page of pool.slide(windows[index], pages, position)) if (page.keys.length === 0) pool.forget(page);
    }
  }

  /** A span's block tables. */
  tablesOf({ ids, windows }: BlockTable): Pick<Span, "pages" | "windowPages"> {
    if (windows.length === 0) return { pages: ids };
    return { pages: ids, windowPages: Object.fromEntries(this.#windows.map(({ keep }, i) => [keep, windows[i].ids])) };
  }

  #extend(table: BlockTable, positions: number): boolean {
    while (table.pages.length < pagesFor(positions)) {
      if (this.#available === 0) return false;
      const page: Page = {
        id: this.#takeId(),
        parent: table.pages.at(-1),
        children: new Set(),
        keys: [],
        users: 0,
        prompted: false,
      };
      this.#siblingsOf(page).add(page);
      this.#use(table, page);
    }
    return true;
  }

  /** Offers the first `count` positions to other sequences. */
  record(table: BlockTable, keyAt: (position: number) => Key, count: number): void {
    for (; table.recorded < count; table.recorded++) {
      table.pages[Math.floor(table.recorded / PAGE_TOKENS)].keys.push(keyAt(table.recorded));
    }
  }

  release(table: BlockTable): void {
    for (const pool of this.#windows) pool.prefer(table.pages, table.recorded - PROMPT_TAIL, table.recorded);
    this.slide(table, Number.POSITIVE_INFINITY);
    for (const page of table.pages.toReversed()) {
      if (--page.users > 0) continue;
      this.#available++;
      if (page.keys.length > 0) this.#idle.add(page);
      else this.#forget(page);
    }
  }

  #use(table: BlockTable, page: Page): void {
    if (page.users++ === 0) this.#available--;
    this.#idle.delete(page);
    table.pages.push(page);
    table.ids.push(page.id);
  }

  #siblingsOf(page: Page): Set<Page> {
    return page.parent?.children ?? this.#roots;
  }

  /** Cuts a page short, and forgets the pages that went on from it. */
  #truncate(page: Page, length: number): void {
    page.keys.length = length;
    const after = [...page.children];
    for (const later of after) {
      after.push(...later.children);
      this.#forget(later);
    }
  }

  #forget(page: Page): void {
    this.#idle.delete(page);
    this.#siblingsOf(page).delete(page);
    this.#taken[page.id] = false;
    for (const pool of this.#windows) pool.forget(page);
  }

  /** The lowest free one, since a backend's cache grows with the highest page used. */
  #takeId(): number {
    if (!this.#taken.includes(false)) {
      const [oldest] = this.#idle;
      this.#forget(oldest);
    }
    const id = this.#taken.indexOf(false);
    this.#taken[id] = true;
    return id;
  }

  /**
   * Whole pages are shared. The rest of a page that matches in part gets overwritten, so it is taken only if nobody
   * uses it and no longer prefix runs through it; or if that is an answer that these tokens replace, as when a
   * template drops the reasoning of the last turn. A match must end where every window is still cached.
   */
  #longestMatch(keys: readonly Key[]): Match {
    const ends: { page: Page; length: number }[] = [];
    // Sequences that ran side by side can leave pages with equal contents, so every branch that matches is followed.
    for (let start = 0, level = [...this.#roots]; level.length > 0; start += PAGE_TOKENS) {
      const next: Page[] = [];
      for (const page of level) {
        let same = 0;
        while (same < page.keys.length && page.keys[same] === keys[start + same]) same++;
        const whole = same === PAGE_TOKENS;
        const replacesAnswer = (): boolean =>
          start + same < keys.length && [...page.children].every((child) => !child.prompted);
        const usable = whole || (same > 0 && page.users === 0 && (page.children.size === 0 || replacesAnswer()));
        if (usable) ends.push({ page, length: start + same });
        if (whole) next.push(...page.children);
      }
      level = next;
    }
    const none = { pages: [], length: 0 };
    let unwindowed: Match["unwindowed"] | undefined;
    for (const { page: last, length } of ends.sort((a, b) => b.length - a.length)) {
      const pages: Page[] = [];
      for (let page: Page | undefined = last; page; page = page.parent) pages.push(page);
      pages.reverse();
      unwindowed ??= { pages, length };
      if (this.#windows.every((pool) => pool.covers(pages, length))) return { pages, length, unwindowed };
    }
    return { ...none, unwindowed: unwindowed ?? none };
  }
}
