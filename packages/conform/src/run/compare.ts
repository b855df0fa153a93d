import type { Bounded } from "@plumbline/executor/backends";
import { type Deviation, ratioOf } from "../results.js";

export function describeDeviation({ value, row, column, expected, actual, bound }: Deviation): string {
  return `${value}[${row}][${column}] is ${actual}; expected ${expected} ± ${bound.toPrecision(2)}.`;
}

/** Holds values against their bounds, and keeps the one that fares worst. */
export class Comparison {
  checked = 0;
  /** Values with no finite bound, such as a token that rounding could change. */
  undecided = 0;
  worst: Deviation | undefined;
  #ratio = -1;
  #problem: string | undefined;

  /** What is wrong, if anything is. */
  get failure(): string | undefined {
    return this.#problem ?? (this.worst && this.#ratio > 1 ? describeDeviation(this.worst) : undefined);
  }

  fail(problem: string): void {
    this.#problem ??= problem;
  }

  /** `found` holds the rows side by side. */
  add(value: string, rows: readonly Bounded[], found: ArrayLike<number>): void {
    const width = rows[0]?.values.length ?? 0;
    if (found.length !== rows.length * width) {
      this.fail(`${value} has ${found.length} values; expected ${rows.length * width}.`);
      return;
    }
    for (const [row, { values, errors }] of rows.entries()) {
      for (let column = 0; column < width; column++) {
        const actual = found[row * width + column];
        // No bound excuses a value that is not finite.
        const bound = Number.isFinite(actual) ? errors[column] : 0;
        if (bound === Infinity) {
          this.undecided++;
          continue;
        }
        this.checked++;
        const error = Number.isFinite(actual) ? Math.abs(actual - values[column]) : Infinity;
        const ratio = ratioOf({ error, bound });
        if (ratio <= this.#ratio) continue;
        this.#ratio = ratio;
        this.worst = { value, row, column, expected: values[column], actual, error, bound };
      }
    }
  }
}
