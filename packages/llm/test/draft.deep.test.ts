import { describe, expect, onTestFinished, test, vi } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { Engine } from "../../executor/src/engine/engine.js";
import { type GenerateOptions, type LoadOptions, loadModel, type Model } from "../src/index.js";

const LLAMA = golden("models/llama");
const QUIET = { backend: "cpu", threads: 1, onNotice() {} } satisfies LoadOptions;
const PROMPT = Array.from({ length: 12 }, (_, index) => 5 + 7 * index);

async function load(options: LoadOptions, source = LLAMA): Promise<Model> {
  const model = await loadModel(source, { ...QUIET, ...options });
  onTestFinished(() => model.dispose());
  return model;
}

async function tokensOf(model: Model, options: GenerateOptions = {}): Promise<number[]> {
  const tokens: number[] = [];
  for await (const { token } of model.generate(PROMPT, { maxTokens: 40, ignoreEos: true, ...options }))
    tokens.push(token);
  return tokens;
}

/** Puts `draft` in place of each run of the draft model, which alone is given no stop tokens. */
function onDraft(draft: (run: () => ReturnType<Engine["generate"]>) => ReturnType<Engine["generate"]>): void {
  const { generate } = Engine.prototype;
  const spy = vi.spyOn(Engine.prototype, "generate").mockImplementation(function (this: Engine, prompt, options) {
    const run = (): ReturnType<Engine["generate"]> => generate.call(this, prompt, options);
    return options?.stopTokens ? run() : draft(run);
  });
  onTestFinished(() => spy.mockRestore());
}

async function expectSameAnswer(options: GenerateOptions, setup: LoadOptions = {}): Promise<void> {
  let drafts = 0;
  onDraft((run) => {
    drafts++;
    return run();
  });
  const model = await load({ draft: `${LLAMA}/model.gguf`, ...setup });
  const plain = await tokensOf(model, { ...options, speculate: false });
  expect(drafts).toBe(0);
  // It is as large as the model, so it could not pay.
  expect(await tokensOf(model, options)).toEqual(plain);
  expect(drafts).toBe(0);
  const always = { ...options, speculate: true };
  expect(await Promise.all([tokensOf(model, always), tokensOf(model, always)])).toEqual([plain, plain]);
  expect(drafts).toBeGreaterThan(0);
}

test.each<GenerateOptions>([
  { temperature: 1, topK: 20, seed: 3 },
  { repetitionPenalty: 1.5, presencePenalty: 1, logprobs: 2 },
  { schema: { type: "array", items: { type: "boolean" }, minItems: 20 } },
])("a draft model changes no token with %j", (options) => expectSameAnswer(options));

test("a draft model that fails is left out, and says so once", async () => {
  const onNotice = vi.fn();
  const model = await load({ draft: LLAMA, onNotice });
  onNotice.mockClear();
  onDraft(() => {
    throw new Error("Injected.");
  });
  const plain = await tokensOf(model, { speculate: false });
  const always = { speculate: true };
  expect([await tokensOf(model, always), await tokensOf(model, always)]).toEqual([plain, plain]);
  expect(onNotice.mock.calls).toEqual([[expect.stringMatching(/draft model failed.*Injected/)]]);
});

test("a draft model counts towards the memory", async () => {
  const { memoryBytes } = await load({});
  expect((await load({ draft: LLAMA, maxMemory: 2 * memoryBytes })).memoryBytes).toBe(2 * memoryBytes);
  await expect(load({ draft: LLAMA, maxMemory: 1.5 * memoryBytes })).rejects.toMatchObject({ code: "out-of-memory" });
});

describe("a draft model is refused", () => {
  test.each([
    ["with another tokenizer", "gemma3", /The draft model (has|gives) \d+.*Fix: /],
    ["that embeds", "bert", /does not generate text.*Fix: /],
  ])("%s", (_, name, message) => expect(load({ draft: golden(`models/${name}`) })).rejects.toThrow(message));
});

describeGpu("on the GPU", () => {
  test("a draft model changes no token", () =>
    expectSameAnswer({}, { backend: "gpu", numerics: "exact", fallback: false, check: false }));
});
