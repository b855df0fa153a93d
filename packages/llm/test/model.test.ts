import { cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, it, onTestFinished } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import {
  benchmark,
  type ChatMessage,
  type Generation,
  inspectModel,
  type LoadOptions,
  loadModel,
  type Model,
} from "../src/index.js";
import { goldenJson } from "./text-sources.js";

const QUIET = { backend: "reference", numerics: "exact", onNotice: () => {} } as const;
const PROMPT = "the river and the stone";

const model = await loadModel(golden("models/qwen2"), QUIET);
afterAll(() => model.dispose());

async function load(source: string, options: LoadOptions = {}): Promise<Model> {
  const loaded = await loadModel(source, { ...QUIET, ...options });
  onTestFinished(() => loaded.dispose());
  return loaded;
}

/** A copy of a golden folder with some files replaced, or removed where they are `null`. */
function changedCopy(changes: Record<string, object | null>): string {
  const folder = mkdtempSync(join(tmpdir(), "plumbline-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  cpSync(golden("models/qwen2"), folder, { recursive: true, filter: (path) => !path.endsWith(".gguf") });
  for (const [name, json] of Object.entries(changes)) {
    rmSync(join(folder, name), { force: true });
    if (json) writeFileSync(join(folder, name), JSON.stringify(json));
  }
  return folder;
}

async function tokensOf(stream: Generation): Promise<number[]> {
  const tokens: number[] = [];
  for await (const { token } of stream) tokens.push(token);
  return tokens;
}

const sampled = { maxTokens: 12, temperature: 1, seed: 7, ignoreEos: true };
const greedy = await tokensOf(model.generate(PROMPT, { ...sampled, temperature: 0 }));
const varied = await tokensOf(model.generate(PROMPT, sampled));

describe.each(["llama", "qwen2", "qwen3", "gpt2", "gemma4", "gpt_oss"])("the %s tokenizer", (name) => {
  const cases = goldenJson<{ text: string; ids: number[]; messages?: ChatMessage[] }[]>(
    `models/${name}/tokenizer-cases.json`,
  );

  it.each(["", "/model.gguf"])("gives the golden ids from its folder%s", async (file) => {
    const loaded = await load(golden(`models/${name}${file}`));
    for (const { text, ids, messages } of cases) {
      expect(await loaded.tokenize(text)).toEqual(ids);
      expect(await loaded.detokenize(ids)).toBe(text);
      if (messages) expect(await loaded.tokenize(messages)).toEqual(ids);
    }
  });
});

describe("generate", () => {
  it("is greedy by default, and says how it ended", async () => {
    const prompt = await model.tokenize(PROMPT);
    const stream = model.generate(Int32Array.from(prompt), { maxTokens: 12, ignoreEos: true, reusePrefix: false });
    expect(await tokensOf(stream)).toEqual(greedy);
    expect(stream.result).toMatchObject({
      text: await model.detokenize(greedy),
      finishReason: "length",
      usage: { promptTokens: prompt.length, cachedTokens: 0, completionTokens: 12, reasoningTokens: 0 },
      reasoning: "",
      toolCalls: [],
    });
    const likeliest: number[] = [];
    for await (const row of model.logits([...prompt, ...greedy], { chunk: 5 }))
      likeliest.push(row.indexOf(Math.max(...row)));
    expect(likeliest.slice(prompt.length - 1, -1)).toEqual(greedy);
  });

  it("repeats under a seed, and only then", async () => {
    expect(await tokensOf(model.generate(PROMPT, sampled))).toEqual(varied);
    for (const seed of [8, 7 + 2 ** 32, undefined]) {
      expect(await tokensOf(model.generate(PROMPT, { ...sampled, seed }))).not.toEqual(varied);
    }
  });

  it.each([{ topK: 1 }, { topP: 0 }, { topP: 1e-6 }, { minP: 1 }, { temperature: 1e-40 }])(
    "keeps one token under %o",
    async (only) => {
      expect(await tokensOf(model.generate(PROMPT, { ...sampled, ...only }))).toEqual(greedy);
    },
  );

  it("never repeats a token under a heavy penalty", async () => {
    const options = { maxTokens: 40, ignoreEos: true };
    expect(new Set(await tokensOf(model.generate(PROMPT, options))).size).toBeLessThan(40);
    expect(new Set(await tokensOf(model.generate(PROMPT, { ...options, repetitionPenalty: 100 }))).size).toBe(40);
  });

  it("stops at any end token that the model lists, unless told not to", async () => {
    const end = varied[5];
    const loaded = await load(changedCopy({ "generation_config.json": { eos_token_id: [383, end] } }));
    const stream = loaded.generate(PROMPT, { ...sampled, ignoreEos: false });
    expect(await tokensOf(stream)).toEqual(varied.slice(0, varied.indexOf(end)));
    expect(stream.result?.finishReason).toBe("stop");
    expect(await tokensOf(loaded.generate(PROMPT, sampled))).toEqual(varied);
  });

  it("emits no part of a stop string that spans two tokens", async () => {
    const text = await model.detokenize(varied);
    const seam = (await model.detokenize(varied.slice(0, 6))).length;
    const stop = text.slice(seam - 1, seam + 1);
    const stream = model.generate(PROMPT, { ...sampled, stop });
    await tokensOf(stream);
    expect(stream.result).toMatchObject({ text: text.split(stop)[0], finishReason: "stop" });
  });

  it("throws the reason of an abort, and the next request is normal", async () => {
    const controller = new AbortController();
    const stream = model.generate(PROMPT, { ...sampled, signal: controller.signal });
    for (let count = 0; count < 3; count++) await stream.next();
    controller.abort();
    await expect(stream.next()).rejects.toBe(controller.signal.reason);
    expect(stream.result).toMatchObject({ finishReason: "abort", usage: { completionTokens: 3 } });
    await expect(model.generate(PROMPT, { signal: controller.signal }).next()).rejects.toBe(controller.signal.reason);
    expect(await tokensOf(model.generate(PROMPT, sampled))).toEqual(varied);
  });

  it("fills a context of 32, and refuses 33 tokens or none", async () => {
    const small = await load(golden("models/qwen2"), { context: 32 });
    const prompted = (length: number) => small.generate(Array(length).fill(5), { ignoreEos: true });
    await expect(prompted(33).next()).rejects.toMatchObject({
      code: "context-exceeded",
      message: expect.stringMatching(/33.*32/),
    });
    await expect(small.generate("").next()).rejects.toMatchObject({ code: "invalid-input" });
    for (const [length, count] of [
      [31, 2],
      [32, 1],
    ]) {
      const stream = prompted(length);
      expect(await tokensOf(stream)).toHaveLength(count);
      expect(stream.result?.finishReason).toBe("length");
    }
  });

  it("gives nothing for maxTokens 0", async () => {
    expect(await tokensOf(model.generate(PROMPT, { maxTokens: 0 }))).toEqual([]);
  });

  it.each([
    { temperature: -1 },
    { temperature: Number.NaN },
    { topK: 1.5 },
    { topP: 2 },
    { seed: "1" },
    { maxTokens: -1 },
    { repetitionPenalty: 0 },
    { stop: [""] },
    { max_tokens: 1 },
  ])("refuses %o by name", async (options) => {
    const error = { code: "bad-option", message: expect.stringContaining(Object.keys(options)[0]) };
    await expect(model.generate(PROMPT, options as object).next()).rejects.toMatchObject(error);
  });

  it.each([[[384]], [[-1]], [[0.5]], [null]])("refuses the prompt %j", async (prompt) => {
    await expect(model.generate(prompt as number[]).next()).rejects.toMatchObject({ code: "bad-prompt" });
  });
});

describe("chat", () => {
  it("answers the same from the cache as afresh, when the template rewrites earlier turns", async () => {
    const chatTemplate = "{% for m in messages %}{{ m.role }}: {{ m.content.split('</think>')[-1] }}\n{% endfor %}";
    const question = { role: "user", content: `${PROMPT} `.repeat(6) };
    const first = [question, { role: "assistant", content: "so ".repeat(20) }];
    const second = [question, { role: "assistant", content: `${first[1].content}</think>yes` }, question];
    await tokensOf(model.chat(first, { ...sampled, chatTemplate }));
    const cached = model.chat(second, { ...sampled, chatTemplate });
    const fresh = model.chat(second, { ...sampled, chatTemplate, reusePrefix: false });
    expect(await tokensOf(cached)).toEqual(await tokensOf(fresh));
    expect(cached.result?.usage.cachedTokens).toBeGreaterThan(0);
  });

  it("fails on a template that does not parse, while plain text goes on", async () => {
    const loaded = await load(changedCopy({ "tokenizer_config.json": { chat_template: "{% if" } }));
    await expect(loaded.chat([{ role: "user", content: "" }]).next()).rejects.toMatchObject({
      code: "bad-chat-template",
    });
    expect(await tokensOf(loaded.generate(PROMPT, sampled))).toEqual(varied);
  });
});

describe("loadModel", () => {
  it("generates from ids with no tokenizer", async () => {
    const loaded = await load(changedCopy({ "tokenizer.json": null }));
    expect(await tokensOf(loaded.generate(await model.tokenize(PROMPT), sampled))).toEqual(varied);
    await expect(loaded.generate(PROMPT).next()).rejects.toMatchObject({ code: "no-tokenizer" });
    await expect(loaded.generate([1], { stop: "a" }).next()).rejects.toMatchObject({ code: "no-tokenizer" });
  });

  it("refuses an unsupported tokenizer, unless it is left out", async () => {
    const folder = changedCopy({ "tokenizer.json": { model: { type: "Unigram" } } });
    await expect(load(folder)).rejects.toMatchObject({ code: "unsupported-tokenizer" });
    expect((await inspectModel(folder)).refusal).toContain("Unigram");
    expect((await load(folder, { tokenizer: false })).contextLength).toBe(512);
  });

  it("reports progress to the end", async () => {
    const shares: number[] = [];
    await load(golden("models/qwen2"), { onProgress: ({ loaded, total }) => shares.push(loaded / total) });
    expect(shares.at(-1)).toBe(1);
  });

  it("stops on an abort, and refuses bad options", async () => {
    const signal = AbortSignal.abort();
    await expect(load(golden("models/qwen2"), { signal })).rejects.toBe(signal.reason);
    await expect(load(golden("models/qwen2"), { threads: 0 })).rejects.toMatchObject({ code: "bad-option" });
    await expect(load(golden("models/qwen2"), { maxMemory: 1000 })).rejects.toMatchObject({ code: "out-of-memory" });
  });

  it("gives a model that refuses work once it is disposed of", async () => {
    const loaded = await load(golden("models/qwen2"));
    await loaded.dispose();
    await expect(loaded.generate(PROMPT).next()).rejects.toMatchObject({ code: "disposed" });
  });
});

describe("benchmark", () => {
  it("times several streams at a depth, and leaves out what is 0", async () => {
    const { prefill, decode } = await benchmark(model, { prompt: 0, generate: 3, depth: 8, streams: 2, runs: 1 });
    expect(prefill).toBeNull();
    expect(decode).toSatisfy((rate: number) => rate > 0 && Number.isFinite(rate));
  });

  it("refuses more tokens than the context holds", async () => {
    await expect(benchmark(model, { depth: 500 })).rejects.toThrow(/628 tokens; the model's is 512/);
  });
});
