import { describe, expect, onTestFinished, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { LAST_SAMPLED } from "../src/backend/backend.js";
import { applyMask } from "../src/backend/steering.js";
import type { Ranking } from "../src/backend/survey.js";
import { GpuError } from "../src/base/errors.js";
import { mix } from "../src/base/gumbel.js";
import type { Steering } from "../src/engine/picker.js";
import { type Engine, Executor, type GenerateOptions } from "../src/index.js";
import { drain, microModel, type RigOptions, rig } from "./support/rig.js";
import { GREEDY, randomTokens, tinyModel } from "./support/tiny-model.js";

const SMALL = { width: 16, hidden: 16, layers: 1, heads: 2, kvHeads: 1, headDim: 8 };

/** What it allows depends on every token so far. It masks every `masks`-th token's guess, or none. */
function rule(masks: number): Steering {
  let [history, length] = [0, 0];
  const bits = (): Uint32Array => new Uint32Array(4).map((_, word) => mix(history + word) | mix(history - word - 1));
  const allows = (token: number): boolean => ((bits()[token >> 5] >>> token) & 1) === 1;
  function take(token: number): number {
    [history, length] = [mix(history + token), length + 1];
    return token;
  }
  return {
    choose(logits, sample) {
      applyMask(logits, bits());
      return take(sample());
    },
    guide: {
      get isMasking() {
        return length % (2 * masks) < 2;
      },
      mask: () => (length % masks === 0 ? { allowed: bits() } : undefined),
      confirm: ({ sampled }) => (allows(sampled) ? take(sampled) : undefined),
    },
  };
}

async function answer(engine: Engine, prompt: readonly number[], masks: number, options: GenerateOptions = {}) {
  const logprobs: number[] = [];
  const onToken = (_token: number, { logit, logSum }: Ranking): void => void logprobs.push(logit - logSum);
  const sampling = { ...GREEDY, temperature: 1, seed: prompt.length };
  const request = { sampling, maxTokens: 24, logprobs: { count: 1, onToken }, ...rule(masks), ...options };
  return { tokens: (await drain(engine.generate(prompt, request))).tokens, logprobs };
}

describe("guesses on the device", () => {
  test("run a step ahead and read no logits, so long as they are right", async () => {
    const { engine, gpu } = await rig({ gpu: { remote: true } });
    expect(await answer(engine, [1, 2, 3], 1)).toEqual(await answer((await rig()).engine, [1, 2, 3], 1));
    expect(gpu.steps.slice(1).map(({ spans }) => spans[0].tokens)).toEqual(Array(23).fill([LAST_SAMPLED]));
  });

  test("go back to whole steps, which keep their logits, once the masks stop", async () => {
    const { engine, gpu } = await rig({ gpu: { remote: true } });
    await answer(engine, [1, 2, 3], 100);
    expect(gpu.steps.slice(5).filter(({ keep }) => keep === undefined)).toEqual([]);
  });

  const models: [string, RigOptions["model"]][] = [
    ["a plain model", microModel],
    ["a recurrent one", tinyModel({ ...SMALL, recurrent: true })],
    ["a sliding window", tinyModel({ ...SMALL, windows: [3] })],
  ];
  test.each(models)("are undone when wrong, among other streams, and leave the cache right: %s", async (_, model) => {
    const penalties = { repetition: 2, presence: 1, frequency: 0, window: 9 };
    async function answers(remote: boolean) {
      const { engine, gpu } = await rig({ model, gpu: { remote } });
      const prompts = [20, 21, 3].map((length) => randomTokens(length, length));
      const first = await Promise.all([
        answer(engine, prompts[0], 3),
        answer(engine, prompts[1], Number.NaN, { penalties, speculate: (tokens) => tokens.slice(-2) }),
        answer(engine, prompts[2], 2, { penalties, choose: undefined }),
      ]);
      const fed = gpu.steps.flatMap(({ spans }) => spans.filter(({ survey, penalties }) => survey && !penalties));
      const next = await answer(engine, [...prompts[0], ...first[0].tokens, 5], 2, { maxTokens: 3 });
      return { all: [...first, next], repeated: fed.length - new Set(fed.map(({ position }) => position)).size };
    }
    const guessed = await answers(true);
    expect(guessed.all).toEqual((await answers(false)).all);
    expect(guessed.repeated).toBeGreaterThan(0);
  });

  test("go on on the CPU, whichever step the GPU fails at", async () => {
    const expected = await answer((await rig()).engine, [1, 2], 3, { maxTokens: 9 });
    for (let failing = 0; failing < 9; failing++) {
      const onStep = (index: number): void => {
        if (index === failing) throw new GpuError("lost", "Gone.");
      };
      const { engine } = await rig({ gpu: { remote: true, onStep } });
      expect(await answer(engine, [1, 2], 3, { maxTokens: 9 })).toEqual(expected);
      expect(engine.backend).toBe("cpu");
    }
  });
});

describeGpu("guesses on WebGPU", () => {
  test("give the host's answers, with masks and without, alone and together", async () => {
    const executor = await Executor.create({ backend: "gpu", onNotice() {} });
    onTestFinished(() => executor.dispose());
    const options = { numerics: "exact", context: 128, check: false, fallback: false, watchdogMs: 120_000 } as const;
    const engine = await executor.load(microModel.graph, microModel.read, options);
    const tokensOf = async (on: Engine) => {
      const together = await Promise.all([answer(on, [1, 2], 100), answer(on, [3], Number.NaN)]);
      return [...together, await answer(on, [4, 5, 6], 4)].map(({ tokens }) => tokens);
    };
    expect(await tokensOf(engine)).toEqual(await tokensOf((await rig()).engine));
  });
});
