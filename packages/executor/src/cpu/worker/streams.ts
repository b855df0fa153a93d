import type { Bank } from "../context/bank.js";

/** Where the int8 matmuls read their number of streams: `STREAMS_AT` in assembly/matmul.ts. */
const STREAMS_AT = 20;
const CHOICES = [4, 2, 1];
/** Steps that each choice is timed over. */
const ROUNDS = 5;
const TRIAL_STEPS = ROUNDS * CHOICES.length;
/** Then it is tried again, since a busy machine can mislead a trial. */
const PERIOD = 1024;

function median(times: readonly number[]): number {
  return times.toSorted((a, b) => a - b)[times.length >> 1];
}

/**
 * Chooses how many distant runs of weights a thread reads at once when decoding. Some processors read a quarter faster
 * with four, and others half as fast. No result depends on it, so the choices take turns over real steps.
 */
export class StreamChooser {
  readonly #times = CHOICES.map((): number[] => []);
  #step = 0;

  /** For the next step. */
  get streams(): number {
    if (this.#step < TRIAL_STEPS) return CHOICES[this.#step % CHOICES.length];
    const medians = this.#times.map(median);
    return CHOICES[medians.indexOf(Math.min(...medians))];
  }

  /** Takes the time of a step of one row. */
  record(ms: number): void {
    const step = this.#step;
    if (step < TRIAL_STEPS) this.#times[step % CHOICES.length][Math.floor(step / CHOICES.length)] = ms;
    this.#step = (step + 1) % PERIOD;
  }

  tell(banks: readonly Bank[]): void {
    for (const bank of banks) bank.integers(STREAMS_AT, 1)[0] = this.streams;
  }
}
