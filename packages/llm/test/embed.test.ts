import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { decodeValues } from "@plumbline/codecs";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { ReferenceRunner } from "../../executor/src/reference/runner.js";
import { wrapGpu } from "../../executor/test/support/wrap-gpu.js";
import { type LoadOptions, loadModel, type Model } from "../src/index.js";
import { edited, goldenBytes, parseSafetensors, refusalOf } from "./checkpoint/fixtures.js";
import { goldenJson } from "./text-sources.js";

const EXACT_BOUND = 1e-3;
const SOURCES = ["bert", "bert/model.gguf"];
const BERT = golden("models/bert");

const expected = parseSafetensors(goldenBytes("bert/expected.safetensors"));
const IDS = [...new Int32Array(expected.input_ids.bytes.buffer)];
const MEAN = new Float32Array(expected.embedding.bytes.buffer);
const HIDDEN = new Float32Array(expected.last_hidden_state.bytes.buffer);
const ROWS = IDS.map((_, row) => HIDDEN.subarray(row * MEAN.length, (row + 1) * MEAN.length));

async function loaded(source: string, options: LoadOptions = {}): Promise<Model> {
  const model = await loadModel(source, { backend: "cpu", numerics: "exact", threads: 2, onNotice() {}, ...options });
  onTestFinished(() => model.dispose());
  return model;
}

function expectNear(found: Float32Array, wanted: Float32Array): void {
  expect(found).toHaveLength(wanted.length);
  expect(Math.max(...wanted.map((value, i) => Math.abs(value - found[i])))).toBeLessThanOrEqual(EXACT_BOUND);
}

/** A golden model as sentence-transformers would save it. */
function sentenceModel(model: string, pooling: object, files: object = {}, last = "Pooling"): string {
  const folder = edited(model);
  const modules = [...new Set(["Transformer", "Pooling", last])].map((name, index) => ({
    path: index === 0 ? "" : `${index}_${name}`,
    type: `sentence_transformers.models.${name}`,
  }));
  writeFileSync(join(folder, "tokenizer.json"), goldenBytes(`${model}/tokenizer.json`));
  mkdirSync(join(folder, "1_Pooling"));
  for (const [name, json] of Object.entries({ "modules.json": modules, "1_Pooling/config.json": pooling, ...files })) {
    writeFileSync(join(folder, name), JSON.stringify(json));
  }
  return folder;
}

function goldenTests(backend: LoadOptions["backend"]): void {
  test.each(SOURCES)("embeds with %s as transformers does, whatever shares the step", async (source) => {
    const model = await loaded(golden(`models/${source}`), { backend, fallback: false });
    const others = [[2], IDS.slice(0, 33), [...IDS, ...IDS].slice(0, 128)];
    const together = await model.embed([IDS, ...others, IDS], { normalize: false });
    expectNear(together[0], MEAN);
    expectNear(together[4], MEAN);
    for (const [index, ids] of others.entries()) {
      expectNear((await model.embed([ids], { normalize: false }))[0], together[index + 1]);
    }
  });
}

describe("the reference backend", () => goldenTests("reference"));
describe("the CPU backend", () => goldenTests("cpu"));
describeGpu("the GPU backend", () => {
  goldenTests("gpu");

  test("hands an embedding to the CPU when the device is lost", async () => {
    const devices: GPUDevice[] = [];
    const model = await loaded(BERT, {
      backend: "gpu",
      check: false,
      gpu: await wrapGpu((each) => devices.push(each)),
    });
    const embedding = model.embed([IDS], { normalize: false });
    devices[0].destroy();
    expectNear((await embedding)[0], MEAN);
    expect(model.backend).toBe("cpu");
  });
});

test("short texts share a step", async () => {
  const model = await loaded(BERT, { backend: "reference" });
  const step = vi.spyOn(ReferenceRunner.prototype, "step");
  onTestFinished(() => step.mockRestore());
  expect(await model.embed(Array.from({ length: 70 }, () => "a"))).toHaveLength(70);
  expect(step.mock.calls[0][0].spans).toHaveLength(32);
});

test.each(SOURCES)("WordPiece from %s gives the ids of the tokenizers library", async (source) => {
  const model = await loaded(golden(`models/${source}`), { backend: "reference" });
  for (const { text, ids } of goldenJson<{ text: string; ids: number[] }[]>("models/bert/tokenizer-cases.json")) {
    expect(await model.tokenize(text), text).toEqual(ids);
  }
  expect(await model.tokenize("a𠀀b")).toEqual([2, 5, 1, 6, 3]);
  expect(await model.detokenize(await model.tokenize("Hello world"))).toBe("hello world [SEP]");
});

describe("a sentence-transformers checkpoint", () => {
  test.each([
    [{ pooling_mode_mean_tokens: true, pooling_mode_cls_token: false }, MEAN],
    [{ pooling_mode_cls_token: true }, ROWS[0]],
    [{ pooling_mode: "lasttoken" }, ROWS[ROWS.length - 1]],
    [{ pooling_mode_max_tokens: true }, MEAN.map((_, i) => Math.max(...ROWS.map((row) => row[i])))],
  ])("pools by %j, and normalizes only if it has the module", async (pooling, wanted) => {
    const plain = await loaded(sentenceModel("bert", pooling));
    expectNear((await plain.embed([IDS]))[0], wanted);
    const normalized = await loaded(sentenceModel("bert", pooling, {}, "Normalize"));
    expectNear(
      (await normalized.embed([IDS]))[0],
      wanted.map((value) => value / Math.hypot(...wanted)),
    );
  });

  test("has its prompts put before texts", async () => {
    const settings = { prompts: { query: "find: ", passage: "keep: " }, default_prompt_name: "query" };
    const files = { "config_sentence_transformers.json": settings };
    const model = await loaded(sentenceModel("bert", { pooling_mode: "mean" }, files));
    const [query, document] = await model.embed(["find: a river", "keep: a river"], { prompt: "" });
    expectNear((await model.embed(["a river"]))[0], query);
    expectNear((await model.embed(["a river"], { as: "document" }))[0], document);
    await expect(model.embed(["a"], { as: "title" })).rejects.toThrow(/expected one of "query", "document", "passage"/);
  });

  test("can leave the prompt out of the mean", async () => {
    const skipping = await loaded(sentenceModel("bert", { pooling_mode: "mean", include_prompt: false }));
    const last = await loaded(sentenceModel("bert", { pooling_mode: "lasttoken" }));
    expectNear((await skipping.embed([""], { prompt: "the river" }))[0], (await last.embed(["the river"]))[0]);
  });

  test("embeds a text past max_seq_length whole, unless it is to be cut there", async () => {
    const files = { "sentence_bert_config.json": { max_seq_length: 4 } };
    const model = await loaded(sentenceModel("bert", { pooling_mode: "mean" }, files));
    const unlimited = await loaded(sentenceModel("bert", { pooling_mode: "mean" }));
    const [two, three, four] = await unlimited.embed(["a b", "a b c", "a b c d"]);
    expectNear((await model.embed(["a b c d"]))[0], four);
    const onUsage = vi.fn();
    expectNear((await model.embed(["a b c d"], { truncate: true, onUsage }))[0], two);
    expect(onUsage).toHaveBeenCalledExactlyOnceWith({ promptTokens: 4 });
    expectNear((await model.embed(["a b c d"], { truncate: 5 }))[0], three);
  });

  test("refuses a text past its context, or cuts it there before the closing token", async () => {
    const files = { "sentence_bert_config.json": { max_seq_length: 3 } };
    const model = await loaded(sentenceModel("bert", { pooling_mode: "mean" }, files), { context: 4 });
    await expect(model.embed(["a b", "a b c"])).rejects.toMatchObject({
      code: "context-exceeded",
      message: expect.stringContaining("Input 1 has 5 tokens; the context holds 4."),
    });
    await expect(model.embed(["a ".repeat(900_000)])).rejects.toThrow("Input 0 has more than 1004 tokens");
    const [one, whole, cut] = await model.embed(["a", "a b", "a b ".repeat(400_000)], { truncate: true });
    expectNear(cut, whole);
    expect(cut).not.toEqual(one);
  });

  test("is refused for a module or a pooling that is not implemented", async () => {
    expect(await refusalOf(sentenceModel("bert", {}, {}, "LSTM"))).toMatch(/^unsupported-model: .*LSTM/);
    const both = { pooling_mode_cls_token: true, pooling_mode_mean_tokens: true };
    expect(await refusalOf(sentenceModel("bert", both))).toMatch(/^unsupported-model: .*cls_token and mean_tokens/);
  });
});

test("Qwen3 embeds with the row that its head would read", async () => {
  const { input_ids, logits } = parseSafetensors(goldenBytes("qwen3/expected.safetensors"));
  const ids = [...new Int32Array(input_ids.bytes.buffer)];
  const model = await loaded(golden("models/qwen3"), { embedding: true });
  const [hidden] = await model.embed([ids], { normalize: false });

  const weights = parseSafetensors(goldenBytes("qwen3/model.safetensors"));
  const head = decodeValues("bf16", (weights["lm_head.weight"] ?? weights["model.embed_tokens.weight"]).bytes);
  const wanted = new Float32Array(logits.bytes.buffer).slice(-model.vocabularySize);
  const logitOf = (token: number): number => hidden.reduce((sum, x, i) => sum + x * head[token * hidden.length + i], 0);
  expectNear(
    wanted.map((_, token) => logitOf(token)),
    wanted,
  );
});

test("a model refuses the task that it is not for, and inputs that are no list", async () => {
  const encoder = await loaded(BERT, { backend: "reference" });
  const decoder = await loaded(golden("models/qwen3"), { backend: "reference" });
  const wrongTask = { code: "wrong-task" };
  await expect(encoder.generate("a")[Symbol.asyncIterator]().next()).rejects.toMatchObject(wrongTask);
  await expect(encoder.logits([1]).next()).rejects.toMatchObject(wrongTask);
  await expect(decoder.embed(["a"])).rejects.toMatchObject(wrongTask);
  for (const bad of ["a", [[]], [null], [[320]]]) {
    await expect(encoder.embed(bad as never)).rejects.toMatchObject({ code: "bad-prompt" });
  }
});
