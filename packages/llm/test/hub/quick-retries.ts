import type pRetry from "p-retry";

/** For `vi.mock("p-retry")`: the library itself, with no pause between tries. */
export async function quickRetries(original: () => Promise<unknown>): Promise<{ default: typeof pRetry }> {
  const { default: real } = (await original()) as { default: typeof pRetry };
  return { default: (attempt, options) => real(attempt, { ...options, minTimeout: 0 }) };
}
