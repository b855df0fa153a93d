import { ConformError } from "../errors.js";

export const DEFAULT_TIMEOUT_MS = 60_000;
/** A longer timer would fire at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Stops waiting for work that hangs. The work itself cannot be stopped. */
export function withDeadline<T>(who: string, timeoutMs: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void =>
      reject(
        new ConformError(
          "timeout",
          `${who} gave no answer in ${timeoutMs} ms.`,
          "look for a hang, or raise timeoutMs.",
        ),
      );
    const timer = setTimeout(giveUp, Math.min(timeoutMs, LONGEST_TIMER_MS));
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
