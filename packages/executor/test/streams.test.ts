import { expect, test } from "vitest";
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
