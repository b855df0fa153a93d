/** A result that comes now or later. One that is ready costs no promise. */
export type Answer<Value> = Value | Promise<Value>;

/** Goes on from an answer: at once if it is ready. */
export function after<Value, Next>(answer: Answer<Value>, next: (value: Value) => Answer<Next>): Answer<Next> {
  return answer instanceof Promise ? answer.then(next) : next(answer);
}

/** The same answer, but an abort settles it at once, whether or not the work heeds the signal. */
export function untilAborted<Value>(answer: Answer<Value>, signal: AbortSignal | undefined): Answer<Value> {
  if (!signal || !(answer instanceof Promise)) return answer;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort, { once: true });
    answer.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
