import fc from "fast-check";
import { expect, test } from "vitest";
import type { Engine, GenerateOptions } from "../src/index.js";
import { drain, rig } from "./support/rig.js";
import { GREEDY, randomTokens } from "./support/tiny-model.js";

const sampling = { ...GREEDY, temperature: 1, seed: 5 };

async function tokensOf(engine: Engine, prompt: readonly number[], options: GenerateOptions): Promise<number[]> {
  return (await drain(engine.generate(prompt, { sampling, ...options }))).tokens;
}

/** Starts requests, and notes the order in which they end. */
function race(engine: Engine) {
  const ended: string[] = [];
  const start = (name: string, prompt: number[], options: GenerateOptions) =>
    tokensOf(engine, prompt, options).finally(() => ended.push(name));
  return { ended, start };
}

test("a small request passes a long prompt that waits for pages", async () => {
  const { ended, start } = race((await rig()).engine);
  await Promise.all([
    start("running", [1], { maxTokens: 60 }),
    start("long", randomTokens(120), { maxTokens: 1 }),
    start("small", randomTokens(20, 2), { maxTokens: 2 }),
  ]);
  expect(ended).toEqual(["small", "running", "long"]);
});

test("a small request passes a long prompt in the middle of its prefill", async () => {
  const { ended, start } = race((await rig({ cacheTokens: 256 })).engine);
  await Promise.all([start("long", randomTokens(120), { maxTokens: 1 }), start("small", [1, 2], { maxTokens: 1 })]);
  expect(ended).toEqual(["small", "long"]);
});

test("the long prompt runs once those before it end, however many have passed it", async () => {
  const { engine } = await rig();
  const { ended, start } = race(engine);
  const [, , ...passed] = await Promise.all([
    start("running", [1], { maxTokens: 20 }),
    start("long", randomTokens(120), { maxTokens: 1 }),
    ...[2, 3].map((token) => start("passed", [token], { maxTokens: 50 })),
  ]);
  expect(ended).toEqual(["running", "long", "passed", "passed"]);
  expect(passed[1]).toEqual(await tokensOf(engine, [3], { maxTokens: 50 }));
});

test("a caller with many requests takes turns with one who comes later", async () => {
  const { engine } = await rig({ cacheTokens: 1024 });
  const { ended, start } = race(engine);
  const { signal } = new AbortController();
  const many = Array.from({ length: 12 }, () => start("many", [1], { maxTokens: 30, signal }));
  await drain(engine.generate([1], { maxTokens: 3 }));
  await start("small", [2, 3], { maxTokens: 2 });
  expect(ended).toEqual(["small"]);
  expect(new Set((await Promise.all(many)).map(String)).size).toBe(1);
});

test("whatever the mix of callers and lengths, each request ends with its solo tokens", async () => {
  const [{ engine }, { engine: alone }] = await Promise.all([rig(), rig()]);
  const signals = [undefined, new AbortController().signal, new AbortController().signal];
  const request = fc.record({
    length: fc.oneof(fc.integer({ min: 1, max: 8 }), fc.integer({ min: 30, max: 110 })),
    maxTokens: fc.integer({ min: 1, max: 18 }),
    caller: fc.nat(2),
  });
  const check = fc.asyncProperty(fc.array(request, { minLength: 4, maxLength: 12 }), async (requests) => {
    const run = (on: Engine, { length, maxTokens, caller }: (typeof requests)[number]) =>
      tokensOf(on, randomTokens(length, length % 3), { maxTokens, signal: signals[caller] });
    const together = await Promise.all(requests.map((each) => run(engine, each)));
    for (const [index, each] of requests.entries()) expect(together[index]).toEqual(await run(alone, each));
    expect(engine.occupancy).toMatchObject({ running: 0, waiting: 0, pagesUsed: 0 });
  });
  await fc.assert(check, { numRuns: 6 });
});
