import { expect, test } from "vitest";
import { threads } from "../src/platform/node-threads.js";

test("the event loop turns between a worker's replies, however quickly they come", async () => {
  const replies = new Int32Array(new SharedArrayBuffer(4));
  const script = `port.on("message", (replies) => {
    port.postMessage(Atomics.load(replies, 0) + 1);
    Atomics.add(replies, 0, 1);
    Atomics.notify(replies, 0);
  });`;
  const events: unknown[] = [];
  await new Promise((resolve, onCrash) => {
    function onMessage(count: unknown): void {
      events.push(count);
      if (count === 3) {
        resolve(thread.stop());
        return;
      }
      setImmediate(() => events.push("turn"));
      thread.post(replies);
      // The next reply is waiting before this one has been dealt with.
      while (Atomics.load(replies, 0) <= (count as number)) Atomics.wait(replies, 0, count as number);
    }
    const thread = threads.start(script, { onMessage, onCrash });
    thread.post(replies);
  });
  expect(events).toEqual([1, "turn", 2, "turn", 3]);
});
