import type { Bank } from "../context/bank.js";
import { STREAM_CHOICES } from "../stream-record.js";

/** Where the int8 matmuls read their number of streams: `STREAMS_AT` in assembly/int8-matmul.ts. */
const STREAMS_AT = 20;
/** Where any thread finds what the last trial chose, or 0. */
const CHOSEN_AT = 24;
/** Steps that each choice is timed over. */
const ROUNDS = 5;
const TRIAL_STEPS = ROUNDS * STREAM_CHOICES.length;
/** Then it is tried again, since a busy machine can mislead a trial. */
const PERIOD = 1024;
/** A remembered choice is tried again sooner. */
const TRUSTED_STEPS = 256;

/** A choice whose times differ by more than this was timed on a busy machine. */
const MOST_SPREAD = 1.15;

/** The least and the most of some times, but for one stray at either end. */
function rangeOf(times: readonly number[]): { least: number; most: number } {
  const sorted = times.toSorted((a, b) => a - b);
  return { least: sorted[1], most: sorted[sorted.length - 2] };
}

export function chosenStreams(bank: Bank): number {
  return bank.integers(CHOSEN_AT, 1)[0];
}

/**
 * Chooses how many distant runs of weights a thread reads at once when decoding. Some processors read a quarter faster
 * with four, and others half as fast. No result depends on it, so the choices take turns over real steps.
 */
export class StreamChooser {
  readonly #times = STREAM_CHOICES.map((): number[] => []);
  #step: number;
  #chosen: number;

  constructor(remembered?: number) {
    this.#chosen = remembered ?? 0;
    this.#step = remembered ? PERIOD - TRUSTED_STEPS : 0;
  }

  /** For the next step. */
  get streams(): number {
    return this.#step < TRIAL_STEPS ? STREAM_CHOICES[this.#step % STREAM_CHOICES.length] : this.#chosen;
  }

  /** Takes the time of a step of one row. */
  record(ms: number): void {
    const step = this.#step;
    const { length } = STREAM_CHOICES;
    if (step < TRIAL_STEPS) this.#times[step % length][Math.floor(step / length)] = ms;
    if (step === TRIAL_STEPS - 1) {
      // The choice changes only for one that is steadily faster.
      const ranges = this.#times.map(rangeOf);
      let best = Math.max(0, STREAM_CHOICES.indexOf(this.#chosen));
      for (const [index, { least, most }] of ranges.entries()) {
        if (most < ranges[best].least && most <= MOST_SPREAD * least) best = index;
      }
      this.#chosen = STREAM_CHOICES[best];
    }
    this.#step = (step + 1) % PERIOD;
  }

  tell(banks: readonly Bank[]): void {
    for (const bank of banks) bank.integers(STREAMS_AT, 1)[0] = this.streams;
    banks[0].integers(CHOSEN_AT, 1)[0] = this.#chosen;
  }
}
