import { readFileSync, statSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { readGgufHeader } from "../../src/formats/gguf/header.js";
import type { TextSource } from "../../src/formats/source.js";
import type { Tensor } from "../../src/formats/tensor.js";
import { candidatesFor } from "../../src/quantize/sensitivity.js";
import { textMetadata } from "../../src/quantize/vocabulary.js";
import { readText } from "../../src/text/read.js";
import { contents, edited, opened, ropeIn } from "../checkpoint/fixtures.js";
import { folderWith, ggufWith, goldenFolder, goldenJson, tokenizerOf } from "../text-sources.js";
import { greatestDifference, logitsOf, model, quantized, smallLlama } from "./fixtures.js";

async function metadataOf(path: string): Promise<Record<string, unknown>> {
  const { metadata } = await readGgufHeader((await opened(path)).stored.files[0]);
  return Object.fromEntries(metadata.keys().map((key) => [key, metadata.get(key)]));
}

describe("from safetensors", () => {
  test.each([
    ["llama", "f32"],
    ["qwen2", "bf16"],
    ["qwen3", "bf16"],
    ["gpt2", "f32"],
  ])("%s gets the tensors and keys that llama.cpp's converter writes", async (family, type) => {
    const theirs = model(`${family}/model.gguf`);
    const { out, bytes } = await quantized(model(family), { type });
    expect(statSync(out).size).toBe(bytes);
    expect(await contents(out)).toEqual(await contents(theirs));

    const optional = /^general\.(name|size_label)$|add_sep_token/;
    const needed = Object.entries(await metadataOf(theirs)).filter(([key]) => !optional.test(key));
    expect(await metadataOf(out)).toMatchObject(Object.fromEntries(needed));
    const [found, expected] = [await opened(out), await opened(theirs)].map(
      ({ config }) => ropeIn(config)?.frequencies,
    );
    expect(found).toEqual(expected?.map((frequency) => expect.closeTo(frequency, 7)));
  });

  test.each(["granite", "smollm3"])(
    "%s gets the converter's tensors, settings and way of splitting",
    async (family) => {
      const [theirs, { out }] = [model(`${family}/model.gguf`), await quantized(model(family), { type: "bf16" })];
      expect(await contents(out)).toEqual(await contents(theirs));
      const settings = Object.entries(await metadataOf(theirs)).filter(([key]) => key.startsWith(family));
      expect(await metadataOf(out)).toMatchObject(Object.fromEntries(settings));
      const tokenizerIn = async (path: string) => (await readText((await opened(path)).text, true)).tokenizer;
      expect(await tokenizerIn(out)).toEqual(await tokenizerIn(theirs));
    },
  );

  test.each(["gemma4", "gemma4_moe", "gpt_oss"])(
    "%s gets the converter's shapes, model and tokenizer",
    async (family) => {
      const [theirs, { out }] = [model(`${family}/model.gguf`), await quantized(model(family), { type: "f32" })];
      const [found, expected] = await Promise.all(
        [out, theirs].map(async (path) => {
          const checkpoint = await opened(path);
          const { shapes } = await readGgufHeader(checkpoint.stored.files[0]);
          const { tokenizer } = await readText(checkpoint.text, true);
          // llama.cpp takes the experts' gate and up rows together or apart.
          const others = [...shapes].filter(([name]) => !/(gate|up)_exps.weight/.test(name));
          return { shapes: new Map(others), config: checkpoint.config, tokenizer };
        }),
      );
      expect(found).toEqual(expected);
      const tokens = [5, 9, 2, 7, 1, 8];
      expect(greatestDifference(await logitsOf(out, tokens), await logitsOf(theirs, tokens))).toBeLessThan(1e-3);
    },
  );

  test("MXFP4 experts are kept as they are by a mix, or a size, that would only make them larger", async () => {
    const { out } = await quantized(model("gpt_oss"), { type: "q8_0" });
    const experts = (await opened(out)).stored.tensors.get("blk.1.ffn_up_exps.weight") as Tensor;
    expect(candidatesFor(experts)).toEqual(["mxfp4"]);
    const [found, published] = [await contents(out), await contents(model("gpt_oss/model.gguf"))];
    expect(found["blk.1.ffn_up_exps.weight"]).toBe(published["blk.1.ffn_up_exps.weight"]);
    expect((await opened(out)).weights.get("blk.1.attn_q.weight")?.format).toBe("q8_0");
  });

  test.each([
    { rope_scaling: { rope_type: "linear", factor: 2 }, rope_theta: 500 },
    { rope_scaling: { rope_type: "yarn", factor: 4, original_max_position_embeddings: 32, attention_factor: 1.3 } },
    { partial_rotary_factor: 0.5 },
  ])("the logits stay the same with %j", async (config) => {
    const source = smallLlama({ hidden: 32, inner: 32, config });
    const { out } = await quantized(source, { type: "f32" });
    const tokens = Array.from({ length: 20 }, (_, index) => (index * 7) % 32);
    expect(greatestDifference(await logitsOf(out, tokens), await logitsOf(source, tokens))).toBeLessThan(1e-3);
  });

  test.each(["qwen3_moe", "qwen3_5", "qwen3_5_moe", "nemotron_h", "nemotron_h_moe"])(
    "%s gets the shapes of llama.cpp's converter, and keeps its logits",
    async (family) => {
      const shapesOf = async (path: string): Promise<unknown> => {
        const { shapes } = await readGgufHeader((await opened(path)).stored.files[0]);
        // To llama.cpp, a matrix of one row is a vector.
        return new Map([...shapes].map(([name, shape]) => [name, shape[0] === 1 ? shape.slice(1) : shape]));
      };
      const theirs = model(`${family}/model.gguf`);
      const { out } = await quantized(model(family), { type: "f32" });
      expect(await shapesOf(out)).toEqual(await shapesOf(theirs));
      const tokens = [5, 9, 2, 7, 1, 8];
      expect(greatestDifference(await logitsOf(out, tokens), await logitsOf(theirs, tokens))).toBeLessThan(1e-3);
    },
  );

  test("a limit on Mamba2's time step is refused, since a GGUF cannot state it", async () => {
    await expect(quantized(model("nemotron_h-odd"), {})).rejects.toThrow(/time_step_limit/);
  });

  test("a head may straddle two runs of rows", async () => {
    const source = smallLlama({ hidden: 1040, inner: 2 });
    const { out } = await quantized(source, { type: "f32", threads: 2 });
    expect(greatestDifference(await logitsOf(out, [1, 2, 3]), await logitsOf(source, [1, 2, 3]))).toBeLessThan(1e-2);
  });

  test.each([
    ["smollm3", { no_rope_layers: [1, 0, 1, 0] }, /Layer 1 has an unusual rope/],
    ["gemma3", { sliding_window_pattern: 2 }, /Layer 1 has an unusual sliding window/],
    ["qwen2", { use_sliding_window: true, sliding_window: 8, max_window_layers: 0 }, /unusual sliding window/],
    ["gpt_oss", { swiglu_limit: 5 }, /swiglu_limit/],
    ["gpt_oss", { layer_types: ["full_attention", "sliding_attention"] }, /Layer 0 has an unusual sliding window/],
    ["gpt2", { scale_attn_weights: false }, /unusual scale of attention/],
  ])("%s with %j is refused, since its GGUF would be read as another model", async (family, changes, reason) => {
    await expect(quantized(edited(family, changes), {})).rejects.toThrow(reason);
  });

  test("rope that llama.cpp would get wrong is refused", async () => {
    const config = { rope_scaling: { rope_type: "yarn", factor: 4, beta_fast: 8 } };
    await expect(quantized(smallLlama({ hidden: 32, inner: 32, config }), {})).rejects.toThrow(/beta_fast/);
  });
});

describe("from a GGUF", () => {
  test("every key is kept, and the same type gives the same weights", async () => {
    const source = model("llama-kquant/model-Q4_K_M.gguf");
    const { out, notices } = await quantized(source, { type: "Q4_K_M" });
    expect(await metadataOf(out)).toEqual(await metadataOf(source));
    expect(await contents(out)).toEqual(await contents(source));
    expect(notices.join()).toContain("quantized already");
  });

  test("shards become one file", async () => {
    const source = model("llama-split/model-00001-of-00004.gguf");
    const { out } = await quantized(source, { type: "q8_0" });
    expect(Object.keys(await metadataOf(out)).join()).not.toContain("split.");
    expect((await opened(out)).config).toEqual((await opened(source)).config);
    expect((await opened(out)).weights.size).toBe((await opened(source)).weights.size);
  });

  test("the bytes do not depend on the threads", async () => {
    const [one, three] = await Promise.all([1, 3].map((threads) => quantized(model("qwen3/model.gguf"), { threads })));
    expect(readFileSync(one.out).equals(readFileSync(three.out))).toBe(true);
  });
});

describe("the tokenizer", () => {
  async function asGguf(source: TextSource, size: number): Promise<TextSource> {
    const entries = Object.entries(textMetadata(await readText(source, true), size, () => {}));
    const plain = entries.map(([key, value]) => [
      key.replace("tokenizer.ggml.", ""),
      value instanceof Int32Array || value instanceof Float32Array ? [...value] : value,
    ]);
    return ggufWith(Object.fromEntries(plain));
  }

  const vocabOf = (tokens: string[]): Record<string, number> =>
    Object.fromEntries(tokens.map((token, id) => [token, id]));

  const { tokens, merges, texts, families } = goldenJson<{
    tokens: string[];
    merges: string[];
    texts: string[];
    families: { pre: string | null; file?: Record<string, unknown>; ids: number[][] }[];
  }>("text/byte-level.json");
  const folderOf = (file?: Record<string, unknown>): TextSource =>
    folderWith({
      "tokenizer.json": { ...file, model: { vocab: vocabOf(tokens), merges, ignore_merges: file?.ignore_merges } },
    });

  test.each(families.filter(({ pre, file }) => pre && file))("that splits as $pre keeps its ids", async (family) => {
    const tokenizer = await tokenizerOf(await asGguf(folderOf(family.file), tokens.length + 3));
    expect(texts.map((text) => tokenizer.encode(text))).toEqual(family.ids);
  });

  test("that splits in an unknown way is refused", async () => {
    const file = { pre_tokenizer: { type: "ByteLevel", add_prefix_space: true } };
    await expect(asGguf(folderOf(file), tokens.length)).rejects.toMatchObject({ code: "unsupported-tokenizer" });
  });

  test("of SentencePiece gets scores that give its ids", async () => {
    const cases = goldenJson<{ tokens: string[]; texts: string[] }>("text/sentencepiece.json");
    const vocab = vocabOf(cases.tokens);
    const pairs = cases.tokens
      .toReversed()
      .flatMap((token) => Array.from(token, (_, at) => [token.slice(0, at), token.slice(at)]))
      .filter((pair) => pair.every((piece) => piece in vocab));
    const source = folderWith({
      "tokenizer.json": {
        pre_tokenizer: { type: "Metaspace", prepend_scheme: "first", split: false },
        decoder: { type: "Strip" },
        model: { vocab, merges: pairs, unk_token: "<unk>" },
      },
    });
    const [before, after] = [await tokenizerOf(source), await tokenizerOf(await asGguf(source, cases.tokens.length))];
    const plain = [1, 3, 4].map((index) => cases.texts[index]);
    expect(plain.map((text) => after.encode(text))).toEqual(plain.map((text) => before.encode(text)));
  });

  test("keeps every end token", async () => {
    const source = goldenFolder("qwen2", { "generation_config.json": { eos_token_id: [383, 381, 7] } });
    expect((await readText(await asGguf(source, 384), true)).endTokens).toEqual([383, 381, 7]);
  });
});
