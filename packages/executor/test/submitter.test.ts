import { afterEach, expect, test, vi } from "vitest";
import { Submitter } from "../src/gpu/submitter.js";
import { awaitReadback } from "../src/platform/node-polling.js";

function recordingSubmitter() {
  const log = { encoded: 0, run: [] };
  const device = {
    createCommandEncoder() {
      const commands = [];
      const dispatchWorkgroups = (count) => {
        log.encoded++;
        commands.push(count);
      };
      const pass = { setPipeline() {}, setBindGroup() {}, dispatchWorkgroups, end() {} };
      return { commands, beginComputePass: () => pass, finish: () => commands };
    },
    queue: { submit: ([commands]) => log.run.push(...commands) },
  };
  const [submitter, bound] = [new Submitter(device), {}];
  return (counts, reading) => {
    Object.assign(log, { encoded: 0, run: [] });
    const calls = counts.map((count) => ({ bound, workgroups: [count, 1, 1] }));
    submitter.submit(calls, 30, reading, ({ commands }) => commands.push("copy"));
    expect(log.run).toEqual([...counts, "copy"]);
    return log.encoded;
  };
}

const COUNTS = Array.from({ length: 80 }, (_, index) => index + 1);

test("steps that find the device idle are encoded ahead, and a step that differs gets its own calls", () => {
  const submit = recordingSubmitter();
  expect([1, 2, 3].map(() => submit(COUNTS, 0))).toEqual([80, 160, 80]);
  expect(submit(COUNTS.with(79, 7), 0)).toBe(30 + 80);
  submit(COUNTS.slice(0, 70), 0);
});

test("steps that queue up are encoded once", () => {
  const submit = recordingSubmitter();
  expect([0, 1, 2, 3, 3].map((reading) => submit(COUNTS, reading))).toEqual([80, 80, 80, 80, 80]);
});

test("steps that stay one ahead are encoded ahead too, while they stay the same", () => {
  const submit = recordingSubmitter();
  const heldStep = (counts) => submit(counts, 1) + submit([1, 2], 0);
  expect([COUNTS, COUNTS, COUNTS].map(heldStep)).toEqual([82, 162, 82]);
  expect([7, 8].map((count) => heldStep(COUNTS.with(79, count)))).toEqual([22, 82]);
});

afterEach(() => void vi.restoreAllMocks());

test("the event loop's turns lengthen while a read-back is pending, shorten when it is due, and stop after it", async () => {
  let [now, finish] = [0, () => {}];
  vi.spyOn(performance, "now").mockImplementation(() => (now += 1 / 64));
  const turns = [];
  vi.spyOn(globalThis, "setImmediate").mockImplementation((turn) => turns.push(turn));
  const read = awaitReadback(new Promise((resolve) => (finish = resolve)));
  const lengthAt = (time) => {
    now = time;
    turns.pop()();
    // That turn was long already.
    expect(now - time).toBeLessThan(0.02);
    turns.pop()();
    return now - time;
  };
  expect(lengthAt(2)).toBeLessThan(0.1);
  expect(lengthAt(1000)).toBeCloseTo(0.25, 1);
  finish();
  await read;
  turns.pop()();
  expect(turns).toEqual([]);

  // The next should take as long, so turns are short again when it is due.
  const started = now;
  const next = awaitReadback(new Promise((resolve) => (finish = resolve)));
  expect(lengthAt(started + 500)).toBeCloseTo(0.25, 1);
  expect(lengthAt(started + 1000)).toBeLessThan(0.1);
  finish();
  await next;
  turns.pop()();
});
