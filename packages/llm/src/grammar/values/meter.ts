/** Work ran past its allowance. It is counted and not timed, so that a schema fares the same on every machine. */
export class Overspent extends Error {}

let allowance = Number.POSITIVE_INFINITY;

export function spend(steps: number): void {
  allowance -= steps;
  if (allowance < 0) throw new Overspent();
}

/** Runs synchronous work, which may `spend` this many steps. They count for nothing in any work around it. */
export function metered<Result>(steps: number, work: () => Result): Result {
  const outer = allowance;
  allowance = steps;
  try {
    return work();
  } finally {
    allowance = outer;
  }
}

/** As `metered`, but undefined if the work takes more. */
export function ifAffordable<Result>(steps: number, work: () => Result): Result | undefined {
  try {
    return metered(steps, work);
  } catch (error) {
    if (error instanceof Overspent) return undefined;
    throw error;
  }
}
