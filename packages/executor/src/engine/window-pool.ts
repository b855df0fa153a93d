import { PAGE_TOKENS, pagesFor } from "../backend/backend.js";

/** For prompts that would otherwise be computed again, a pool takes up to this many windows more than was planned. */
const MOST_SPARE_WINDOWS = 3;

/** The run of a sequence's pages, from `first` to before `ids.length`, that it holds in one window pool. */
export interface HeldWindow {
  first: number;
  /** The block table. Its entries before `first` mean nothing. */
  readonly ids: number[];
}

/**
 * Deals out the pages of the caches that keep only a window. Each holds the same positions as a `Page` of the main
 * pool, but for a shorter time: a sequence lets it go as its window moves on.
 */
export class WindowPool<Page extends object> {
  readonly #twins = new Map<Page, { readonly id: number; users: number }>();
  /** Kept in case a prefix ends near them, least recently used first. */
  readonly #idle = new Set<Page>();
  /** Those of a window where a later prompt is likely to go on. They are reused last. */
  readonly #preferred = new WeakSet<Page>();
  readonly #taken: boolean[];
  #spareWindows = 0;

  /** Idle pages are reused before the pool grows past `planned`, until a prompt `missed` a window. */
  constructor(
    readonly keep: number,
    size: number,
    private readonly planned: number,
  ) {
    this.#taken = new Array(size).fill(false);
  }

  /** The first page that a sequence needs to go on from `position`. */
  #firstFor(position: number): number {
    return Math.floor(Math.max(0, position - this.keep) / PAGE_TOKENS);
  }

  /** Whether a sequence can go on after the first `length` positions of these pages. */
  covers(pages: readonly Page[], length: number): boolean {
    return pages.slice(this.#firstFor(length), pagesFor(length)).every((page) => this.#twins.has(page));
  }

  /** Keeps for longer what a sequence needs to go on from anywhere between these two positions. */
  prefer(pages: readonly Page[], from: number, to: number): void {
    for (const page of pages.slice(this.#firstFor(from), pagesFor(to))) this.#preferred.add(page);
  }

  /** A prompt is computed again for want of a window, so more are kept from now on. */
  missed(): void {
    this.#spareWindows = Math.min(MOST_SPARE_WINDOWS, this.#spareWindows + 1);
  }

  /** Takes hold of a window that it `covers`. */
  open(pages: readonly Page[], length: number): HeldWindow {
    const first = this.#firstFor(length);
    const window = { first, ids: new Array(first).fill(0) };
    this.grow(window, pages, length);
    return window;
  }

  /** Makes room for `positions` tokens, and says whether it could. */
  grow({ ids }: HeldWindow, pages: readonly Page[], positions: number): boolean {
    for (const page of pages.slice(ids.length, pagesFor(positions))) {
      const twin = this.#twins.get(page) ?? { id: this.#takeId(), users: 0 };
      if (twin.id < 0) return false;
      twin.users++;
      this.#twins.set(page, twin);
      this.#idle.delete(page);
      ids.push(twin.id);
    }
    return true;
  }

  /** Lets go of all that no row from `position` on can see. Returns the pages that nobody holds now. */
  slide(window: HeldWindow, pages: readonly Page[], position: number): Page[] {
    const passed = pages.slice(window.first, Math.min(this.#firstFor(position), window.ids.length));
    window.first += passed.length;
    const released = passed.filter((page) => --(this.#twins.get(page) as { users: number }).users === 0);
    for (const page of released) this.#idle.add(page);
    return released;
  }

  forget(page: Page): void {
    const twin = this.#twins.get(page);
    if (twin) this.#taken[twin.id] = false;
    this.#twins.delete(page);
    this.#idle.delete(page);
  }

  /** The lowest free one, or −1. */
  #takeId(): number {
    const room = Math.min(this.#taken.length, this.planned + this.#spareWindows * (pagesFor(this.keep) + 2));
    if (this.#idle.size > 0 && this.#twins.size >= room) {
      const idle = [...this.#idle];
      this.forget(idle.find((page) => !this.#preferred.has(page)) ?? idle[0]);
    }
    const id = this.#taken.indexOf(false);
    if (id >= 0) this.#taken[id] = true;
    return id;
  }
}
