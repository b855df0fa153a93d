import fc from "fast-check";
import { describe, expect, test } from "vitest";
import type { Step } from "../src/backend/backend.js";
import { plannedPages } from "../src/backend/pools.js";
import { memoryOf } from "../src/cascade/sizing.js";
import { Executor, type GenerateOptions, GpuError } from "../src/index.js";
import { drain, rig } from "./support/rig.js";
import { GREEDY, randomTokens, type TinyModel, tinyModel } from "./support/tiny-model.js";

const SHAPE = { vocabulary: 5, width: 8, hidden: 8, heads: 1, kvHeads: 1, headDim: 4 };
const sampling = { ...GREEDY, temperature: 1, seed: 3 };
const tokensOf = (count: number, seed = 1): number[] => randomTokens(count, seed, SHAPE.vocabulary);

/** The same model, with caches that keep every position. */
function unpooled(model: TinyModel): TinyModel {
  const nodes = model.graph.nodes.map((node) => ("keep" in node ? { ...node, keep: undefined } : node));
  return { ...model, graph: { ...model.graph, nodes } };
}

function highestPage(steps: readonly Step[], keep: number): number {
  return Math.max(...steps.flatMap(({ spans }) => spans.flatMap((span) => span.windowPages?.[keep] ?? [])));
}

describe("a layer with a sliding window", () => {
  const model = tinyModel({ ...SHAPE, layers: 2, windows: [8, 0] });

  test("takes the same memory at any context, and a pool only if that is smaller", async () => {
    const plans = await Promise.all(
      [96, 1024, 4096].map(async (context) => (await rig({ model, context })).engine.plan),
    );
    expect(plans.map(({ limits }) => limits.windows !== undefined)).toEqual([false, true, true]);
    // A position takes 32 bytes. The window's pool has a page for the window, and two for a step.
    expect(plans.map((plan) => memoryOf(plan).cache / 32)).toEqual([96 + 96, 1024 + 96, 4096 + 96]);
  });

  test("stays within its planned pages through a long request, whose prefix the next turn finds", async () => {
    const { engine, gpu } = await rig({ model, context: 512 });
    const prompt = tokensOf(300);
    const turn = [...prompt, ...(await drain(engine.generate(prompt, { sampling, maxTokens: 40 }))).tokens, 1];
    const second = await drain(engine.generate(turn, { sampling, maxTokens: 10 }));
    const fresh = (await rig({ model: unpooled(model), context: 512 })).engine;
    expect(second).toEqual({ ...(await drain(fresh.generate(turn, { sampling, maxTokens: 10 }))), cachedTokens: 339 });
    expect(highestPage(gpu.steps, 8)).toBe(2);
  });

  test("stays within them when a prompt goes on from the middle of a page", async () => {
    const { engine, gpu } = await rig({ model: tinyModel({ ...SHAPE, layers: 1, windows: [64] }), context: 512 });
    await drain(engine.generate(tokensOf(110), { maxTokens: 1 }));
    expect(await drain(engine.generate(tokensOf(400), { maxTokens: 40 }))).toMatchObject({ cachedTokens: 110 });
    expect(highestPage(gpu.steps, 64)).toBeLessThan(plannedPages(64, engine.plan.limits));
  });

  test("gives up a prefix whose window is gone, and from then on keeps the window where prompts part", async () => {
    const { engine } = await rig({ model, context: 1024 });
    const cached: number[] = [];
    for (const seed of [2, 3, 4, 5]) {
      const prompt = [...tokensOf(64), ...tokensOf(150, seed)];
      cached.push((await drain(engine.generate(prompt, { maxTokens: 1 }))).cachedTokens);
    }
    expect(cached).toEqual([0, 0, 64, 64]);
  });

  test("keeps the window at a prompt's end through a long answer, which the next turn may replace", async () => {
    const { engine } = await rig({ model, context: 1024, maxMemory: 1e9 });
    await drain(engine.generate(tokensOf(96), { sampling, maxTokens: 250 }));
    const turn = [...tokensOf(96), ...tokensOf(20, 9)];
    expect((await drain(engine.generate(turn, { maxTokens: 1 }))).cachedTokens).toBeGreaterThanOrEqual(96);
  });

  test("is planned for four requests under a limit on memory, or for one if that is all that fits", async () => {
    const planUnder = async (maxMemory?: number) => (await rig({ model, context: 1024, maxMemory })).engine.plan;
    const least = Object.values(memoryOf(await planUnder())).reduce((a, b) => a + b);
    expect([(await planUnder(1e9)).limits.windows, (await planUnder(least)).limits.windows]).toEqual([
      { 8: 6 },
      { 8: 3 },
    ]);
  });

  test("holds up none of many requests at once", async () => {
    const { engine, gpu } = await rig({ model, context: 512 });
    await Promise.all(
      [1, 2, 3, 4, 5, 6, 7, 8].map((seed) => drain(engine.generate(tokensOf(3, seed), { maxTokens: 9 }))),
    );
    expect(Math.max(...gpu.steps.map(({ spans }) => spans.length))).toBe(8);
  });

  test("gives the same logits on the CPU backend as with every position kept", async () => {
    const executor = Executor.cpuOnly({ onNotice() {} });
    const [pooled, whole] = await Promise.all(
      [model, unpooled(model)].map(async ({ graph, read }) => {
        const engine = await executor.load(graph, read, { context: 1024, threads: 1 });
        const logits: number[] = [];
        for await (const { values } of engine.evaluate(tokensOf(700))) logits.push(...values.logits);
        return { logits, windows: engine.plan.limits.windows };
      }),
    );
    await executor.dispose();
    expect([pooled.windows, whole.windows]).toEqual([{ 8: 32 }, undefined]);
    expect(pooled.logits).toEqual(whole.logits);
  });
});

test("any mix of requests, with shared prefixes, drafts, a fault and a full pool, gives each its own tokens", async () => {
  const request = fc.record({ shared: fc.nat(200), own: fc.nat(40), maxTokens: fc.nat(30), speculate: fc.boolean() });
  const setting = fc.record({
    recurrent: fc.boolean(),
    maxMemory: fc.constantFrom(undefined, 1e9),
    lostAt: fc.nat(80),
    waves: fc.array(fc.array(request, { minLength: 1, maxLength: 6 }), { minLength: 2, maxLength: 2 }),
  });
  const property = fc.asyncProperty(setting, async ({ recurrent, maxMemory, lostAt, waves }) => {
    const model = tinyModel({ ...SHAPE, layers: 2, windows: [3, 33], recurrent });
    const onStep = (index: number) =>
      index === lostAt ? Promise.reject(new GpuError("lost", "Injected.")) : undefined;
    const { engine } = await rig({ model, context: 640, maxMemory, gpu: { onStep } });
    const plain = (await rig({ model: unpooled(model), context: 640 })).engine;
    for (const wave of waves) {
      const run = async (on: typeof engine, options: GenerateOptions) => {
        const streams = wave.map(({ shared, own, ...rest }) =>
          on.generate([...tokensOf(shared + 1), ...tokensOf(own, own)], { sampling, ...rest, ...options }),
        );
        return (await Promise.all(streams.map((stream) => drain(stream)))).map(({ tokens }) => tokens);
      };
      const [found, expected] = await Promise.all([run(engine, {}), run(plain, { speculate: false })]);
      expect(found).toEqual(expected);
    }
    expect(engine.occupancy.pagesUsed).toBe(0);
  });
  await fc.assert(property, { seed: 1, numRuns: 3 });
});
