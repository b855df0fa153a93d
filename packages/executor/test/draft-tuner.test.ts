import { expect, test } from "vitest";
import { mix } from "../src/base/gumbel.js";
import { DraftTuner } from "../src/engine/draft-tuner.js";
import type { Drafter } from "../src/engine/drafts.js";
import { drain, rig } from "./support/rig.js";

interface Conditions {
  /** That a drafted token is right. */
  readonly chance: number;
  /** What a drafted token adds to a step, which otherwise takes 10 ms. */
  readonly extraMs: number;
}

/** Decodes on a clock of its own, and gives the speed-up over plain decoding. */
function simulation(): (conditions: Conditions, count: number) => Promise<number> {
  let [now, draws] = [0, 0];
  const tuner = new DraftTuner(() => now);
  return async ({ chance, extraMs }, count) => {
    const drafter = tuner.tuned((_, most) => new Array(most).fill(0));
    const [start, tokens] = [now, [0]];
    while (tokens.length <= count) {
      const { length } = tokens.length < (drafter.idleUntil ?? 0) ? [] : await drafter(tokens, 31);
      now += 10 + length * extraMs;
      tokens.push(0);
      for (let right = 0; right < length && mix(++draws) / 2 ** 32 < chance; right++) tokens.push(0);
    }
    return (10 * (tokens.length - 1)) / (now - start);
  };
}

test.each([
  // The best fixed lengths are 7 and 2.
  [{ chance: 0.9, extraMs: 1 }, 3.35],
  [{ chance: 0.6, extraMs: 2 }, 1.4],
])("with %j the gain is near the best, which is %d", async (conditions, best) => {
  expect(await simulation()(conditions, 2000)).toBeGreaterThan(0.88 * best);
});

test.each([
  { chance: 0, extraMs: 3 },
  { chance: 0.9, extraMs: 12 },
])("with %j drafts do not pay, and cost little", async (conditions) => {
  expect(await simulation()(conditions, 2000)).toBeGreaterThan(0.95);
});

test("drafting comes back for a later request where it pays", async () => {
  const decode = simulation();
  await decode({ chance: 0, extraMs: 1 }, 300);
  expect(await decode({ chance: 0.9, extraMs: 1 }, 3000)).toBeGreaterThan(2);
});

test("steps run ahead of an idle drafter, which is then asked with every token known", async () => {
  const { engine, gpu } = await rig();
  const { tokens: expected } = await drain(engine.generate([1, 2], { maxTokens: 40 }));
  const asked: number[] = [];
  const drafter: Drafter = ({ length }) => {
    asked.push(length);
    if (asked.length > 1) return expected.slice(length - 2, length + 1);
    drafter.idleUntil = 20;
    return [];
  };
  gpu.steps.length = 0;
  expect((await drain(engine.generate([1, 2], { maxTokens: 40, speculate: drafter }))).tokens).toEqual(expected);
  expect(asked[1]).toBeGreaterThan(20);
  expect(asked[2] - asked[1]).toBe(4);
  expect(gpu.steps.filter(({ spans }) => spans[0].tokens[0] < 0).length).toBeGreaterThan(10);
});
