import type { Pooling } from "../models/parts/head.js";

/** How each pooling takes in one more value of a column. `count` includes it. */
const FOLDS: Record<Pooling, (pooled: number, value: number, count: number) => number> = {
  first: (pooled) => pooled,
  last: (_pooled, value) => value,
  max: (pooled, value) => Math.max(pooled, value),
  mean: (pooled, value, count) => pooled + (value - pooled) / count,
};

/** Folds a text's rows into one as they come, so that a long text's are never held together. */
export class Pool {
  #pooled = new Float64Array();
  #count = 0;

  constructor(private readonly pooling: Pooling) {}

  add(row: Float32Array): void {
    const count = ++this.#count;
    if (count === 1) this.#pooled = new Float64Array(row);
    const fold = FOLDS[this.pooling];
    const pooled = this.#pooled;
    for (let i = 0; i < row.length; i++) pooled[i] = fold(pooled[i], row[i], count);
  }

  /** A vector of zeros has no direction, and stays as it is. */
  result(normalize: boolean): Float32Array {
    const length = normalize ? Math.hypot(...this.#pooled) || 1 : 1;
    return new Float32Array(this.#pooled.map((value) => value / length));
  }
}
