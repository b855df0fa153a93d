import type { Remote, Runner, Span, Step, StepResult } from "../backend/backend.js";
import type { Batch, Batcher } from "./batcher.js";

/** A copy of more rows' logits would cost more than the wait that it spares. */
const MOST_KEPT_ROWS = 8;

function freeSlot(taken: readonly (number | undefined)[]): number {
  let slot = 0;
  while (taken.includes(slot)) slot++;
  return slot;
}

/**
 * Starts a runner's steps so that every guess can be checked. A step's output rows wait for the guesses before it if
 * its masks depend on those, or if it would overwrite logits that a wrong one needs.
 */
export class Gate {
  /** The steps with guesses that are under way, and the slot that keeps each one's logits, if any does. */
  readonly #guessing = new Map<Batch, number | undefined>();
  #release: (() => void) | undefined;

  constructor(
    private readonly runner: Runner,
    private readonly batcher: Batcher,
  ) {}

  /** No other step may start until it is over. */
  get isHolding(): boolean {
    return this.#release !== undefined;
  }

  start(batch: Batch, { spans, given }: Pick<Step, "spans" | "given">): Promise<StepResult> {
    const { read } = batch;
    const slots = [...this.#guessing.values()];
    const isMasking = batch.guesses && batch.sequences.some(({ job }) => job.picker?.isMasking);
    const isHeld = slots.includes(undefined) || (isMasking && slots.length > 0);
    const keeps = batch.guesses && !isMasking && batch.outputs <= MOST_KEPT_ROWS;
    const keep = keeps ? freeSlot(slots) : undefined;
    const ready = (): readonly Span[] => {
      if (batch.guesses) this.#guessing.set(batch, keep);
      return isMasking ? this.batcher.masked(batch, spans) : spans;
    };
    if (!isHeld) return this.runner.step({ spans: ready(), read, given, keep });
    const finish = (this.runner.remote as Remote).begin({ spans, read, given, keep });
    return new Promise((resolve) => {
      this.#release = () => resolve(finish(ready()));
    });
  }

  /** The logits of one of a step's output rows, until it is settled. */
  fetch(batch: Batch, row: number): Promise<Float32Array> | undefined {
    return this.runner.remote?.fetch(row, this.#guessing.get(batch));
  }

  /** To be called once a step's result has been delivered. */
  settle(batch: Batch): void {
    this.#guessing.delete(batch);
    if (this.#guessing.size > 0) return;
    const release = this.#release;
    this.#release = undefined;
    release?.();
  }
}
