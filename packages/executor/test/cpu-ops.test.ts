import * as ir from "@plumbline/ir";
import { describe, expect, it } from "vitest";
import { referenceBackend } from "../src/reference/backend.js";
import { BUILDS, cpuOn, expectWithin, load, Rig, ROUNDING, range, spanOf, valuesAfter } from "./support/cpu-rig.js";

const ROWS = 5;

function ropeOf(headDim: number, pairs: number, pairing: ir.Rope["pairing"]): ir.Rope {
  return { headDim, pairing, magnitude: 1.1, frequencies: range(pairs).map((pair) => 10000 ** (-pair / pairs)) };
}

describe.each(BUILDS)("ops with %s SIMD", (build) => {
  it("match the reference at odd widths", async () => {
    const rig = new Rig();
    const outputs: ir.Value[] = [];
    /** For each output, the error allowed in a result of this size. */
    const bounds = new Map<string, (size: number) => number>();
    const check = (value: ir.Value, label: string, bound: (size: number) => number): void => {
      outputs.push(value.named(label));
      bounds.set(label, bound);
    };
    const input = (width: number, size = 1): ir.Value => rig.input(rig.random(ROWS * width, size), width);

    for (const width of [3, 24, 61, 130]) {
      const norm = { weight: rig.weight(rig.random(width), width, "bf16"), epsilon: 1e-5 };
      const summed = (width + 8) * ROUNDING;
      check(ir.rmsNorm(input(width), norm), `rms ${width}`, (size) => summed * size);
      check(ir.qkNorm(input(3 * width), norm), `qk ${width}`, (size) => summed * size);
      // The mean's error is absolute, and the spread that divides it is over a tenth.
      check(
        ir.layerNorm(input(width), { ...norm, bias: rig.weight(rig.random(width)) }),
        `layer ${width}`,
        (size) => summed * (size + 10),
      );
      check(ir.add(input(width), input(width)), `add ${width}`, () => 0);
      check(ir.siluMul(input(width, 20), input(width)), `silu ${width}`, (size) => 10 * ROUNDING * size);
      // The exponential's argument, below 12, is rounded five times.
      check(ir.gelu(input(width, 4)), `gelu ${width}`, (size) => 70 * ROUNDING * size);
      check(ir.outputRows(input(width)), `copy ${width}`, () => 0);
    }
    for (const pairing of ["half", "adjacent"] as const) {
      for (const [headDim, pairs] of [
        [24, 12],
        [80, 10],
        [7, 3],
        [2, 1],
      ]) {
        const label = `rope ${pairing} ${pairs} of ${headDim}`;
        check(ir.rope(input(3 * headDim), ropeOf(headDim, pairs, pairing)), label, () => 8 * ROUNDING);
      }
    }
    check(rig.embed(rig.weight(rig.random(1024 * 3), 3), "position"), "positions", () => 0);

    const model = rig.finish(...outputs);
    const spans = [{ ...spanOf([4, 0, 2], 600), outputs: 2 }, spanOf([1], 7, 1), { ...spanOf([3], 0, 2), outputs: 0 }];
    const expected = await valuesAfter(await load(referenceBackend, model), ...spans);
    const found = await valuesAfter(await load(cpuOn({ build }), model), ...spans);
    for (const [name, bound] of bounds) {
      expectWithin(name, found[name], expected[name], (index) => bound(Math.abs(expected[name][index])));
    }
  });

  it.each(["fast", "exact"] as const)(
    "attend as the reference does over a ragged, paged batch under %s",
    async (policy) => {
      const rig = new Rig();
      const shapes = [
        { heads: 2, kvHeads: 2, headDim: 24 },
        { heads: 4, kvHeads: 2, headDim: 32 },
        { heads: 7, kvHeads: 1, headDim: 80 },
        { heads: 16, kvHeads: 1, headDim: 5 },
      ];
      const outputs = shapes.map(({ heads, kvHeads, headDim }) => {
        const [q, k, v] = [heads, kvHeads, kvHeads].map((count) =>
          rig.input(rig.random(101 * count * headDim), count * headDim),
        );
        return ir.pagedAttention(q, ir.kvWrite(k, v, headDim), 4 / headDim).named(`${heads} of ${headDim}`);
      });
      const model = rig.finish(...outputs);
      const cpu = await load(cpuOn({ build }, { threads: 3 }), model, policy);
      const reference = await load(referenceBackend, model, policy);
      const span = (sequence: number, position: number, count: number): ReturnType<typeof spanOf> =>
        spanOf(
          range(count, position).map((at) => (at * at + 7 * at + sequence) % 101),
          position,
          sequence,
        );

      // The last steps have a lone row with enough keys for them to be split.
      for (const spans of [
        [span(0, 0, 1)],
        [span(0, 1, 70), span(1, 0, 33), span(2, 0, 1)],
        [span(2, 1, 1), span(0, 71, 1), span(1, 33, 1)],
        [span(0, 72, 128)],
        [span(1, 34, 2), span(0, 200, 56)],
        [span(1, 36, 5), span(0, 256, 1)],
        [span(0, 257, 40)],
        [span(0, 297, 1), span(2, 2, 1)],
      ]) {
        const expected = await valuesAfter(reference, ...spans);
        const found = await valuesAfter(cpu, ...spans);
        const keys = Math.max(...spans.map(({ position, tokens }) => position + tokens.length));
        for (const [index, { name }] of outputs.entries()) {
          // Scores are under 4 and values under 1. A score's error enters a weight twice, and so does a sum's over keys.
          const bound = 2 * (4 * (shapes[index].headDim + 2) + keys + 8) * ROUNDING;
          expectWithin(`${name} at ${keys} keys`, found[name], expected[name], () => bound);
        }
      }
    },
  );

  it("round to an f16 cache as the reference does, and reject what it cannot hold", async () => {
    const rig = new Rig();
    const ties = [1 + 2 ** -11, 1 + 3 * 2 ** -11, 2 ** -25, 3 * 2 ** -25, 2 ** -14 - 2 ** -25, 65519];
    const row = [
      ...ties,
      ...ties.map((value) => -value),
      ...range(40).map((index) => rig.uniform() * 2 ** (13 - index)),
    ];
    const v = rig.input([...row, ...row.map(() => 65520)], row.length);
    const zeros = rig.input(new Float32Array(2 * row.length), row.length);
    const model = rig.finish(ir.pagedAttention(zeros, ir.kvWrite(zeros, v, row.length)).named("y"));
    const cpu = await load(cpuOn({ build }), model, "fast");
    const expected = await valuesAfter(await load(referenceBackend, model, "fast"), spanOf([0]));
    expectWithin("y", (await valuesAfter(cpu, spanOf([0]))).y, expected.y, () => 0);
    await expect(valuesAfter(cpu, spanOf([1]))).rejects.toMatchObject({ code: "non-finite" });
  });

  it.each(["fast", "exact"] as const)("stay right on large inputs under %s", async (policy) => {
    const rig = new Rig();
    const twice = (row: number[]): ir.Value => rig.input([...row, ...row], row.length);
    const spike = twice(range(64).map((index) => (index === 0 ? 800 : 0)));
    const model = rig.finish(
      ir.rmsNorm(spike, { weight: rig.weight(Array(64).fill(1)), epsilon: 1e-6 }).named("norm"),
      ir.gelu(twice([20.625, -13.24, 1e20, -1e20])).named("gelu"),
      ir.siluMul(twice([-100, 100, -1e38]), twice([1, 1, 1])).named("silu"),
      ir.pagedAttention(twice([1000]), ir.kvWrite(twice([1]), rig.input([0, 1], 1), 1), 1).named("softmax"),
    );
    const { norm, gelu, silu, softmax } = await valuesAfter(
      await load(cpuOn({ build }), model, policy),
      spanOf([0, 1]),
    );
    expect(norm[0]).toBeCloseTo(8, 5);
    expectWithin("gelu", gelu.subarray(0, 4), Float32Array.of(20.625, 0, 1e20, 0), () => 0);
    expectWithin("silu", silu.subarray(0, 3), [0, 100, 0], () => 0);
    expect([...softmax]).toEqual([0, 0.5]);
  });

  it("reject a step in which quantizing would hide a value that is not finite, and run the next", async () => {
    const rig = new Rig();
    const rows = [1, Number.NaN, Number.NEGATIVE_INFINITY].flatMap((last) => [...Array(63).fill(1), last]);
    const y = ir.linear(rig.input(rows, 64), { weight: rig.weight(Array(64).fill(1), 64, "q4_0") }, "q").named("y");
    const cpu = await load(cpuOn({ build }), rig.finish(y), "fast");
    for (const tokens of [[1], [0, 0, 0, 0, 2]]) {
      await expect(cpu.step({ spans: [spanOf(tokens)], read: [] })).rejects.toMatchObject({ code: "non-finite" });
      expect((await valuesAfter(cpu, spanOf([0]))).y[0]).toBeCloseTo(64, 4);
    }
  });

  it("choose the lowest index of the maximum, wherever it is", async () => {
    const rig = new Rig();
    const width = 50257;
    const peaks = [[width - 1], [9, 4097], [0]];
    const logits = peaks.flatMap((indices) => range(width).map((index) => (indices.includes(index) ? -1 : -2)));
    const cpu = await load(
      cpuOn({ build }),
      rig.finish(ir.sample(ir.outputRows(rig.input(logits, width))).named("token")),
    );
    expect([...(await cpu.step({ spans: [spanOf([0, 1, 2])], read: [] })).tokens]).toEqual([width - 1, 9, 0]);
  });
});
