// Loaded into the server's process. Each message from the parent gets what was measured since the one before.
import { readFileSync } from "node:fs";

const TICK_MS = 4;

/** The main thread's own time, which other work on the machine does not stretch. */
const threadMs = () => Number.parseInt(readFileSync("/proc/thread-self/schedstat", "latin1"), 10) / 1e6;
const peakMb = () => (readFileSync("/proc/self/status", "latin1").match(/VmHWM:\s*(\d+)/)[1] * 1024) / 1e6;

let last = { cpu: threadMs(), wall: performance.now() };
let hold = { cpu: 0, wall: 0 };
let since = process.cpuUsage();

function tick() {
  const now = { cpu: threadMs(), wall: performance.now() };
  hold = { cpu: Math.max(hold.cpu, now.cpu - last.cpu), wall: Math.max(hold.wall, now.wall - last.wall) };
  last = now;
}

// Workers inherit `--import`, and have no channel to the parent.
if (process.send) {
  setInterval(tick, TICK_MS).unref();
  process.on("message", () => {
    tick();
    const { user, system } = process.cpuUsage(since);
    process.send({ cpuMs: (user + system) / 1000, peakMb: peakMb(), hold });
    hold = { cpu: 0, wall: 0 };
    since = process.cpuUsage();
  });
}
