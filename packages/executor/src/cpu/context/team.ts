import { roundUp } from "../../base/counting.js";
import { LINE_WORDS } from "../values.js";
import type { Batch } from "./batch.js";

/** Work that threads share: items that can run in any order, once the phase before is over. */
export interface Phase {
  /** Must be the same on every thread. */
  items(batch: Batch): number;
  /** A thread whose `share` of a `range` of the items comes up claims a multiple of this; 1 by default. */
  grain?(batch: Batch, share: number, range: number): number;
  /** Whether the items are alike, and so brief that starting a piece, with its wait for memory, counts. */
  isBrief?(batch: Batch): boolean;
  /** Runs on each thread before its first items. */
  prepare?(batch: Batch): void;
  run(batch: Batch, first: number, end: number): void;
}

/** A phase that one thread runs. */
export function single(run: (batch: Batch) => void): Phase {
  return { items: () => 1, run };
}

export function onlyIf(applies: (batch: Batch) => boolean, phase: Phase): Phase {
  return { ...phase, items: (batch) => (applies(batch) ? phase.items(batch) : 0) };
}

// Words of the shared state.
const DONE = 0;
const SLEEPERS = 1;
/** Set by a thread that has waited far longer for a phase's last piece than any piece should take. */
const STALLED = 2;
/** Never changes: it is there to sleep on. */
const IDLE = 3;

/** Tens of microseconds: enough for a phase's last piece, and little lost before a stalled thread gets the core. */
const SPINS = 10_000;

/** In a brief phase, a thread first claims this much of its usual part. What is left evens out the threads. */
const BOLDNESS = 0.8;
/** How far one phase moves a thread's usual part. */
const LEARNING_RATE = 1 / 8;

/** Less than a scheduler's time slice, and more than a piece of a decode step. */
const STALL_MS = 1;
/** Stalls closer together than this mean that another program wants the core. */
const CALM_MS = 50;
const SHORTEST_REST_MS = 8;
const LONGEST_REST_MS = 256;

/**
 * One thread's view of the team. Every thread walks the same phases and numbers their items in one long series, so
 * counters are all that is shared. A phase is over when its items are done, not when all threads have come to it:
 * a thread that is stalled between pieces holds nobody up. The counters wrap, so only their differences are compared.
 *
 * A phase's items are cut into a *range* for each thread, which works through its own and then helps with the others.
 * So a thread mostly meets the rows and columns that it had before. Where cores share no cache, as an EPYC's often do
 * not, a line that another has touched takes longer to get than one in memory.
 */
export class Team {
  readonly #words: Int32Array;
  #start = 0;
  /** For each range, how many items it had in the phases so far. */
  readonly #rangeStarts: Int32Array;
  /** How much of a brief phase this thread gets done. It is less on a slower core. */
  #usualPart: number;
  #restMs = 0;
  #restedAt = -Infinity;

  constructor(
    buffer: ArrayBufferLike,
    at: number,
    private readonly threads: number,
    private readonly thread: number,
  ) {
    this.#words = new Int32Array(buffer, at, LINE_WORDS * (threads + 1));
    this.#rangeStarts = new Int32Array(threads);
    this.#usualPart = 1 / threads;
  }

  run(phases: readonly Phase[], batch: Batch): void {
    for (const phase of phases) {
      const items = phase.items(batch);
      if (items === 0) continue;
      const end = (this.#start + items) | 0;
      const began = performance.now();
      const mine = this.#work(phase, batch, items);
      if (mine > 0 && ((Atomics.add(this.#words, DONE, mine) + mine) | 0) === end) {
        if (Atomics.load(this.#words, SLEEPERS) > 0) this.#wakeOthers();
      } else this.#waitFor(end, mine > 0 && items >= 4 * this.threads ? began : undefined);
      this.#start = end;
    }
  }

  /** Claims pieces until none is left. They shrink as the phase goes on: long reads of memory first, a fine finish. */
  #work(phase: Phase, batch: Batch, items: number): number {
    const isBrief = phase.isBrief?.(batch) ?? false;
    const ranges = Math.min(this.threads, items);
    const inGrains = (share: number): number => roundUp(share, phase.grain?.(batch, share, items / ranges) ?? 1);
    const size = inGrains(items / ranges);
    let mine = 0;
    for (let turn = 0; turn < ranges; turn++) {
      const range = (this.thread + turn) % ranges;
      const length = Math.max(0, Math.min(size, items - range * size));
      const start = this.#rangeStarts[range];
      this.#rangeStarts[range] += length;
      // Each range counts its claimed items in a cache line of its own.
      const counter = LINE_WORDS * (range + 1);
      for (;;) {
        const claimed = Atomics.load(this.#words, counter);
        const taken = (claimed - start) | 0;
        if (taken >= length) break;
        const share = isBrief && mine === 0 ? Math.max(1, BOLDNESS * this.#usualPart * items) : (length - taken) / 2;
        const count = Math.min(length - taken, inGrains(share));
        if (Atomics.compareExchange(this.#words, counter, claimed, claimed + count) !== claimed) continue;
        if (mine === 0) phase.prepare?.(batch);
        const first = range * size + taken;
        phase.run(batch, first, first + count);
        mine += count;
      }
    }
    if (isBrief) this.#usualPart += LEARNING_RATE * (mine / items - this.#usualPart);
    return mine;
  }

  /**
   * A thread that shares its core holds up the rest whenever it is switched out within a piece, which costs more than
   * it adds. So one that stalls again and again sits out, for longer each time. Those that waited for it carry on.
   */
  #wakeOthers(): void {
    const stalled = Atomics.exchange(this.#words, STALLED, 0);
    Atomics.notify(this.#words, DONE);
    if (!stalled) return;
    const again = performance.now() - this.#restedAt < CALM_MS;
    this.#restMs = again ? Math.min(Math.max(2 * this.#restMs, SHORTEST_REST_MS), LONGEST_REST_MS) : 0;
    Atomics.wait(this.#words, IDLE, 0, this.#restMs);
    this.#restedAt = performance.now();
  }

  /** `began` is when this thread started on its share, if that is a fair measure of the others'. */
  #waitFor(end: number, began: number | undefined): void {
    const words = this.#words;
    for (let spins = 0; spins < SPINS; spins++) {
      if (((Atomics.load(words, DONE) - end) | 0) >= 0) return;
    }
    const patience = began === undefined ? Infinity : Math.max(STALL_MS, performance.now() - began);
    Atomics.add(words, SLEEPERS, 1);
    for (let done = Atomics.load(words, DONE); ((done - end) | 0) < 0; done = Atomics.load(words, DONE)) {
      if (Atomics.wait(words, DONE, done, patience) === "timed-out") Atomics.store(words, STALLED, 1);
    }
    Atomics.sub(words, SLEEPERS, 1);
  }
}
