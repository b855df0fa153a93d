import fc from "fast-check";
import { expect, test } from "vitest";
import { sharesOf } from "../src/cpu/kernels/expert-shares.js";

test("however the items are cut, each tile of each expert is in just one share", () => {
  const someRows = fc.array(fc.nat(128), { minLength: 1, maxLength: 12 });
  const property = fc.property(someRows, fc.integer({ min: 1, max: 30 }), fc.array(fc.nat()), (rows, tiles, points) => {
    const items = 13 * tiles;
    const cuts = [0, ...points.map((point) => point % items), items].sort((a, b) => a - b);
    const done = rows.map(() => 0);
    for (const [index, first, end] of cuts.slice(1).flatMap((cut, at) => sharesOf(rows, tiles, items, cuts[at], cut))) {
      expect(first).toBe(done[index]);
      done[index] = end;
    }
    expect(done).toEqual(rows.map(() => tiles));
  });
  fc.assert(property, { seed: 1, numRuns: 50 });
});

test("half of the items are half of the work, where a few experts of many have nearly all the rows", () => {
  const rows = [128, 120, 3, 1, 1];
  const items = 96 * 129;
  const products = sharesOf(rows, 96, items, 0, items / 2).map(([index, first, end]) => rows[index] * (end - first));
  expect(products.reduce((a, b) => a + b) / (96 * 253)).toBeCloseTo(0.5, 1);
});
