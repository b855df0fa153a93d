import { describe, expect, test } from "vitest";
import { Repeats } from "../src/engine/repeats.js";
import { type Adjust, type GenerateOptions, GpuError } from "../src/index.js";
import { drain, type RigOptions, rig } from "./support/rig.js";
import { GREEDY, randomTokens, tinyModel } from "./support/tiny-model.js";

test.each([
  [
    [1, 2, 3, 4, 5, 6, 7, 1, 2, 3],
    [4, 5, 6],
  ],
  [
    [1, 2, 3, 4, 5, 9, 2, 3, 4, 8, 1, 2, 3, 4],
    [5, 9, 2, 3],
  ],
  [
    [7, 1, 2, 1, 2, 1],
    [2, 1, 2],
  ],
  [[1, 2, 9, 1, 2], []],
  [[1], []],
])("after %j the guess is %j", (tokens, guess) => {
  const whole = new Repeats(tokens);
  expect(whole.draft(whole.length)).toEqual(guess);
});

describe.each([false, true])("with recurrent: %s", (recurrent) => {
  // With three tokens to choose from, many guesses are made, and they go wrong at every place.
  const model = tinyModel({
    vocabulary: 3,
    width: 16,
    hidden: 16,
    layers: 1,
    heads: 2,
    kvHeads: 1,
    headDim: 8,
    recurrent,
  });
  const stepRows = { tokens: 16, outputs: 8 };
  const prompts = [20, 9, 33].map((length) => randomTokens(length, length, 3));
  const sampling = { ...GREEDY, temperature: 0.7, seed: 3 };
  const adjust: Adjust = (logits, tokens) => {
    logits[tokens.length % 3] -= 1;
  };

  async function streams(options: GenerateOptions, setup: RigOptions = {}): Promise<[number[][], number]> {
    const { engine, gpu } = await rig({ model, ...setup, gpu: { stepRows, ...setup.gpu } });
    const found = await Promise.all(
      prompts.map((prompt) => drain(engine.generate(prompt, { maxTokens: 50, ...options }))),
    );
    const guessed = gpu.steps.flatMap(({ spans }) => spans).filter(({ outputs }) => outputs > 1);
    return [found.map(({ tokens }) => tokens), guessed.length];
  }

  test.each<GenerateOptions>([{}, { sampling }, { sampling, adjust }])(
    "requests that evict each other give the same tokens with %j",
    async (options) => {
      const [expected] = await streams(options);
      const [found, guessed] = await streams({ ...options, speculate: true });
      expect(found).toEqual(expected);
      expect(guessed).toBeGreaterThan(5);
    },
  );

  test("a second engine can draft, and its right drafts save steps", async () => {
    const helper = (await rig({ model })).engine;
    const drafter = async (tokens: readonly number[], most: number): Promise<number[]> =>
      (await drain(helper.generate(tokens, { sampling, maxTokens: Math.min(most, 4) }))).tokens;
    const { engine, gpu } = await rig({ model, gpu: { stepRows } });
    const drafted = await drain(engine.generate([1, 2], { sampling, maxTokens: 21, speculate: drafter }));
    expect(gpu.steps).toHaveLength(5);
    expect(drafted.tokens).toEqual((await drain(helper.generate([1, 2], { sampling, maxTokens: 21 }))).tokens);
  });

  test("a drafter that fails, or names no token, fails only its own request", async () => {
    const { engine } = await rig({ model });
    const drafters = [() => Promise.reject(new Error("No draft.")), async () => [3], async () => [0]];
    const outcomes = await Promise.allSettled(
      drafters.map((speculate) => drain(engine.generate([1, 2], { maxTokens: 9, speculate }))),
    );
    expect(outcomes).toMatchObject([
      { reason: { message: "No draft." } },
      { reason: { code: "invalid-input" } },
      { value: { tokens: (await drain(engine.generate([1, 2], { maxTokens: 9 }))).tokens } },
    ]);
  });

  test("a device lost among guesses changes no token", async () => {
    const onStep = (index: number): Promise<never> | undefined =>
      index === 20 ? Promise.reject(new GpuError("lost", "Injected.")) : undefined;
    const [found] = await streams({ sampling, speculate: true }, { gpu: { onStep } });
    expect(found).toEqual((await streams({ sampling }))[0]);
  });

  test("an answer that repeats the prompt takes few steps, and a stop among guesses leaves a sound prefix", async () => {
    const copy: Adjust = (logits, tokens) => {
      logits[tokens.length < 60 ? tokens.length % 2 : 2] += 100;
    };
    const { engine, gpu } = await rig({ model, gpu: { stepRows } });
    const prompt = [0, 1, 0, 1, 0, 1, 0, 1];
    const { tokens } = await drain(engine.generate(prompt, { adjust: copy, stopTokens: [2], speculate: true }));
    expect(tokens).toHaveLength(52);
    expect(gpu.steps.length).toBeLessThan(12);

    const next = [...prompt, ...tokens, 2, 2, 1];
    const cached = await drain(engine.generate(next, { sampling, maxTokens: 30 }));
    const fresh = await drain(engine.generate(next, { sampling, maxTokens: 30, reusePrefix: false }));
    expect(cached.tokens).toEqual(fresh.tokens);
  });
});
