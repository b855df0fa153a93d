import { expect, test } from "vitest";
import { StreamRecord } from "../src/cpu/stream-record.js";
import { StreamChooser } from "../src/cpu/worker/streams.js";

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
