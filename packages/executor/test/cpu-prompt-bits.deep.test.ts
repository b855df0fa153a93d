import * as ir from "@plumbline/ir";
import { expect, test } from "vitest";
import { randomBlocks } from "../../conform/src/cases/blocks.js";
import { Random } from "../../conform/src/cases/random.js";
import { cpuOn, load, Rig, range, spanOf, valuesAfter } from "./support/cpu-rig.js";

const [ROWS, OUTPUTS, COLUMNS] = [128, 299, 768];

/** The first rows have the largest codes, with each pattern of four signs; the others have some zeros. */
function activations(rig: Rig): Float32Array {
  return rig.random(ROWS * COLUMNS).map((value, index) => {
    const row = Math.floor(index / COLUMNS);
    if (row < 16) return (row >> (index % 4)) & 1 ? -1 : 1;
    return index % 7 === 0 ? 0 : value;
  });
}

/** Blocks of q8_0 with a scale of 1, whose codes are −128, which has no negative, or 127. */
function extremeBlocks(): Uint8Array {
  const block = (index: number): number[] => [0, 0x3c, ...range(32).map((at) => ((index >> (at % 4)) & 1 ? 127 : 128))];
  return Uint8Array.from(range((OUTPUTS * COLUMNS) / 32).flatMap(block));
}

test("a long prompt's matmuls give each row the bits that it has alone", async () => {
  const rig = new Rig();
  const x = rig.input(activations(rig), COLUMNS);
  const weights = (["q8_0", "iq4_nl", "iq4_xs", "q4_k", "q6_k"] as const).map((format) =>
    rig.stored(format, OUTPUTS, COLUMNS, randomBlocks(new Random(format), format, OUTPUTS * COLUMNS, 1)),
  );
  weights.push(rig.stored("q8_0", OUTPUTS, COLUMNS, extremeBlocks()));
  const outputs = weights.map((weight) => ir.linear(x, { weight }, "q").named(`${weight.format} ${weight.name}`));
  const cpu = await load(cpuOn(), rig.finish(...outputs), "fast");
  const whole = await valuesAfter(cpu, spanOf(range(ROWS)));
  expect(Object.keys(whole)).toHaveLength(weights.length);
  for (const tokens of [range(25, 3), ...range(ROWS).map((row) => [row])]) {
    for (const [name, found] of Object.entries(await valuesAfter(cpu, spanOf(tokens)))) {
      expect(found, name).toEqual(whole[name].slice(tokens[0] * OUTPUTS, tokens[0] * OUTPUTS + found.length));
    }
  }
});

test("matmuls that pass through a thread's own memory, part by part, give each row the bits that it has alone", async () => {
  // More than two windows for each of two threads, and a last tile that is short.
  const width = 2403;
  const rig = new Rig();
  const x = rig.input(rig.random(ROWS * 32), 32);
  const [gate, up] = range(2).map(() => ir.linear(x, { weight: rig.weight(rig.random(width * 32), 32) }, "gate_up"));
  const model = rig.finish(ir.siluMul(gate, up).named("y"));
  const alone = await load(cpuOn({}, { threads: 1 }), model);
  const expected = new Float32Array(ROWS * width);
  for (const row of range(ROWS)) expected.set((await valuesAfter(alone, spanOf([row]))).y, row * width);
  for (const threads of [1, 2, 7]) {
    const cpu = await load(cpuOn({}, { threads }), model);
    expect(cpu.plan.stages.flatMap(({ groups }) => groups.map(({ nodes }) => nodes.length))).toContain(3);
    for (const rows of [ROWS, 2, 65, 3, 43]) {
      const { y } = await valuesAfter(cpu, spanOf(range(rows)));
      expect(
        y.findIndex((value, index) => value !== expected[index]),
        `${rows} rows on ${threads}`,
      ).toBe(-1);
    }
  }
});
