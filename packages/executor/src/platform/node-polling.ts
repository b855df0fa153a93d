// While a read-back is pending, Dawn's bindings poll in every turn of the event loop, and leave garbage each time.
// Collecting it stalled an H200's host for 140 ms of every 1.2 s, and the GPU with it. So turns are made longer.

const LONGEST_TURN_MS = 0.25;
/**
 * A turn's length as a share of the wait so far. A lone read-back is what the next step waits for, so its turns are also
 * at most a share of the distance from its usual time.
 */
const SHARE = { alone: 1 / 32, queued: 1 / 4, fromUsual: 1 / 16 };

let pending = 0;
let since = 0;
/** How long the last lone read-back took. The next is likely to take as long. */
let usualMs = 0;
let isDwelling = false;
let lastTurn = 0;

function dwell(): void {
  isDwelling = pending > 0;
  if (!isDwelling) return;
  const now = performance.now();
  const waited = now - since;
  const alone = Math.min(waited * SHARE.alone, Math.abs(usualMs - waited) * SHARE.fromUsual);
  // Other work counts towards a turn, or a host that is behind would wait with the result ready.
  const until = lastTurn + Math.min(LONGEST_TURN_MS, pending > 1 ? waited * SHARE.queued : alone);
  // A sleep this short would last up to 16 ms on Windows.
  for (lastTurn = now; lastTurn < until; ) lastTurn = performance.now();
  setImmediate(dwell);
}

export async function awaitReadback(mapped: Promise<unknown>): Promise<void> {
  if (globalThis.navigator?.gpu) return void (await mapped);
  pending++;
  since = performance.now();
  if (!isDwelling) dwell();
  try {
    await mapped;
  } finally {
    if (--pending === 0) usualMs = performance.now() - since;
    since = performance.now();
  }
}
