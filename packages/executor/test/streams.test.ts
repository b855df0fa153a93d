import { expect, test } from "vitest";
import { StreamRecord } from "../src/cpu/stream-record.js";
import { chosenStreams, StreamChooser } from "../src/cpu/worker/streams.js";

test("the CPU settles on its fastest number of streams despite a stray time, and notices a change", () => {
  const chooser = new StreamChooser();
  const run = (fastest: number): number[] =>
    Array.from({ length: 1024 }, (_, step) => {
      const { streams } = chooser;
      const usual = streams === fastest ? 20 : 30;
      chooser.record(step < 3 ? 50 - usual : usual);
      return streams;
    });
  for (const fastest of [1, 4, 2]) expect(new Set(run(fastest).slice(15))).toEqual(new Set([fastest]));
});

test("a trial on a busy machine changes nothing", () => {
  const chooser = new StreamChooser();
  const times: Record<number, number[]> = { 4: [20, 60, 45, 21, 70], 2: [22, 50, 30, 23, 65], 1: [25, 26, 40, 27, 55] };
  for (let step = 0; step < 15; step++) chooser.record(times[chooser.streams][Math.floor(step / 3)]);
  expect(chooser.streams).toBe(4);
});

/** What the first trial leaves: the number in use, and the one to remember. */
function afterTrial(times: Record<number, number[]>): number[] {
  const [chooser, words] = [new StreamChooser(), new Int32Array(8)];
  for (let step = 0; step < 15; step++) chooser.record(times[chooser.streams][Math.floor(step / 3)]);
  const bank = { integers: (at: number) => words.subarray(at / 4) };
  chooser.tell([bank]);
  return [chooser.streams, chosenStreams(bank)];
}

test("a busy machine does not hide a number that is twice as fast", () => {
  expect(afterTrial({ 4: [24, 31, 25, 40, 24], 2: [19, 30, 25, 18, 28], 1: [11, 16, 12, 20, 15] })).toEqual([1, 1]);
});

test("the first number is remembered only if a quiet trial bears it out", () => {
  const slower = [22, 22, 23, 22, 23];
  expect(afterTrial({ 4: [20, 20, 21, 20, 30], 2: slower, 1: slower })).toEqual([4, 4]);
  expect(afterTrial({ 4: [20, 20, 21, 20, 30], 2: slower, 1: [11, 12, 25, 30, 28] })).toEqual([4, 0]);
});

test("a remembered number is used from the first step, and is tried again", () => {
  const chooser = new StreamChooser(2);
  const used = Array.from({ length: 300 }, () => {
    const { streams } = chooser;
    chooser.record(streams);
    return streams;
  });
  expect(new Set(used.slice(0, 256))).toEqual(new Set([2]));
  expect(used.at(-1)).toBe(1);
});

test("the number is remembered for one processor and thread count, and a damaged record is passed over", async () => {
  const texts = new Map<string, string>();
  const store = {
    read: async (name: string) => texts.get(name),
    write: async (name: string, text: string) => void texts.set(name, text),
  };
  const read = (processor: string, threads: number) => new StreamRecord(store, processor, threads).read();
  await new StreamRecord(store, "A", 2).keep(1);
  expect([await read("A", 2), await read("B", 2), await read("A", 4)]).toEqual([1, undefined, undefined]);
  for (const text of ["{", "null", '{"processor":"A","streams":400}']) {
    for (const name of texts.keys()) texts.set(name, text);
    expect(await read("A", 2)).toBeUndefined();
  }
});
