import { BPE, Tokenizer as Library } from "@huggingface/tokenizers";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { atOnce, inSlices, type Work } from "../src/base/slices.js";
import { Normalizer } from "../src/text/normalizer.js";
import { folderWith, ggufWith, goldenFolder, goldenJson, tokenizerOf } from "./text-sources.js";

function pausesOf(work: Work<unknown>): number {
  return [...work].length;
}

const { tokens, types, variants } = goldenJson<{ tokens: string[]; types: number[]; variants: { metadata: object }[] }>(
  "text/sentencepiece.json",
);
const SOURCES = {
  "byte-level BPE": goldenFolder("qwen2"),
  SentencePiece: ggufWith({ model: "llama", tokens, token_type: types, ...variants[0].metadata }),
  WordPiece: goldenFolder("bert"),
};

describe.each(Object.entries(SOURCES))("%s", (_name, source) => {
  const sentence = "The river rose, and 你好 é\n";

  test("stops at the first word past the limit, with the start of the text's ids", async () => {
    const tokenizer = await tokenizerOf(source);
    const start = tokenizer.encode(sentence.repeat(40));
    const text = sentence.repeat(70_000);
    const ids = atOnce(tokenizer.encoding(text, { most: 100 }));
    expect(ids.length).toBeGreaterThan(100);
    expect(ids).toEqual(start.slice(0, Math.min(ids.length, 120)));
    // A pause for each word and each part that is normalized; the whole text has 500,000 words.
    expect(pausesOf(tokenizer.encoding(text, { most: 100 }))).toBeLessThan(2000);
  });

  test("lets other tasks run, and hears of an abort between slices", async () => {
    const tokenizer = await tokenizerOf(source);
    const controller = new AbortController();
    setImmediate(() => controller.abort(new Error("Enough.")));
    await expect(inSlices(tokenizer.encoding(sentence.repeat(70_000)), controller.signal)).rejects.toThrow("Enough.");
  });
});

test("the merges of one long word can pause", async () => {
  const tokenizer = await tokenizerOf(goldenFolder("gpt2"));
  expect(pausesOf(tokenizer.encoding("the".repeat(10_000)))).toBeGreaterThan(50);
});

test("a pattern is found after a long stretch without it", async () => {
  const file = goldenJson<{ model: object }>("models/gpt2/tokenizer.json");
  const splits = ["\\p{N}+", " ?\\S+"].map((Regex) => ({ type: "Split", pattern: { Regex }, behavior: "Isolated" }));
  const pre_tokenizer = { type: "Sequence", pretokenizers: [...splits, { type: "ByteLevel", use_regex: false }] };
  const tokenizer = await tokenizerOf(folderWith({ "tokenizer.json": { ...file, pre_tokenizer } }));
  const word = " riverbanks";
  const ids = tokenizer.encode(`${word.repeat(40_000)} the1the`);
  expect(ids.slice(40_000 * tokenizer.encode(word).length)).toEqual(tokenizer.encode(" the1the"));
});

test("SentencePiece takes a long text though one of its tokens spans a space", async () => {
  const spanning = { tokens: [...tokens, ">▁<"], token_type: [...types, 1], scores: [...tokens, ""].map(() => 0) };
  const tokenizer = await tokenizerOf(ggufWith({ model: "llama", ...spanning }));
  expect(atOnce(tokenizer.encoding("the cat ".repeat(30_000), { most: 10 })).length).toBeLessThan(20);
});

describe("normalizing", () => {
  const FORMS = ["NFC", "NFD", "NFKC", "NFKD"];

  test.each(FORMS)("in parts gives %s of the whole, wherever the cut falls", (form) => {
    const normalizer = new Normalizer({ type: form });
    const awkward = fc.constantFrom(..."a\u0301\u0316\u1100\u1161\u11A8가ㄱㅏｶﾞ\u0BC6\u0BBE😀 ");
    const check = fc.property(fc.string({ unit: awkward, minLength: 12, maxLength: 20 }), (middle) => {
      const text = "x".repeat(2042) + middle;
      return atOnce(normalizer.normalize(text)) === text.normalize(form);
    });
    fc.assert(check, { numRuns: 300 });
  });

  test.each([...FORMS, "BertNormalizer", "Precompiled"])("%s refuses an endless run of combining marks", (type) => {
    const normalizer = new Normalizer({ type, lowercase: true });
    for (const marks of ["\u0301\u0316", "\uFF9E\u0301"]) {
      const run = (count: number): string => atOnce(normalizer.normalize(`a${marks.repeat(count / 2)}`));
      expect(run(1000)).toMatch(/^[aá]/);
      for (const count of [1002, 150_000, 1_500_000]) expect(() => run(count)).toThrow(/limit of 1000 combining marks/);
    }
  });
});

describe("beside the library's own pipeline", () => {
  test("added tokens strip, nest and are normalized alike", async () => {
    const file = goldenJson<{ added_tokens: object[] }>("models/gpt2/tokenizer.json");
    const more = [
      { content: "<l>", lstrip: true, special: true },
      { content: "<r>", rstrip: true, special: true },
      { content: "<r>x", normalized: false },
      { content: "Big", normalized: true },
    ].map((token, index) => ({ id: 1000 + index, special: false, ...token }));
    const changed = { ...file, normalizer: { type: "Lowercase" }, added_tokens: [...file.added_tokens, ...more] };
    const [ours, theirs] = [await tokenizerOf(folderWith({ "tokenizer.json": changed })), new Library(changed, {})];
    const piece = fc.constantFrom("<l>", "<r>", "x", "BIG", "Big", " ", "\n", "the", "<");
    fc.assert(
      fc.property(fc.string({ unit: piece }), (text) => {
        expect(ours.encode(text)).toEqual(theirs.encode(text, { add_special_tokens: false }).ids);
      }),
    );
  });

  test("the library's BPE cannot let two merges tie, so that the leftmost wins", async () => {
    const vocab = ["a", "b", "c", "bc", "ab"];
    const tied = {
      model: "llama",
      tokens: vocab,
      scores: vocab.map(() => 0),
      add_space_prefix: false,
      add_bos_token: false,
    };
    const ours = await tokenizerOf(ggufWith(tied));
    expect(ours.encode("abc").map((id) => vocab[id])).toEqual(["ab", "c"]);
    const ids = Object.fromEntries(vocab.map((token, id) => [token, id]));
    expect(new BPE({ type: "BPE", vocab: ids, merges: ["b c", "a b"] }).encode(["abc"])).toEqual(["a", "bc"]);
  });
});
