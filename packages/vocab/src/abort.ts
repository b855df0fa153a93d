/** The same result, but an abort settles it at once, whether or not the work heeds the signal. */
export function untilAborted<Value>(work: Promise<Value>, signal: AbortSignal | undefined): Promise<Value>;
export function untilAborted<Value>(
  work: Value | Promise<Value>,
  signal: AbortSignal | undefined,
): Value | Promise<Value>;
export function untilAborted<Value>(
  work: Value | Promise<Value>,
  signal: AbortSignal | undefined,
): Value | Promise<Value> {
  if (!signal || !(work instanceof Promise)) return work;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
