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
