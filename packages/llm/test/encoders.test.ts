import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { rerank } from "ai";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { ReferenceRunner } from "../../executor/src/reference/runner.js";
import { plumbline } from "../src/ai-sdk/index.js";
import { inspectModel, type LoadOptions, loadModel, type Model } from "../src/index.js";
import { goldenBytes, parseSafetensors, refusalOf, safetensors, scratch } from "./checkpoint/fixtures.js";
import { EXACT_BOUND } from "./golden-cases.js";
import { goldenJson } from "./text-sources.js";

const withGguf = (folder: string): string[] => [folder, `${folder}/model.gguf`];
const EMBEDDERS = [...["nomic_bert", "xlm_roberta", "embedding_gemma", "modernbert"].flatMap(withGguf), "mpnet"];
const RERANKERS = ["bert_rerank", "modernbert-rerank", ...["xlm_roberta_rerank", "qwen3_rerank"].flatMap(withGguf)];

interface Expected {
  readonly texts: string[];
  readonly embeddings: number[][];
  readonly query: string;
  readonly documents: string[];
  readonly ids: number[][];
  readonly scores: number[];
}

const beside = <Json>(source: string, file: string): Json => goldenJson(`models/${source.split("/")[0]}/${file}`);
const expectedOf = (source: string): Expected => beside(source, "expected.json");

async function loaded(source: string, options: LoadOptions = {}): Promise<Model> {
  const path = source.startsWith("/") ? source : golden(`models/${source}`);
  const model = await loadModel(path, { backend: "cpu", numerics: "exact", threads: 1, onNotice() {}, ...options });
  onTestFinished(() => model.dispose());
  return model;
}

/** A copy of a golden folder, with changes to some of its JSON files. */
function changed(model: string, changes: Record<string, object>): string {
  const folder = scratch();
  cpSync(golden(`models/${model}`), folder, { recursive: true });
  for (const [name, change] of Object.entries(changes)) {
    const json = JSON.parse(readFileSync(join(folder, name), "utf8"));
    writeFileSync(join(folder, name), JSON.stringify(Array.isArray(change) ? change : { ...json, ...change }));
  }
  return folder;
}

function expectNear(found: ArrayLike<number>, wanted: ArrayLike<number>): void {
  expect(found).toHaveLength(wanted.length);
  expect(Math.max(...Array.from(wanted, (value, i) => Math.abs(value - found[i])))).toBeLessThanOrEqual(EXACT_BOUND);
}

/** The inputs that a reranker runs. */
async function spansOf(source: string, ...request: Parameters<Model["rerank"]>): Promise<number[][]> {
  const model = await loaded(source, { backend: "reference" });
  const step = vi.spyOn(ReferenceRunner.prototype, "step").mockImplementation(async ({ spans }) => ({
    tokens: new Int32Array(),
    values: { score: new Float32Array(2 * spans.length) },
  }));
  onTestFinished(() => step.mockRestore());
  await model.rerank(...request);
  const spans = step.mock.calls.flatMap(([each]) => each.spans);
  step.mockClear();
  return request[1].map((_, index) =>
    spans.filter(({ sequence }) => sequence === spans[index]?.sequence).flatMap(({ tokens }) => tokens),
  );
}

function goldenTests(options: LoadOptions, only = /./): void {
  test.each(EMBEDDERS.filter((source) => only.test(source)))(
    "%s embeds as sentence-transformers does",
    async (source) => {
      const model = await loaded(source, options);
      const { texts, ids, embeddings } = expectedOf(source);
      const cases = beside<{ text: string; ids: number[] }[]>(source, "tokenizer-cases.json");
      for (const each of [...cases, ...texts.map((text, index) => ({ text, ids: ids[index] }))]) {
        expect(await model.tokenize(each.text), each.text).toEqual(each.ids);
      }
      // A GGUF does not say that a model leaves its vectors as they are.
      const vectors = await model.embed(texts, source === "nomic_bert/model.gguf" ? { normalize: false } : {});
      for (const [index, wanted] of embeddings.entries()) expectNear(vectors[index], wanted);
      expect(model.backend).toBe(options.backend);
    },
  );

  test.each(RERANKERS.filter((source) => only.test(source)))(
    "%s scores as sentence-transformers does",
    async (source) => {
      const model = await loaded(source, options);
      const { query, documents, ids, scores } = expectedOf(source);
      const onUsage = vi.fn();
      expectNear(await model.rerank(query, documents, { onUsage }), scores);
      expect(onUsage).toHaveBeenCalledExactlyOnceWith({ promptTokens: ids.flat().length });
      expect(model.backend).toBe(options.backend);
    },
  );
}

describe("the CPU backend", () => goldenTests({ backend: "cpu" }));
// A software adapter takes long to compile a model. These three have all the ops that only encoders use.
describeGpu("the GPU backend", () =>
  goldenTests(
    { backend: "gpu", fallback: false },
    process.env.PLUMBLINE_THOROUGH ? /./ : /^(modernbert|mpnet|bert_rerank)$/,
  ),
);

describe("an embedder", () => {
  test("says once that it has no prompt for a query, and embeds the text as it is", async () => {
    const onNotice = vi.fn();
    const model = await loaded("nomic_bert", { onNotice });
    const [plain] = await model.embed(["a river"]);
    expect(onNotice.mock.calls.join()).not.toContain("prompt");
    onNotice.mockClear();
    for (const _ of [1, 2]) expect(await model.embed(["a river"], { as: "query" })).toEqual([plain]);
    expect(onNotice).toHaveBeenCalledExactlyOnceWith(expect.stringContaining("no prompt for a query"));
  });

  test("applies a Dense module's bias and tanh", async () => {
    const folder = changed("embedding_gemma", {
      "3_Dense/config.json": { bias: true, activation_function: "torch.nn.modules.activation.Tanh" },
    });
    const bias = Float32Array.from({ length: 32 }, (_, i) => i / 16 - 1);
    const stored = parseSafetensors(goldenBytes("embedding_gemma/3_Dense/model.safetensors"));
    const biased = { ...stored, "linear.bias": { dtype: "F32", shape: [32], bytes: new Uint8Array(bias.buffer) } };
    writeFileSync(join(folder, "3_Dense/model.safetensors"), safetensors(biased));
    const [[plain], [found]] = await Promise.all(
      ["embedding_gemma", folder].map(async (source) => (await loaded(source)).embed(["a"], { normalize: false })),
    );
    expectNear(
      found,
      plain.map((value, i) => Math.tanh(value + bias[i])),
    );
  });

  test("takes the mean of a language model's rows, each of which is the last of a prefix", async () => {
    const modules = ["Transformer", "Pooling"].map((name) => ({
      path: "1_LogitScore",
      type: `sentence_transformers.models.${name}`,
    }));
    const [mean, last] = await Promise.all(
      ["mean", "lasttoken"].map((pooling_mode) =>
        loaded(
          changed("qwen3_rerank", {
            "modules.json": modules,
            "1_LogitScore/config.json": { pooling_mode },
            "config_sentence_transformers.json": { model_type: null },
            "sentence_bert_config.json": { modality_config: null },
          }),
        ),
      ),
    );
    const ids = expectedOf("qwen3_rerank").ids[0].slice(0, 40);
    const rows = await last.embed(ids.map((_, index) => ids.slice(0, index + 1)));
    expectNear(
      (await mean.embed([ids]))[0],
      rows[0].map((_, i) => rows.reduce((sum, row) => sum + row[i], 0) / rows.length),
    );
  });
});

describe("a reranker", () => {
  test("cuts the longer text of a pair first, and only if it is asked to", async () => {
    const model = await loaded("bert_rerank");
    const long = "b ".repeat(200);
    await expect(model.rerank("a", ["b", long])).rejects.toMatchObject({
      code: "context-exceeded",
      message: expect.stringContaining("document 1 has 204 tokens; the context holds 128"),
    });
    const scoreOf = async (query: number, document: number, truncate?: number | true): Promise<number[]> =>
      model.rerank("a ".repeat(query), ["b ".repeat(document)], { truncate });
    expect(await scoreOf(1, 200, true)).toEqual(await scoreOf(1, 124));
    expect(await scoreOf(9, 2, 8)).toEqual(await scoreOf(3, 2));
    expect(await scoreOf(7, 9, 8)).toEqual(await scoreOf(2, 3));
  });

  test.each(withGguf("qwen3_rerank"))(
    "%s keeps the end of its question, and takes another instruction",
    async (source) => {
      const { query, documents, ids } = expectedOf(source);
      const [cut] = await spansOf(source, query, [documents[4]], { truncate: ids[1].length + 5 });
      expect(cut).toHaveLength(ids[1].length + 5);
      expect([cut.slice(0, 100), cut.slice(-12)]).toEqual([ids[4].slice(0, 100), ids[4].slice(-12)]);
      await expect(spansOf(source, query, documents, { truncate: 50 })).rejects.toThrow("shorten the query");

      const [asked] = await spansOf(source, "{document}", ["$& {query}"], { prompt: "Find it" });
      const text = await (await loaded(source, { backend: "reference" })).detokenize(asked);
      expect(text).toContain("<Instruct>: Find it\n<Query>: {document}\n<Document>: $& {query}<|im_end|>");
    },
  );

  test.each([
    ["bert_rerank", "[SEP]", 3, 2],
    ["xlm_roberta_rerank", "</s>", 2, 3],
    ["qwen3_rerank", "<|im_end|>", 381, 2],
  ])("%s reads %s in a document as text", async (source, marker, id, count) => {
    const [tokens] = await spansOf(source, marker, [`a${marker}b`]);
    expect(tokens.filter((token) => token === id)).toHaveLength(count);
  });

  test("does nothing else, and no other model reranks", async () => {
    const [reranker, embedder] = await Promise.all(
      ["qwen3_rerank", "mpnet"].map((source) => loaded(source, { backend: "reference" })),
    );
    expect([reranker.reranks, reranker.embeds, embedder.reranks]).toEqual([true, false, false]);
    for (const request of [
      () => reranker.embed(["a"]),
      () => reranker.logits([1]).next(),
      () => embedder.rerank("a", ["b"]),
    ]) {
      await expect(request()).rejects.toMatchObject({ code: "wrong-task" });
    }
    for (const documents of ["b", [1], new Array(1)]) {
      await expect(reranker.rerank("a", documents as never)).rejects.toMatchObject({ code: "bad-prompt" });
    }
    expect(await reranker.rerank("a", [])).toEqual([]);
  });

  test("serves the AI SDK, best first", async () => {
    const { query, documents, scores } = expectedOf("bert_rerank");
    const { ranking } = await rerank({
      model: plumbline.rerankingModel(await loaded("bert_rerank")),
      query,
      documents,
      topN: 3,
    });
    const best = scores.toSorted((a, b) => b - a).slice(0, 3);
    expect(ranking.map(({ document }) => document)).toEqual(best.map((score) => documents[scores.indexOf(score)]));
    expectNear(
      ranking.map(({ score }) => score),
      best,
    );
  });

  test("is refused as a GGUF that has lost its pooler", async () => {
    const source = golden("models/bert_rerank/model.gguf");
    expect(await refusalOf(source)).toMatch(/^unsupported-model: .*lost its pooler.*safetensors/s);
    expect(await inspectModel(source)).toMatchObject({ reranks: true, refusal: expect.stringContaining("pooler") });
  });
});

test.each([
  ["nomic_bert", "config.json", { prenorm: true }, /prenorm/],
  ["nomic_bert", "config.json", { moe_every_n_layers: 2 }, /moe_every_n_layers/],
  ["modernbert", "config.json", { rope_scaling: { rope_type: "yarn" } }, /rope_scaling/],
  ["modernbert", "config.json", { norm_bias: true }, /norm\.bias is missing/],
  ["mpnet", "config.json", { relative_attention_num_buckets: 64 }, /relative_attention_num_buckets/],
  ["embedding_gemma", "2_Dense/config.json", { activation_function: "torch.nn.modules.activation.ReLU" }, /ReLU/],
  ["embedding_gemma", "2_Dense/config.json", { bias: true }, /whether there is a bias/],
  ["qwen3_rerank", "1_LogitScore/config.json", { true_token_id: 384 }, /no rows for .* 384/],
])("%s is refused if its %s has %j", async (model, file, change, reason) => {
  expect(await refusalOf(changed(model, { [file]: change }))).toMatch(reason);
});
