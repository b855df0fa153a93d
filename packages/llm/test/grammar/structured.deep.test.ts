import { afterAll, describe, expect, expectTypeOf, it, onTestFinished } from "vitest";
import { z } from "zod";
import { golden } from "../../../../test/support/goldens.js";
import { describeGpu } from "../../../../test/support/gpu.js";
import { type ChatOptions, loadModel } from "../../src/index.js";
import { isValid } from "./judge.js";
import { SCHEMAS } from "./schemas.js";

const model = await loadModel(golden("models/qwen2"), {
  backend: "cpu",
  numerics: "exact",
  threads: 1,
  onNotice: () => {},
  cacheTokens: 4096,
});
afterAll(() => model.dispose());

const QUESTION = [{ role: "user", content: "the river" }];
const ask = <Output>(options: ChatOptions<Output>) => model.chat(QUESTION, options).collect();

describe("a model with random weights", () => {
  it.each(Object.entries(SCHEMAS))("writes valid values under ten seeds: %s", async (_name, schema) => {
    const results = await Promise.all(Array.from({ length: 10 }, (_, seed) => ask({ schema, seed, temperature: 1.5 })));
    for (const { text, object, finishReason } of results) {
      expect({ finishReason, valid: isValid(schema, text) }, text).toEqual({ finishReason: "stop", valid: true });
      expect(object).toEqual(JSON.parse(text));
    }
    expect(new Set(results.map(({ text }) => text)).size).toBeGreaterThan(1);
  });
});

describe("a schema", () => {
  const seeded = { schema: SCHEMAS.optional, temperature: 1, seed: 4 };

  it("from Zod types the object, and transforms it", async () => {
    const schema = z.object({ age: z.int().min(1).max(9), name: z.enum(["a", "bb"]).transform((name) => name.length) });
    const { object } = await ask({ schema });
    expectTypeOf(object).toEqualTypeOf<{ age: number; name: number } | undefined>();
    expect(object).toEqual({ age: expect.any(Number), name: expect.any(Number) });
  });

  it("reports a check that only code can make", async () => {
    const schema = z.boolean().refine(() => false, "never right");
    await expect(ask({ schema })).rejects.toMatchObject({
      code: "invalid-output",
      message: expect.stringContaining("never right"),
    });
  });

  it("gives no object when it is cut by length", async () => {
    const result = await ask({ schema: SCHEMAS.uuid, maxTokens: 5 });
    expect(result.finishReason).toBe("length");
    expect(result).not.toHaveProperty("object");
  });

  it("makes greedy sampling take the likeliest token that is allowed", async () => {
    const prompt = await model.tokenize("the river");
    const digits = await Promise.all([..."0123456789"].map(async (digit) => (await model.tokenize(digit))[0]));
    const allowed = [...digits, ...(await model.tokenize(" ")), ...(await model.tokenize("\n"))];
    let logits: Float32Array = new Float32Array();
    for await (logits of model.logits(prompt));
    const logitBias = Object.fromEntries(allowed.slice(10).map((token) => [token, -100]));
    const { object } = await model.generate(prompt, { schema: { enum: [...digits.keys()] }, logitBias }).collect();
    const scores = digits.map((token) => logits[token]);
    expect(object).toBe(scores.indexOf(Math.max(...scores)));
  });

  it.each([{ topK: 3 }, { topP: 0.6 }, { minP: 0.5 }])("samples under %j as if the mask came first", async (cut) => {
    const texts = await Promise.all(
      Array.from({ length: model.vocabularySize }, (_, token) => model.detokenize([token])),
    );
    const ban = (isBanned: (text: string) => boolean) =>
      Object.fromEntries(texts.flatMap((text, token) => (isBanned(text) ? [[token, -100]] : [])));
    const schema = { type: "boolean" };
    for (let seed = 0; seed < 10; seed++) {
      const options = { ...cut, seed, temperature: 2, maxTokens: 1 };
      const checked = await ask({ ...options, schema, logitBias: ban((text) => /^\s/.test(text)) });
      const masked = await ask({
        ...options,
        logitBias: ban((text) => !text || !["true", "false"].some((word) => word.startsWith(text))),
      });
      expect(checked.text).toBe(masked.text);
    }
  });

  it("does not lead a model whose choice is refused into a number that needs an exponent", async () => {
    const [[one], [zero]] = await Promise.all([model.tokenize("1"), model.tokenize("0")]);
    const schema = { type: "integer", minimum: 1, maximum: 10 };
    const [banned] = await model.tokenize("x");
    const { text } = await ask({ schema, logitBias: { [banned]: 100, [zero]: 60, [one]: 30 }, maxTokens: 30 });
    expect(text.trim()).toMatch(/^10(\.0*)?$/);
  });

  it("takes back such a start if the model does not finish it", async () => {
    const [[two], [zero]] = await Promise.all([model.tokenize("2"), model.tokenize("0")]);
    const options = { logitBias: { [two]: 100, [zero]: 50 }, maxTokens: 40 };
    const { text, object } = await ask({ ...options, schema: { const: 0.22 } });
    expect([text.trim(), object]).toEqual(["0.22", 0.22]);
  });

  it("does not lead a model whose choice is refused into a run of white space", async () => {
    const [[banned], [blank]] = await Promise.all([model.tokenize("x"), model.tokenize(" ")]);
    const { text } = await ask({ schema: { const: [true] }, logitBias: { [banned]: 100, [blank]: 50 } });
    expect(text).toBe(" [ true ] ");
  });

  it("does not lead a model into needless escapes", async () => {
    const [[banned], [backslash]] = await Promise.all([model.tokenize("x"), model.tokenize("\\")]);
    const { text } = await ask({ schema: { const: "a\nb" }, logitBias: { [banned]: 100, [backslash]: 50 } });
    expect(text.trim()).toMatch(/^"a\\(n|u000a)b"$/i);
  });

  it("is never cut by a stop string, which counts after its value", async () => {
    const [lineFeed] = await model.tokenize("\n");
    const options = { schema: { const: { a: "}" } }, logitBias: { [lineFeed]: 100 }, stop: ["}", "\n\n"] };
    const { text, object, finishReason } = await ask(options);
    expect([text.at(-1), object, finishReason]).toEqual(["}", { a: "}" }, "stop"]);
  });

  it("gives the same text again, with guesses, and among other requests", async () => {
    const { text } = await ask(seeded);
    const [again, guessing] = await Promise.all([
      ask(seeded),
      ask({ ...seeded, speculate: true }),
      ask({ maxTokens: 9 }),
    ]);
    expect([again.text, guessing.text]).toEqual([text, text]);
  });

  it("applies after the reasoning", async () => {
    const chatTemplate = "{{ messages[0].content }}<think>\n";
    const [letter] = await model.tokenize("a");
    const musing = await ask({ schema: { type: "null" }, chatTemplate, logitBias: { [letter]: 100 }, maxTokens: 4 });
    expect(musing).toMatchObject({ reasoning: "aaaa", text: "", finishReason: "length" });
    expect(await ask({ schema: { type: "null" }, chatTemplate, thinking: false })).toMatchObject({ object: null });
  });

  it("that would take minutes fails at a limit, while others go on", async () => {
    let settled = false;
    const slow = ask({ schema: { pattern: "^(a{1,90}){1,90}$", allOf: Array(40).fill({ anyOf: [{}, {}] }) } });
    const failure = slow
      .catch((error) => error)
      .finally(() => {
        settled = true;
      });
    const { finishReason } = await ask(seeded);
    expect({ finishReason, settled }).toEqual({ finishReason: "stop", settled: false });
    expect(await failure).toMatchObject({ code: "bad-schema", message: expect.stringContaining("limit of") });
    expect((await ask(seeded)).finishReason).toBe("stop");
  });

  it("frees its pages on an abort, whether it is compiling or writing", async () => {
    const schema = { type: "string", minLength: 60 };
    const early = new AbortController();
    const compiling = ask({ schema, signal: early.signal });
    setImmediate(() => early.abort());
    await expect(compiling).rejects.toMatchObject({ name: "AbortError" });

    const late = new AbortController();
    const writing = model.chat(QUESTION, { ...seeded, schema, signal: late.signal });
    await writing.next();
    late.abort();
    await expect(writing.next()).rejects.toMatchObject({ name: "AbortError" });
    expect(model.occupancy).toMatchObject({ running: 0, waiting: 0, pagesUsed: 0 });
  });

  it.each([
    [{ schema: "{}" }, "bad-option"],
    [{ schema: z.date() }, "bad-schema"],
    [{ schema: { "~standard": { vendor: "old", validate: () => ({}) } } }, "bad-schema"],
    [{ schema: { description: "a".repeat(500_000) } }, "bad-schema"],
  ])("is refused when it is unusable (%#)", async (options, code) => {
    await expect(ask(options as ChatOptions)).rejects.toMatchObject({ code });
  });
});

describeGpu("on WebGPU", () => {
  it("a device destroyed after token 5 loses neither a token nor the place in the grammar", async () => {
    const onGpu = await loadModel(golden("models/qwen2"), {
      backend: "gpu",
      numerics: "exact",
      check: false,
      onNotice: () => {},
    });
    onTestFinished(() => onGpu.dispose());
    const options = { schema: SCHEMAS.formats, temperature: 1, seed: 2 };
    const stream = onGpu.generate([1], options);
    for (let token = 0; token < 5; token++) await stream.next();
    expect(onGpu.backend).toBe("gpu");
    onGpu.executor.gpuContext?.device.destroy();
    const [{ text }, expected] = await Promise.all([stream.collect(), model.generate([1], options).collect()]);
    expect([text, onGpu.backend]).toEqual([expected.text, "cpu"]);
  });
});
