import { describe, expect, test, vi } from "vitest";
import { LAST_SAMPLED } from "../src/backend/backend.js";
import { chooseToken } from "../src/backend/sampler.js";
import type { Ranking } from "../src/backend/survey.js";
import { GpuError } from "../src/base/errors.js";
import type { Engine, GenerateOptions } from "../src/index.js";
import { drain, microModel, pause, rig, rowsOf } from "./support/rig.js";
import { GREEDY, randomTokens } from "./support/tiny-model.js";

const sampling = { ...GREEDY, temperature: 1, seed: 5 };

async function tokensOf(engine: Engine, prompt: readonly number[], options: GenerateOptions): Promise<number[]> {
  return (await drain(engine.generate(prompt, { sampling, ...options }))).tokens;
}

async function solo(prompt: readonly number[], maxTokens: number): Promise<number[]> {
  return tokensOf((await rig()).engine, prompt, { maxTokens });
}

describe("generating", () => {
  test("each token is sampled from the logits that evaluate gives for its row", async () => {
    const { engine } = await rig();
    const prompt = randomTokens(30);
    const tokens = await tokensOf(engine, prompt, { maxTokens: 12 });
    const chosen: number[] = [];
    for await (const { position, rows, values } of engine.evaluate([...prompt, ...tokens], { chunk: 5 })) {
      expect(rows).toBeLessThanOrEqual(5);
      for (let row = 0; row < rows; row++) {
        const logits = values.logits.subarray(row * microModel.vocabulary, (row + 1) * microModel.vocabulary);
        chosen.push(chooseToken(logits, sampling, position + row));
      }
    }
    expect(tokens).toEqual(chosen.slice(29, 41));
  });

  test("steps run ahead on the device's own tokens, but never past maxTokens", async () => {
    const underWay: number[] = [];
    const onStep = (index: number): void => void underWay.push(gpu.steps.length - index);
    const { engine, gpu } = await rig({ gpu: { onStep } });
    await tokensOf(engine, [1, 2, 3], { maxTokens: 10 });
    expect([underWay[0], Math.max(...underWay)]).toEqual([4, 4]);
    expect(gpu.steps.slice(1).map(({ spans }) => spans[0].tokens)).toEqual(Array(9).fill([LAST_SAMPLED]));
  });

  test.each([Infinity, 3])(
    "biases, and penalties over a window of %d, are the same on the backend, two steps ahead, as on the host",
    async (window) => {
      const underWay: number[] = [];
      const { engine, gpu } = await rig({ gpu: { onStep: (index) => void underWay.push(gpu.steps.length - index) } });
      const run = async (options: GenerateOptions) => {
        const seen: number[][] = [];
        const onToken = (token: number, { logit, logSum }: Ranking): void => void seen.push([token, logit, logSum]);
        const steering = { logprobs: { count: 2, onToken }, biases: new Map([[7, 2.5]]) };
        const penalties = { repetition: 0.5, presence: -1, frequency: -0.5, window };
        return {
          tokens: await tokensOf(engine, [1, 2, 3], { maxTokens: 20, penalties, ...steering, ...options }),
          seen,
        };
      };
      const onBackend = await run({});
      expect(Math.max(...underWay)).toBe(2);
      expect(onBackend.seen.map(([token]) => token)).toEqual(onBackend.tokens);
      expect(onBackend.tokens).not.toEqual(await solo([1, 2, 3], 20));
      expect(await run({ adjust() {} })).toEqual(onBackend);
      expect(await run({ speculate: true })).toEqual(onBackend);
    },
  );

  test("a stop token ends the stream unseen", async () => {
    const all = await solo([1, 2, 3], 10);
    const stream = (await rig()).engine.generate([1, 2, 3], { sampling, stopTokens: [all[5]] });
    expect(await drain(stream)).toMatchObject({ tokens: all.slice(0, all.indexOf(all[5])), finishReason: "stop" });
  });

  test("adjust sees every token so far, and decides the next", async () => {
    const { engine } = await rig();
    const adjust = (logits: Float32Array, tokens: readonly number[]): void => {
      logits[tokens.reduce((a, b) => a + b)] = 1000;
    };
    expect(await tokensOf(engine, [1, 2], { maxTokens: 4, adjust })).toEqual([3, 6, 12, 24]);
    expect(await tokensOf(engine, [1, 2], { maxTokens: 9, adjust: () => {} })).toEqual(await solo([1, 2], 9));
  });

  test("a failing adjust fails only its own request", async () => {
    const { engine } = await rig();
    const [masked, other] = await Promise.allSettled([
      tokensOf(engine, [1], { adjust: (logits) => logits.fill(Number.NEGATIVE_INFINITY) }),
      tokensOf(engine, [2], { maxTokens: 5 }),
    ]);
    expect(masked).toMatchObject({ reason: { code: "invalid-input" } });
    expect(other).toMatchObject({ value: await solo([2], 5) });
  });

  test("a consumer that stops reading stops the work, and holds nobody up", async () => {
    const { engine, gpu } = await rig({ context: 64 });
    const stalled = engine.generate([1], { sampling, maxTokens: 40 });
    const first = await stalled.next();
    await vi.waitUntil(() => gpu.steps.length >= 17);
    await pause(20);
    expect(gpu.steps).toHaveLength(17);
    expect(await tokensOf(engine, randomTokens(60), { maxTokens: 3 })).toEqual(await solo(randomTokens(60), 3));
    expect([first.value, ...(await drain(stalled)).tokens]).toEqual(await solo([1], 40));
  });

  test("a stream goes on while another's prompt is computed", async () => {
    const { engine, gpu } = await rig({ context: 256 });
    await Promise.all([
      tokensOf(engine, [1], { maxTokens: 40 }),
      tokensOf(engine, randomTokens(100), { maxTokens: 1 }),
    ]);
    const pieces = gpu.steps.filter(({ spans }) => spans.some((span) => span.tokens.length > 1));
    expect(pieces.map(({ spans }) => spans.length)).toEqual([2, 2, 2, 2, 2]);
  });
});

describe("input", () => {
  test("a context of 32 takes prompts of 1 to 32 tokens", async () => {
    const { engine } = await rig({ context: 32 });
    await expect(tokensOf(engine, randomTokens(33), {})).rejects.toMatchObject({
      code: "context-exceeded",
      message: expect.stringMatching(/33.*32/),
    });
    await expect(tokensOf(engine, [], {})).rejects.toMatchObject({ code: "invalid-input" });
    expect(await tokensOf(engine, randomTokens(31), {})).toEqual(await solo(randomTokens(31), 2));
    const full = await drain(engine.generate(randomTokens(32), { sampling }));
    expect(full).toMatchObject({ tokens: await solo(randomTokens(32), 1), finishReason: "length" });
  });

  test("bad tokens and settings never reach a backend", async () => {
    const { engine, gpu } = await rig();
    const refused = [
      ...[-1, 97, 1.5, Number.NaN].flatMap((token) => [engine.generate([1, token]), engine.evaluate([token])]),
      engine.generate([1], { maxTokens: -1 }),
      engine.generate([1], { sampling: { ...GREEDY, temperature: Number.NaN } }),
      engine.evaluate([1], { chunk: 0 }),
      engine.evaluate([1], { read: ["token"] }),
    ];
    for (const stream of refused) await expect(stream.next()).rejects.toMatchObject({ code: "invalid-input" });
    expect(gpu.steps).toEqual([]);
  });

  test("maxMemory refuses before a weight is read", async () => {
    const read = vi.fn(microModel.read);
    await expect(rig({ model: { ...microModel, read }, maxMemory: 20_000 })).rejects.toMatchObject({
      code: "out-of-memory",
      message: expect.stringContaining("maxMemory"),
    });
    expect(read).not.toHaveBeenCalled();
  });
});

describe("leaving early", () => {
  const reason = new Error("enough");

  test.each(["before the start", "in the queue", "in the prompt", "after token 3"])("abort %s", async (when) => {
    const controller = new AbortController();
    const abortIf = (now: string): void => void (when === now && controller.abort(reason));
    const { engine, gpu } = await rig({ gpu: { onStep: () => abortIf("in the prompt") } });
    abortIf("before the start");
    const ahead = when === "in the queue" && drain(engine.generate(randomTokens(120, 2)), () => abortIf(when));
    let count = 0;
    const aborted = drain(engine.generate(randomTokens(100), { signal: controller.signal }), (seen) => {
      count = seen;
      if (seen === 3) abortIf("after token 3");
    });
    await expect(aborted).rejects.toBe(reason);
    await ahead;
    expect(count).toBe(when === "after token 3" ? 3 : 0);
    if (when === "in the prompt") expect(gpu.steps).toHaveLength(1);
    // This needs every page.
    expect(await tokensOf(engine, randomTokens(125, 3), {})).toEqual(await solo(randomTokens(125, 3), 4));
  });

  test("dispose fails the requests under way and those to come", async () => {
    const { engine, gpu } = await rig();
    await expect(drain(engine.generate([1]), () => engine.dispose())).rejects.toMatchObject({ code: "disposed" });
    await expect(engine.generate([1]).next()).rejects.toMatchObject({ code: "disposed" });
    expect(gpu.resident.size).toBe(0);
  });
});

describe("a choice that takes time", () => {
  test("is made once for each token, through a lost device, and changes none", async () => {
    const onStep = (index: number): Promise<never> | undefined =>
      index === 6 ? Promise.reject(new GpuError("lost", "Injected.")) : undefined;
    const { engine } = await rig({ gpu: { onStep } });
    const chosen: number[] = [];
    async function choose(_logits: Float32Array, sample: () => number): Promise<number> {
      await pause(1);
      chosen.push(sample());
      return sample();
    }
    const expected = await solo([1, 2], 12);
    const streams = [{ choose }, {}].map((options) => tokensOf(engine, [1, 2], { ...options, maxTokens: 12 }));
    expect(await Promise.all(streams)).toEqual([expected, expected]);
    expect([chosen, engine.backend]).toEqual([expected, "cpu"]);
  });

  test("holds up no other request, and frees its pages if it fails", async () => {
    const { engine } = await rig();
    let fail = (_reason: Error): void => {};
    const never = new Promise<number>((_resolve, reject) => {
      fail = reject;
    });
    const stuck = tokensOf(engine, [3], { choose: () => never });
    expect(await tokensOf(engine, [1, 2], { maxTokens: 8 })).toEqual(await solo([1, 2], 8));
    expect(engine.occupancy).toMatchObject({ running: 1, pagesUsed: 1 });
    fail(new Error("No choice."));
    await expect(stuck).rejects.toThrow("No choice.");
    expect(engine.occupancy).toMatchObject({ running: 0, pagesUsed: 0 });
  });
});

describe("prefixes", () => {
  test("a second turn computes only what is new", async () => {
    const { engine, gpu } = await rig();
    const prompt = randomTokens(40);
    const turn = [...prompt, ...(await tokensOf(engine, prompt, { maxTokens: 10 })), 1, 2, 3];
    gpu.steps.length = 0;
    const second = await drain(engine.generate(turn, { sampling, maxTokens: 1 }));
    expect(second).toMatchObject({ cachedTokens: 49, tokens: await solo(turn, 1) });
    expect(rowsOf(gpu.steps)).toBe(4);
  });

  test("so does a turn after a break, though steps had run ahead into another page", async () => {
    const { engine } = await rig();
    const turn = randomTokens(25);
    for await (const token of engine.generate(turn, { sampling })) {
      await pause(10);
      if (turn.push(token) === 29) break;
    }
    expect(await drain(engine.generate([...turn, 1], { maxTokens: 1 }))).toMatchObject({ cachedTokens: 29 });
  });

  test("so does a turn whose template has rewritten a long answer", async () => {
    const { engine } = await rig();
    const prompt = randomTokens(45);
    await tokensOf(engine, prompt, { maxTokens: 60 });
    const turn = [...prompt.slice(0, -2), ...randomTokens(30, 7)];
    const second = await drain(engine.generate(turn, { sampling, maxTokens: 40 }));
    expect(second).toMatchObject({ cachedTokens: 43, tokens: await solo(turn, 40) });
  });

  test("the same prompt again leaves the first answer cached", async () => {
    const { engine } = await rig({ cacheTokens: 256 });
    const prompt = randomTokens(45);
    const answer = await tokensOf(engine, prompt, { maxTokens: 60 });
    await tokensOf(engine, prompt, { maxTokens: 1 });
    const turn = engine.generate([...prompt, ...answer, 1], { maxTokens: 1 });
    expect(await drain(turn)).toMatchObject({ cachedTokens: 104 });
  });

  test("requests at the same time share whole pages", async () => {
    const { engine } = await rig({ cacheTokens: 256 });
    const prompts = [1, 2, 3].map((last) => [...randomTokens(80), last]);
    const results = await Promise.all(prompts.map((prompt) => drain(engine.generate(prompt, { maxTokens: 8 }))));
    expect(results.map((result) => result.cachedTokens)).toEqual([0, 64, 64]);
  });

  test("a prompt that shares only its first tokens does not cost a conversation its cache", async () => {
    const { engine } = await rig();
    await tokensOf(engine, randomTokens(70), { maxTokens: 1 });
    await tokensOf(engine, [...randomTokens(3), 0, 0], { maxTokens: 1 });
    expect(await drain(engine.generate(randomTokens(75), { maxTokens: 1 }))).toMatchObject({ cachedTokens: 70 });
  });

  test("without reuse, every request is computed whole, in the lowest pages", async () => {
    const { engine, gpu } = await rig();
    for (let run = 0; run < 3; run++) await tokensOf(engine, randomTokens(40), { maxTokens: 1, reusePrefix: false });
    expect(rowsOf(gpu.steps)).toBe(120);
    expect(new Set(gpu.steps.flatMap(({ spans }) => spans[0].pages))).toEqual(new Set([0, 1]));
  });
});
