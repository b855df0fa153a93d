import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { loadModel } from "../src/index.js";
import { readText } from "../src/text/read.js";
import { opened, scratch } from "./checkpoint/fixtures.js";
import { model, QUIET, quantized } from "./quantize/fixtures.js";
import { folderWith, ggufWith, goldenJson, tokenizerOf } from "./text-sources.js";

function qwenWith(files: Record<string, string>): string {
  const folder = scratch();
  cpSync(model("qwen2"), folder, { recursive: true, filter: (path) => !path.endsWith(".gguf") });
  mkdirSync(join(folder, "additional_chat_templates"));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return folder;
}

test("suppress_tokens are never written, from a folder or from its GGUF, unless a request biases them", async () => {
  async function firstTokens(source: string, ...biases: Record<number, number>[]): Promise<number[]> {
    const loaded = await loadModel(source, { backend: "reference", ...QUIET });
    const tokens: number[] = [];
    for (const logitBias of biases) {
      for await (const { token } of loaded.generate([5], { maxTokens: 1, logitBias })) tokens.push(token);
    }
    await loaded.dispose();
    return tokens;
  }
  const [best] = await firstTokens(model("qwen2"), {});
  const folder = qwenWith({ "generation_config.json": JSON.stringify({ suppress_tokens: [best, 1e6] }) });
  for (const source of [folder, (await quantized(folder, { type: "bf16" })).out]) {
    const [other, unbanned] = await firstTokens(source, {}, { [best]: 0 });
    expect([other === best, unbanned]).toEqual([false, best]);
  }
});

describe("recommended sampling", () => {
  test.each([
    [{}, {}],
    [{ do_sample: true }, { temperature: 1 }],
    [
      { do_sample: true, top_k: 64, top_p: 0.95 },
      { temperature: 1, topK: 64, topP: 0.95 },
    ],
    [
      { do_sample: false, temperature: 0.7, repetition_penalty: 1.1 },
      { temperature: 0, repetitionPenalty: 1.1 },
    ],
    [
      { temperature: 0.3, min_p: 0.15, top_k: -1, top_p: null },
      { temperature: 0.3, minP: 0.15 },
    ],
  ])("of %j is %j", async (json, expected) => {
    expect((await readText(folderWith({ "generation_config.json": json }), true)).sampling).toEqual(expected);
  });

  test.each([
    [{ top_p: "0,9" }, /top_p is "0,9" in "generation_config.json"/],
    [{ temperature: Number.POSITIVE_INFINITY }, /temperature is Infinity/],
    [{ eos_token_id: [2, "7"] }, /eos_token_id is \[2,"7"\]/],
  ])("names a value that is no number, in %j", async (json, message) => {
    await expect(readText(folderWith({ "generation_config.json": json }), true)).rejects.toThrow(message);
  });

  test("survives quantizing, and applies only to a request that takes it", async () => {
    const json = { do_sample: true, temperature: 1.7, top_k: 20, top_p: 0.95, min_p: 0.01, repetition_penalty: 1.05 };
    const { out } = await quantized(qwenWith({ "generation_config.json": JSON.stringify(json) }), { type: "f32" });
    const loaded = await loadModel(out, { backend: "cpu", threads: 1, ...QUIET });
    const expected = { temperature: 1.7, topK: 20, topP: 0.95, minP: 0.01, repetitionPenalty: 1.05 };
    expect(loaded.recommendedSampling).toEqual(expected);
    const answer = async (options: object) =>
      (await loaded.generate("Hi", { maxTokens: 12, ignoreEos: true, seed: 1, ...options }).collect()).text;
    expect(await answer({})).toBe(await answer({ temperature: 0 }));
    expect(await answer(loaded.recommendedSampling)).not.toBe(await answer({}));
    await loaded.dispose();
  });
});

describe("named chat templates", () => {
  test("come from the list in tokenizer_config.json", async () => {
    const chat_template = ["tool_use", "default", "rag"].map((name) => ({ name, template: `the ${name}` }));
    expect(await readText(folderWith({ "tokenizer_config.json": { chat_template } }), true)).toMatchObject({
      chatTemplate: "the default",
      namedTemplates: { tool_use: "the tool_use", rag: "the rag" },
    });
  });

  test("come from additional_chat_templates, and survive quantizing", async () => {
    const folder = qwenWith({ "chat_template.jinja": "plain", "additional_chat_templates/tool_use.jinja": "tools" });
    for (const source of [folder, (await quantized(folder, { type: "f32" })).out]) {
      const { chatTemplate, namedTemplates } = await readText((await opened(source)).text, true);
      expect([chatTemplate, namedTemplates]).toEqual(["plain", { tool_use: "tools" }]);
    }
  });
});

describe("a GGUF's end tokens", () => {
  test.each([
    [["a", "<|eom_id|>", "<|end_of_text|>", "<|eot_id|>"], {}, [1, 2, 3]],
    [["a", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<|fim_prefix|>"], {}, [1, 2, 3]],
    [["a", "<|fim_pad|>", "b"], { fim_pad_token_id: 2 }, [2]],
    [["<|end|>", "</s>"], {}, [0, 1]],
    [["<|end|>", "<|return|>", "<|call|>"], {}, [1, 2]],
    [["</s>", "<|tool_response>", "<turn|>"], {}, [1, 2]],
    [["a", "b", "c"], { eos_token_id: 0, eos_token_ids: [0, 2] }, [0, 2]],
  ])("among %j with %j are %j", async (tokens, keys, expected) => {
    const source = ggufWith({ model: "gpt2", pre: "qwen2", merges: [], tokens, ...keys });
    for (const withTokenizer of [true, false]) {
      expect((await readText(source, withTokenizer)).endTokens.toSorted()).toEqual(expected);
    }
  });

  test("are control tokens if the template writes them, whatever type they have", async () => {
    const keys = { model: "gpt2", pre: "qwen2", merges: [], tokens: ["a", "<end_of_turn>", "</s>"] };
    const tokenizer = await tokenizerOf(ggufWith({ ...keys, "tokenizer.chat_template": "<end_of_turn>" }));
    expect([...tokenizer.controls]).toEqual([[1, "<end_of_turn>"]]);
  });
});

test("Phi-3's markers strip the white space after them, in a GGUF of that name alone", async () => {
  const { tokens, types, variants } = goldenJson<{
    tokens: string[];
    types: number[];
    variants: { metadata: object }[];
  }>("text/sentencepiece.json");
  const keys = { model: "llama", tokens: [...tokens, "<|user|>"], token_type: [...types, 3], ...variants[0].metadata };
  const phi = await tokenizerOf(ggufWith({ ...keys, "general.name": "Phi3" }));
  const other = await tokenizerOf(ggufWith(keys));
  expect(phi.encode("<|user|>\n the")).toEqual(other.encode("<|user|>the"));
  expect(other.encode("<|user|>\n the")).not.toEqual(other.encode("<|user|>the"));
  expect(phi.encode("<s>\nthe")).toEqual(other.encode("<s>\nthe"));
});
