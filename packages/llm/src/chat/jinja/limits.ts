import { MAX_TEXT_LENGTH } from "../../text/limits.js";

/** A template has used up the steps that it was given. */
export class OutOfSteps extends Error {}

/** A template has passed a limit of size, whatever time it is given. */
export class OverLimit extends Error {}

/** Work on a text costs a step for this many characters. */
const CHARACTERS_A_STEP = 8;

// Rendering is synchronous, so one count serves every template.
let stepsLeft = Number.POSITIVE_INFINITY;

export function withinSteps<Result>(steps: number, work: () => Result): Result {
  stepsLeft = steps;
  try {
    return work();
  } finally {
    stepsLeft = Number.POSITIVE_INFINITY;
  }
}

/** Work is paid for before it is done, so that no single operation can overrun. */
export function spend(steps = 1): void {
  stepsLeft -= steps;
  if (stepsLeft < 0) throw new OutOfSteps();
}

export function spendOn(value: unknown): void {
  spend(typeof value === "string" ? 1 + value.length / CHARACTERS_A_STEP : 1);
}

/** A search for a long text can compare most of it at every position. */
export function spendOnSearch(text: string, sought: string): void {
  spend((text.length * (1 + sought.length / 64)) / CHARACTERS_A_STEP);
}

export function checkLength(length: number): void {
  if (length > MAX_TEXT_LENGTH) throw new OverLimit(`it built a value longer than the limit of ${MAX_TEXT_LENGTH}`);
}

export function joined(parts: readonly string[], separator = ""): string {
  const length = parts.reduce((sum, part) => sum + part.length + separator.length, -separator.length);
  checkLength(length);
  // Copying is far quicker than any other work on a text.
  spend(length / 256);
  return parts.join(separator);
}
