import type { Drafter } from "./drafts.js";

/** With the token before them, they fill the kernels for a few rows. */
const LONGEST = 7;
/** Costs are medians of this many steps, so that a stalled host or a slow reader does not sway them. */
const SAMPLES = 5;
/** How much of its weight an earlier draft's outcome keeps after each later one. */
const MEMORY = 0.9;
/** A plain step is timed again after this many with drafts, since other requests change what it costs. */
const RETIME_AFTER = 48;
/** Tokens with no drafts: enough to time a plain step, and then the range of a back-off. */
const REST = { timing: 4, shortest: 32, longest: 1024 };
/** After a back-off, drafts get this many steps to show that they pay again. */
const TRIAL_STEPS = 4;

class Median {
  readonly #samples: number[] = [];

  add(sample: number): void {
    if (this.#samples.push(sample) > SAMPLES) this.#samples.shift();
  }

  get value(): number | undefined {
    return this.#samples.toSorted((a, b) => a - b)[(this.#samples.length - 1) >> 1];
  }
}

/** What a drafter last returned. */
interface Round {
  readonly start: number;
  readonly position: number;
  readonly drafts: readonly number[];
  /** A drafter that sat out has those tokens to read first, which is no part of what a draft costs. */
  readonly isCatchingUp: boolean;
}

/**
 * Learns how long one model's drafts should be, from how many are accepted and what its steps take with and without
 * them. Where none would pay, it stops asking for them, for longer each time.
 */
export class DraftTuner {
  readonly #plainMs = new Median();
  /** What each drafted token adds to a step: making it, and checking it. */
  readonly #extraMs = new Median();
  #accepted = 3;
  #checked = 4;
  #sinceTimed = Number.POSITIVE_INFINITY;
  #trialLeft = TRIAL_STEPS;
  #nextRest = REST.shortest;
  #restLeft = 0;

  constructor(private readonly now: () => number = () => performance.now()) {}

  /** For one request: `drafter`, asked for as many tokens as pay. */
  tuned(drafter: Drafter): Drafter {
    let last: Round | undefined;
    const tuned: Drafter = async (tokens, most) => {
      const start = this.now();
      // A request that has gone back, to mend its text, says nothing about the last step.
      if (last && tokens.length > last.position) this.#learn(last, tokens, start);
      const position = tokens.length;
      const isCatchingUp = !last?.drafts.length;
      const length = Math.min(most, this.#length());
      if (length === 0) tuned.idleUntil = position + Math.min(this.#restLeft, REST.shortest);
      const drafts = length > 0 ? await drafter(tokens, length) : [];
      last = { start, position, drafts, isCatchingUp };
      return drafts;
    };
    return tuned;
  }

  #learn({ start, position, drafts, isCatchingUp }: Round, tokens: readonly number[], end: number): void {
    const gained = tokens.length - position;
    if (drafts.length === 0) {
      this.#plainMs.add((end - start) / gained);
      this.#sinceTimed = 0;
      this.#restLeft = Math.max(0, this.#restLeft - gained);
      return;
    }
    // Drafts that found no room in the step, or were cut off, gained nothing even if they were right.
    const accepted = Math.min(drafts.length, gained - 1);
    this.#accepted = MEMORY * this.#accepted + accepted;
    this.#checked = MEMORY * this.#checked + Math.min(drafts.length, gained);
    this.#sinceTimed++;
    if (isCatchingUp) return;
    this.#extraMs.add(Math.max(0, end - start - (this.#plainMs.value as number)) / drafts.length);
    this.#trialLeft--;
  }

  #length(): number {
    if (this.#restLeft === 0 && this.#sinceTimed >= RETIME_AFTER) this.#restLeft = REST.timing;
    if (this.#restLeft > 0) return 0;
    const best = this.#bestLength();
    if (this.#trialLeft > 0) return Math.max(best, 1);
    if (best > 0) {
      this.#nextRest = Math.max(REST.shortest, this.#nextRest * MEMORY);
      return best;
    }
    // If even a right draft costs more than a plain step, easier text will not help.
    if ((this.#extraMs.value as number) >= (this.#plainMs.value as number)) this.#nextRest = REST.longest;
    this.#restLeft = Math.round(this.#nextRest);
    this.#nextRest = Math.min(REST.longest, 2 * this.#nextRest);
    this.#trialLeft = TRIAL_STEPS;
    return 0;
  }

  /** The length with the most tokens a millisecond, if each draft is right with the same chance as those before. */
  #bestLength(): number {
    const [plainMs, extraMs] = [this.#plainMs.value, this.#extraMs.value];
    if (plainMs === undefined || extraMs === undefined) return 3;
    const chance = this.#accepted / this.#checked;
    let best = { length: 0, rate: 1 / plainMs };
    for (let length = 1, gain = 1; length <= LONGEST; length++) {
      gain += chance ** length;
      const rate = gain / (plainMs + length * extraMs);
      if (rate > best.rate) best = { length, rate };
    }
    return best.length;
  }
}
