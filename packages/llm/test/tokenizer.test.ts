import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Detokenizer, detokenize } from "../src/text/detokenizer.js";
import { MAX_TEXT_LENGTH } from "../src/text/limits.js";
import { readText } from "../src/text/read.js";
import { folderWith, ggufWith, goldenFolder, goldenJson, tokenizerOf } from "./text-sources.js";

interface ByteLevelCases {
  tokens: string[];
  merges: string[];
  texts: string[];
  families: { pre: string | null; file?: Record<string, unknown>; ids: number[][] }[];
}

interface SentencePieceCases {
  tokens: string[];
  types: number[];
  texts: string[];
  variants: { metadata: Record<string, unknown>; ids: number[][] }[];
}

const anyText = fc.string({ unit: "binary", maxLength: 40 });

describe("byte-level BPE", () => {
  const { tokens, merges, texts, families } = goldenJson<ByteLevelCases>("text/byte-level.json");
  const vocab = Object.fromEntries(tokens.map((token, id) => [token, id]));

  it.each(families.filter(({ pre }) => pre))("splits awkward text as $pre does, from a GGUF", async ({ pre, ids }) => {
    const tokenizer = await tokenizerOf(ggufWith({ model: "gpt2", pre, tokens, merges }));
    expect(texts.map((text) => tokenizer.encode(text))).toEqual(ids);
  });

  it.each(families.filter(({ file }) => file))("does so from tokenizer.json: $pre", async ({ file, ids }) => {
    const model = { type: "BPE", vocab, merges, ignore_merges: file?.ignore_merges };
    const tokenizer = await tokenizerOf(folderWith({ "tokenizer.json": { ...file, model } }));
    expect(texts.map((text) => tokenizer.encode(text))).toEqual(ids);
  });

  it("decodes any text back, BOS or no BOS", async () => {
    for (const model of ["llama", "gpt2"]) {
      const tokenizer = await tokenizerOf(goldenFolder(model));
      fc.assert(fc.property(anyText, (text) => detokenize(tokenizer, tokenizer.encode(text)) === text));
    }
  });

  it("takes very long runs with no space, and refuses text past the limit", async () => {
    const tokenizer = await tokenizerOf(goldenFolder("gpt2"));
    const text = "the".repeat(30_000) + "你".repeat(20_000);
    expect(detokenize(tokenizer, tokenizer.encode(text)) === text).toBe(true);
    expect(() => tokenizer.encode("a".repeat(200_001))).toThrow(/run of length 200001 or more; the limit is 200000/);
    expect(() => tokenizer.encode("a".repeat(MAX_TEXT_LENGTH + 1))).toThrow(/2000001 characters; the limit is 2000000/);
  });

  it("puts BOS first exactly once", async () => {
    const tokenizer = await tokenizerOf(goldenFolder("llama"));
    expect(tokenizer.encode("H")).toEqual([381, 39]);
    expect(tokenizer.encode("<|endoftext|>H")).toEqual([381, 39]);
  });

  it("decodes the ids that pad a vocabulary to nothing", async () => {
    const padded = { tokens: ["a", "[PAD1]"], token_type: [1, 5], merges: [] };
    expect(detokenize(await tokenizerOf(ggufWith({ model: "gpt2", pre: "qwen2", ...padded })), [0, 1, 2, 0])).toBe(
      "aa",
    );
  });
});

describe("SentencePiece", () => {
  const { tokens, types, texts, variants } = goldenJson<SentencePieceCases>("text/sentencepiece.json");
  const source = (metadata: object) => ggufWith({ model: "llama", tokens, token_type: types, ...metadata });

  it("gives llama.cpp's ids, also where scores tie and no space is added", async () => {
    for (const { metadata, ids } of variants) {
      const tokenizer = await tokenizerOf(source(metadata));
      expect(texts.map((text) => tokenizer.encode(text))).toEqual(ids);
    }
  });

  it("decodes any text back through byte pieces", async () => {
    const tokenizer = await tokenizerOf(source(variants[0].metadata));
    const spellable = anyText.filter((text) => !text.includes("▁"));
    fc.assert(fc.property(spellable, (text) => detokenize(tokenizer, tokenizer.encode(text)) === text));
  });

  it("keeps the space that parts a continuation from its prompt", async () => {
    const tokenizer = await tokenizerOf(source(variants[0].metadata));
    const the = tokens.indexOf("▁the");
    expect(new Detokenizer(tokenizer, "continue").push(the)).toBe(" the");
    expect(new Detokenizer(tokenizer, "start").push(the)).toBe("the");
  });

  it("reads the same vocabulary from tokenizer.json", async () => {
    const vocab = Object.fromEntries(tokens.map((token, id) => [token, id]));
    const merges = tokens
      .flatMap((token) => Array.from(token, (_, at) => [token.slice(0, at), token.slice(at)]))
      .filter((pair) => pair.every((piece) => piece in vocab));
    const file = {
      added_tokens: [{ id: 1, content: "<s>", special: true }],
      pre_tokenizer: { type: "Metaspace", prepend_scheme: "first", split: false },
      post_processor: { type: "TemplateProcessing", single: [{ SpecialToken: { id: "<s>" } }] },
      decoder: { type: "Sequence", decoders: [{ type: "Strip", content: " ", start: 1 }] },
      model: { type: "BPE", vocab, merges },
    };
    const tokenizer = await tokenizerOf(folderWith({ "tokenizer.json": file }));
    for (const index of [1, 3, 4]) {
      expect(tokenizer.encode(texts[index])).toEqual(variants[0].ids[index]);
      expect(detokenize(tokenizer, variants[0].ids[index])).toBe(texts[index]);
    }
  });
});

describe("what a checkpoint says about text", () => {
  it.each([
    [ggufWith({ model: "gpt2", pre: "novel-bpe" }), "unsupported-tokenizer", /"novel-bpe"; supported: gpt-2/],
    [ggufWith({ model: "gpt2" }), "unsupported-tokenizer", /tokenizer.ggml.pre\) is nothing/],
    [ggufWith({ model: "rwkv" }), "unsupported-tokenizer", /"rwkv"/],
    [ggufWith({ model: "llama", tokens: [] }), "unsupported-tokenizer", /tokenizer.ggml.scores/],
    [folderWith({ "tokenizer.json": { model: { type: "Unigram" } } }), "unsupported-tokenizer", /"Unigram"/],
    [folderWith({ "tokenizer.json": { model: { vocab: {} } } }), "corrupt-model", /tokenizer is not in the form/],
    [
      folderWith({
        "tokenizer.json": {
          model: { type: "BPE", vocab: { a: "0" }, merges: [] },
          pre_tokenizer: { type: "ByteLevel" },
        },
      }),
      "corrupt-model",
      /The id of a/,
    ],
  ])("refuses a tokenizer that it cannot reproduce (%#)", async (source, code, message) => {
    await expect(tokenizerOf(source)).rejects.toMatchObject({ code, message: expect.stringMatching(message) });
  });

  it("gathers the end tokens of every file", async () => {
    const source = goldenFolder("qwen2", {
      "config.json": { eos_token_id: 5 },
      "generation_config.json": { eos_token_id: [6, 7] },
      "tokenizer_config.json": { eos_token: { content: "<|endoftext|>" }, chat_template: "<|im_end|>" },
    });
    expect((await readText(source, true)).endTokens).toEqual([5, 6, 7, 381, 383]);
  });

  it("gathers a GGUF's end tokens, even with no tokenizer", async () => {
    const source = ggufWith({ model: "none", eos_token_id: 1, eot_token_id: 2, eom_token_id: 3 });
    expect(await readText(source, true)).toMatchObject({ tokenizer: undefined, endTokens: [1, 2, 3] });
  });

  it("prefers chat_template.jinja, and takes the default of a list", async () => {
    const chat_template = ["tool_use", "default"].map((name) => ({ name, template: `the ${name}` }));
    const files = { "tokenizer_config.json": { chat_template } };
    expect((await readText(folderWith(files), true)).chatTemplate).toBe("the default");
    expect((await readText(folderWith({ ...files, "chat_template.jinja": "own" }), true)).chatTemplate).toBe("own");
  });
});
