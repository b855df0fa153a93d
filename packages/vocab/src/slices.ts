/** A computation that yields wherever it can be paused. */
export type Work<Result> = Generator<undefined, Result, undefined>;

/** Short enough that a page keeps its frame rate, and a server answers its other clients. */
export const SLICE_MS = 8;

export function atOnce<Result>(work: Work<Result>): Result {
  for (;;) {
    const step = work.next();
    if (step.done) return step.value;
  }
}

/** `Array.prototype.map`, which can be paused after each item. */
export function* mapping<Item, Result>(
  items: readonly Item[],
  change: (item: Item, index: number) => Result,
): Work<Result[]> {
  const results: Result[] = [];
  for (const item of items) {
    results.push(change(item, results.length));
    yield;
  }
  return results;
}

/** A message, unlike a timer, is not slowed down in a hidden tab. */
export function nextTask(): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.onmessage = () => {
      port1.close();
      resolve();
    };
    port2.postMessage(null);
  });
}

/** Runs the work a few milliseconds at a time, and lets the event loop turn in between. */
export async function inSlices<Result>(work: Work<Result>, signal?: AbortSignal): Promise<Result> {
  for (;;) {
    signal?.throwIfAborted();
    for (const end = performance.now() + SLICE_MS; performance.now() < end; ) {
      const step = work.next();
      if (step.done) return step.value;
    }
    await nextTask();
  }
}
