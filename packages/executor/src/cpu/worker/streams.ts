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
function rangeOf(times: readonly number[]): { least: number; most: number; isSteady: boolean } {
  const sorted = times.toSorted((a, b) => a - b);
  const [least, most] = [sorted[1], sorted[sorted.length - 2]];
  return { least, most, isSteady: most <= MOST_SPREAD * least };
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
    const inTurn = STREAM_CHOICES[this.#step % STREAM_CHOICES.length];
    return this.#step < TRIAL_STEPS ? inTurn : this.#chosen || STREAM_CHOICES[0];
  }

  /** Takes the time of a step of one row. */
  record(ms: number): void {
    const step = this.#step;
    const { length } = STREAM_CHOICES;
    if (step < TRIAL_STEPS) this.#times[step % length][Math.floor(step / length)] = ms;
    if (step === TRIAL_STEPS - 1) this.#choose();
    this.#step = (step + 1) % PERIOD;
  }

  /** The choice changes only for one that is steadily faster, or far faster. A busy first trial may leave none to remember. */
  #choose(): void {
    const ranges = this.#times.map(rangeOf);
    const former = Math.max(0, STREAM_CHOICES.indexOf(this.#chosen));
    let best = former;
    for (const [index, range] of ranges.entries()) {
      if (range.most * (range.isSteady ? 1 : MOST_SPREAD) < ranges[best].least) best = index;
    }
    if (best !== former || ranges.every(({ isSteady }) => isSteady)) this.#chosen = STREAM_CHOICES[best];
  }

  tell(banks: readonly Bank[]): void {
    for (const bank of banks) bank.integers(STREAMS_AT, 1)[0] = this.streams;
    banks[0].integers(CHOSEN_AT, 1)[0] = this.#chosen;
  }
}
