import fc from "fast-check";
import { expect, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { type Engine, type GenerateOptions, GpuError } from "../src/index.js";
import { drain, type RigOptions, rig } from "./support/rig.js";
import { failing, generate } from "./support/tampering.js";
import { GREEDY, randomTokens, tinyModel } from "./support/tiny-model.js";

const model = tinyModel({ width: 16, hidden: 16, layers: 1, heads: 2, kvHeads: 1, headDim: 8, recurrent: true });
const sampling = { ...GREEDY, temperature: 1, seed: 5 };

async function engineWith(options: RigOptions = {}): Promise<Engine> {
  return (await rig({ model, context: 256, gpu: { stepRows: { tokens: 16, outputs: 8 } }, ...options })).engine;
}

/** The tokens, and how many of the prompt's were not computed. */
async function run(engine: Engine, prompt: readonly number[], options: GenerateOptions): Promise<[number[], number]> {
  const stream = engine.generate(prompt, { sampling, ...options });
  const tokens: number[] = [];
  for (;;) {
    const next = await stream.next();
    if (next.done) return [tokens, next.value.cachedTokens];
    tokens.push(next.value);
  }
}

const pristine = await engineWith();

async function solo(prompt: readonly number[], options: GenerateOptions): Promise<number[]> {
  return (await drain(pristine.generate(prompt, { sampling, reusePrefix: false, ...options }))).tokens;
}

test("a second turn computes only its new tokens", async () => {
  const engine = await engineWith();
  const prompt = randomTokens(45);
  const [answer] = await run(engine, prompt, { maxTokens: 6 });
  const next = [...prompt, ...answer, 1, 2, 3];
  expect(await run(engine, next, { maxTokens: 8 })).toEqual([await solo(next, { maxTokens: 8 }), 50]);
});

test("a turn that rewrites the last one goes on from a snapshot, again and again", async () => {
  const engine = await engineWith();
  const prompt = randomTokens(75);
  await run(engine, prompt, { maxTokens: 30 });
  for (const ending of [1, 2, 3]) {
    const next = [...prompt.slice(0, -2), ending, ending];
    expect(await run(engine, next, { maxTokens: 8 })).toEqual([await solo(next, { maxTokens: 8 }), 64]);
  }
});

test("cached pages are not used without the state that goes with them", async () => {
  const engine = await engineWith();
  const prompt = randomTokens(110);
  await run(engine, prompt, { maxTokens: 2 });
  const next = [...prompt.slice(0, 70), 1, 2];
  expect(await run(engine, next, { maxTokens: 8 })).toEqual([await solo(next, { maxTokens: 8 }), 0]);
});

test("a state that steps in flight took past a stop token is not used", async () => {
  const engine = await engineWith();
  const prompt = randomTokens(28);
  const all = await solo(prompt, { maxTokens: 20 });
  const stop = all.findIndex((token, index) => index > 8 && all.indexOf(token) === index);
  await run(engine, prompt, { stopTokens: [all[stop]] });
  const next = [...prompt, ...all.slice(0, stop + 1), 1, 2, 3, 4, 5];
  expect(await run(engine, next, { maxTokens: 8 })).toEqual([await solo(next, { maxTokens: 8 }), 32]);
});

test("a device lost in mid-stream changes no token", async () => {
  const onStep = (index: number): Promise<never> | undefined =>
    index === 9 ? Promise.reject(new GpuError("lost", "Injected.")) : undefined;
  const engine = await engineWith({ gpu: { onStep } });
  const [tokens] = await run(engine, randomTokens(40), { maxTokens: 16 });
  expect([tokens, engine.backend]).toEqual([await solo(randomTokens(40), { maxTokens: 16 }), "cpu"]);
});

test("requests that share prefixes and evict each other give their solo tokens", async () => {
  const request = fc.record({ length: fc.integer({ min: 1, max: 80 }), maxTokens: fc.integer({ min: 1, max: 20 }) });
  const waves = fc.array(fc.array(request, { minLength: 1, maxLength: 4 }), { minLength: 2, maxLength: 3 });
  const holds = fc.asyncProperty(waves, async (each) => {
    const engine = await engineWith({ context: 128 });
    for (const wave of each) {
      const found = wave.map(
        async ({ length, maxTokens }) => (await run(engine, randomTokens(length), { maxTokens }))[0],
      );
      const expected = wave.map(({ length, maxTokens }) => solo(randomTokens(length), { maxTokens }));
      expect(await Promise.all(found)).toEqual(await Promise.all(expected));
    }
  });
  await fc.assert(holds, { numRuns: 12 });
});

test("maxMemory counts the states", async () => {
  await expect(engineWith({ maxMemory: 1000 })).rejects.toThrow(/state [\d.]+ MB/);
});

describeGpu("on WebGPU", () => {
  test("a device destroyed in mid-stream changes no token", async () => {
    const request = { prompts: [[1], [2], [3]], maxTokens: 24, check: false };
    const { streams } = await generate(model, { ...request, backend: "reference" });
    const healthy = await failing();
    expect(await generate(model, { ...request, gpu: healthy.gpu })).toMatchObject({ streams, backend: "gpu" });
    const { gpu } = await failing("lost", healthy.chances.lost - 12);
    const events = [{ op: "step", cause: { fault: "lost" } }];
    expect(await generate(model, { ...request, gpu })).toMatchObject({ streams, backend: "cpu", events });
  });
});
