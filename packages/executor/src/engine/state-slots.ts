import type { Key } from "./prompt.js";

/** A sequence number whose recurrent state is that after the positions with these keys. */
export interface Snapshot {
  readonly sequence: number;
  readonly keys: readonly Key[];
}

/** Enough for two chats. Each takes a sequence's memory. */
const MOST_KEPT = 6;
/** Drafts never take the place of one chat's. */
const LEAST_KEPT = 3;

/** Deals out sequence numbers, and remembers what the states of released ones hold until they are needed. */
export class StateSlots {
  readonly #taken: boolean[];
  /** Oldest first. */
  #kept: Snapshot[] = [];

  constructor(size: number) {
    this.#taken = new Array(size).fill(false);
  }

  /** Numbers that no job is using. */
  get available(): number {
    return this.#taken.filter((taken) => !taken).length + this.#kept.length;
  }

  /** The lowest free number, since a backend's states grow with the highest used. One must be available. */
  take(): number {
    if (!this.#taken.includes(false)) this.#forgetOldest();
    const sequence = this.#taken.indexOf(false);
    this.#taken[sequence] = true;
    return sequence;
  }

  /** Whether one can go to a copy of a state, and leave half of them for jobs. */
  get hasSpare(): boolean {
    return this.available > this.#taken.length / 2;
  }

  /** How many can be taken for one step, and leave room for another job. */
  get lendable(): number {
    return Math.max(0, this.available - Math.max(1, Math.min(this.#kept.length, LEAST_KEPT)));
  }

  release(sequence: number): void {
    this.#taken[sequence] = false;
  }

  /** Releases a number whose state a later job may go on from. */
  keep(snapshot: Snapshot): void {
    this.#kept.push(snapshot);
    if (this.#kept.length > MOST_KEPT) this.#forgetOldest();
  }

  /** The snapshots that `keys` go on from, longest first. */
  within(keys: readonly Key[]): Snapshot[] {
    const matching = this.#kept.filter((snapshot) => snapshot.keys.every((key, index) => key === keys[index]));
    return matching.sort((a, b) => b.keys.length - a.keys.length);
  }

  /** Takes a snapshot's number, with its state. */
  resume(snapshot: Snapshot): number {
    this.#kept = this.#kept.filter((other) => other !== snapshot);
    return snapshot.sequence;
  }

  #forgetOldest(): void {
    this.release((this.#kept.shift() as Snapshot).sequence);
  }
}
