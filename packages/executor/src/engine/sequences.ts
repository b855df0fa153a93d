import { PAGE_TOKENS, pagesFor, type Span } from "../backend/backend.js";
import { times } from "../base/counting.js";
import type { Limits } from "../plan/plan.js";
import type { Job } from "./jobs.js";
import { type BlockTable, PagePool, PROMPT_TAIL } from "./page-pool.js";
import { StateSlots } from "./state-slots.js";

/** A running job's hold on a backend's memory: its pages of the KV cache, and the slot of its recurrent state. */
export interface Sequence {
  readonly job: Job;
  /** `Span.sequence`. */
  slot: number;
  readonly table: BlockTable;
  /** Positions submitted, or found in the cache. */
  fed: number;
  /** Spans under way that will bring a result. */
  awaited: number;
  /** Where its state is first copied: the start of a page near the end of its prompt. Never, if it is infinite. */
  readonly firstSnapshot: number;
  /** The slots with that copy, and with the one at the start of the latest page since. */
  readonly snapshots: { readonly slot: number; readonly position: number }[];
  /** Where the span under way starts, if it ends in drafts. */
  draftedFrom?: number;
  /** That span's `rowSnapshots`. */
  rowSnapshots: number[];
  /** Its last row, if that is of a token that may yet be refused; and the slot with its state before that row. */
  guess?: { readonly position: number; readonly slot?: number };
  /** Whether the span under way is of a guess that has been refused. */
  isStale?: boolean;
}

/** Only whole pages can be shared with a prompt that then goes another way. */
function lastPageStart({ tokens }: Job): number {
  return Math.floor((tokens.length - PROMPT_TAIL) / PAGE_TOKENS) * PAGE_TOKENS;
}

/** Who holds what of one runner's memory: prefix caching, snapshots of recurrent states, and rollback of drafts. */
export class Sequences {
  readonly #running = new Map<Job, Sequence>();
  readonly #pages: PagePool;
  readonly #slots: StateSlots;

  /** A recurrent model can go on from cached pages only where it has the state that goes with them. */
  constructor(
    private readonly limits: Limits,
    private readonly isRecurrent: boolean,
  ) {
    this.#pages = new PagePool(limits);
    this.#slots = new StateSlots(limits.sequences);
  }

  get running(): ReadonlyMap<Job, Sequence> {
    return this.#running;
  }

  get freePages(): number {
    return this.#pages.available;
  }

  /** Whether the job would fit, even with no prefix to share, if these others were released. */
  hasRoom(job: Job, leaving: readonly Sequence[] = []): boolean {
    const pages = this.#pages.availableWithout(leaving.map(({ table }) => table));
    return this.#slots.available + leaving.length > 0 && pagesFor(job.tokens.length) <= pages;
  }

  /** Starts a job after its longest cached prefix, with pages for all its known tokens, and says whether it could. */
  admit(job: Job): boolean {
    if (this.#slots.available === 0) return false;
    // The last token is always computed, for its logits.
    const reusable = times(Math.min(job.shareable, job.nextOutput), job.keyAt);
    const snapshot = this.#slots.within(reusable).find(({ keys }) => this.#pages.holds(keys));
    const table = this.#pages.open(job.tokens.length, this.isRecurrent ? (snapshot?.keys ?? []) : reusable);
    if (!table) return false;
    const slot = snapshot ? this.#slots.resume(snapshot) : this.#slots.take();
    const firstSnapshot = this.isRecurrent && job.shareable > 0 ? lastPageStart(job) : Number.POSITIVE_INFINITY;
    this.#running.set(job, {
      job,
      slot,
      table,
      fed: table.recorded,
      awaited: 0,
      firstSnapshot,
      snapshots: [],
      rowSnapshots: [],
    });
    job.cachedTokens ??= table.recorded;
    return true;
  }

  /** Frees what the job holds. If it is still to run, it will be admitted again and recomputed. */
  release(job: Job): void {
    const sequence = this.#running.get(job);
    if (!sequence) return;
    const { table, snapshots, rowSnapshots } = sequence;
    this.settleGuess(sequence, false);
    this.commit(sequence);
    this.#pages.release(table);
    for (const { slot, position } of [...snapshots, { slot: sequence.slot, position: sequence.fed }]) {
      // Steps in flight may have taken a state past the last token that the job kept.
      const isKnown = this.isRecurrent && position > 0 && position <= table.recorded;
      if (isKnown) this.#slots.keep({ sequence: slot, keys: times(position, job.keyAt) });
      else this.#slots.release(slot);
    }
    for (const slot of rowSnapshots) this.#slots.release(slot);
    this.#running.delete(job);
  }

  /** The most rows that its next span may have, since a state is copied only between spans, and a window pool has a step's pages. */
  rowsBeforeSnapshot({ fed, firstSnapshot }: Sequence): number {
    const { windows, tokens } = this.limits;
    const inPages = windows ? pagesFor(tokens) * PAGE_TOKENS - (fed % PAGE_TOKENS) : Number.POSITIVE_INFINITY;
    return fed < firstSnapshot ? Math.min(firstSnapshot - fed, inPages) : inPages;
  }

  /** Finds pages for this many more rows, and says whether it could. */
  reserve({ table, fed }: Sequence, rows: number): boolean {
    return this.#pages.grow(table, fed + rows);
  }

  /** How many drafts there is a way to undo. */
  get mostDrafts(): number {
    return this.isRecurrent ? this.#slots.lendable : Number.POSITIVE_INFINITY;
  }

  /** Reserves a token's row and those of up to `wanted` drafts, and says for how many it could. */
  reserveDrafts(sequence: Sequence, wanted: number): number {
    const drafts = Math.min(wanted, this.mostDrafts);
    if (drafts === 0 || !this.reserve(sequence, 1 + drafts)) return 0;
    if (this.isRecurrent) sequence.rowSnapshots = times(drafts, () => this.#slots.take());
    sequence.draftedFrom = sequence.fed;
    return drafts;
  }

  /** Finds a way to undo its next row, and says whether it could. */
  reserveGuess(sequence: Sequence): boolean {
    const { fed: position, firstSnapshot } = sequence;
    // A span copies its state to one slot, and at the start of a page the prefix cache wants that.
    const isWanted = position >= firstSnapshot && position % PAGE_TOKENS === 0;
    if (isWanted || this.mostDrafts === 0) return false;
    sequence.guess = { position, slot: this.isRecurrent ? this.#slots.take() : undefined };
    return true;
  }

  /** Keeps the row of a guess, if it has one, or goes back to before it. */
  settleGuess(sequence: Sequence, isRight: boolean): void {
    const { guess, slot } = sequence;
    if (!guess) return;
    sequence.guess = undefined;
    if (guess.slot !== undefined) this.#slots.release(isRight ? guess.slot : slot);
    if (isRight) return;
    Object.assign(sequence, { fed: guess.position, slot: guess.slot ?? slot, isStale: true });
    sequence.awaited--;
  }

  /** Moves past rows that have been reserved, and says where a span finds their memory. */
  advance(
    sequence: Sequence,
    rows: number,
  ): Pick<Span, "sequence" | "position" | "snapshot" | "rowSnapshots" | "pages" | "windowPages"> {
    const { slot, table, fed: position, rowSnapshots } = sequence;
    const snapshot = this.#isSnapshotDue(sequence, position) ? this.#slots.take() : undefined;
    if (snapshot !== undefined) sequence.snapshots.push({ slot: snapshot, position });
    sequence.fed += rows;
    return {
      sequence: slot,
      position,
      snapshot: snapshot ?? sequence.guess?.slot,
      ...(rowSnapshots.length > 0 && { rowSnapshots }),
      ...this.#pages.tablesOf(table),
    };
  }

  tablesOf({ table }: Sequence): Pick<Span, "pages" | "windowPages"> {
    return this.#pages.tablesOf(table);
  }

  /** Offers what it has fed to the prefix cache. It frees pages too, so no step may be half built. */
  commit({ job, table, fed, guess, draftedFrom = guess?.position ?? fed }: Sequence): void {
    this.#pages.record(table, job.keyAt, Math.min(fed, job.shareable));
    this.#pages.slide(table, draftedFrom);
  }

  /**
   * Keeps the first `accepted` rows of the span with drafts. A cache's wrong rows are simply written over, and a state
   * goes on from its copy after the last right one.
   */
  settleDrafts(sequence: Sequence, accepted: number): void {
    const { draftedFrom = sequence.fed, rowSnapshots } = sequence;
    const states = [...rowSnapshots, sequence.slot];
    [sequence.draftedFrom, sequence.rowSnapshots] = [undefined, []];
    sequence.fed = draftedFrom + accepted;
    if (!this.isRecurrent) return;
    [sequence.slot] = states.splice(accepted - 1, 1);
    // No span will start at a page that right drafts have run into.
    const passed = PAGE_TOKENS * pagesFor(draftedFrom + 1);
    const [atPage] = passed < sequence.fed ? states.splice(passed - draftedFrom - 1, 1) : [];
    for (const slot of states) this.#slots.release(slot);
    if (atPage === undefined) return;
    if (this.#isSnapshotDue(sequence, passed)) sequence.snapshots.push({ slot: atPage, position: passed });
    else this.#slots.release(atPage);
  }

  /** Whether to keep its state as it is at a position. If so, the copy that this replaces has been released. */
  #isSnapshotDue({ firstSnapshot, snapshots }: Sequence, position: number): boolean {
    if (position === 0 || position < firstSnapshot || position % PAGE_TOKENS !== 0) return false;
    if (snapshots.length < 2) return this.#slots.hasSpare;
    for (const { slot } of snapshots.splice(1)) this.#slots.release(slot);
    return true;
  }
}
