// What a run of cases gives, whatever kind of case they are.

/** One value against the reference. */
export interface Deviation {
  /** The graph's name for the value. */
  readonly value: string;
  readonly row: number;
  readonly column: number;
  readonly expected: number;
  readonly actual: number;
  readonly error: number;
  readonly bound: number;
}

/** Error over bound: above 1 is wrong. */
export function ratioOf(deviation: Pick<Deviation, "error" | "bound"> | undefined): number {
  return deviation?.error ? deviation.error / deviation.bound : 0;
}

export interface CaseResult {
  readonly id: string;
  /** `unsupported`: the backend has no kernel with the required pipeline. */
  readonly status: "passed" | "failed" | "unsupported";
  /** Why it did not pass. */
  readonly reason?: string;
  /** The GPU device was lost during this case, which says nothing of its values. */
  readonly deviceLost?: true;
  /** How many values were held to a bound. */
  readonly checked: number;
  /** How many had no finite bound, such as a token that rounding could change. */
  readonly undecided: number;
  /** The value that came nearest to its bound, or went furthest past it. */
  readonly worst?: Deviation;
}

/** Results as they come. Nothing runs until they are asked for. */
export interface CaseRun<Result = CaseResult> extends AsyncIterable<Result> {
  /** The most results that there can be. */
  readonly total: number;
}
