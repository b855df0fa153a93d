import type { Engine, GenerateOptions as EngineOptions } from "@plumbline/executor";
import { GREEDY, rankingOf } from "@plumbline/executor/internal";
import { describe, expect, it } from "vitest";
import { createRequest, type ModelParts } from "../../src/generation/request.js";
import { startGeneration } from "../../src/generation/stream.js";
import type { GenerateOptions } from "../../src/index.js";
import { goldenFolder, tokenizerOf } from "../text-sources.js";
import { samplerOf } from "./draws.js";

const tokenizer = await tokenizerOf(goldenFolder("qwen2"));
const END = 999;
const tokenOf = (character: string): number => tokenizer.encode(character)[0];

/** A model that wants to write a text, a character at a time. It would sooner skip a point than stop short. */
function wanting(script: string): Engine {
  async function* generate(prompt: readonly number[], { logprobs, choose, maxTokens = 99, onEnd }: EngineOptions) {
    const tokens = [...prompt];
    onEnd?.(prompt.length - 1);
    while (tokens.length - prompt.length < maxTokens) {
      const logits = new Float32Array(END + 1);
      logits[END] = 2;
      logits[tokenOf("]")] = 1;
      if (tokens.length <= script.length) logits[tokenOf(script[tokens.length - 1])] = 3;
      if (script[tokens.length - 1] === ".") logits[tokenOf(script[tokens.length])] = 2.5;
      const given = logits.slice();
      const token = (await choose?.(logits, samplerOf(logits, GREEDY, 0))) as number;
      logprobs?.onToken(token, rankingOf(given, token, 0));
      if (token === END) return { finishReason: "stop" };
      tokens.push(token);
      yield token;
    }
    return { finishReason: "length" };
  }
  return { generate } as unknown as Engine;
}

function answer(script: string, items: object, options: GenerateOptions = {}) {
  const adapters = { slotOf: async () => undefined } as unknown as ModelParts["adapters"];
  const model = {
    engine: wanting(script),
    adapters,
    tokenizer,
    endTokens: [END],
    suppressed: [],
    vocabularySize: END + 1,
  };
  const all = { ...options, schema: { type: "array", items }, logprobs: 0 };
  return startGeneration(() => createRequest(model, { tokens: [0] }, all, "continue")).collect();
}

const INTEGER = { type: "integer" };

describe("a number that only an exponent could make valid", () => {
  it.each([
    ["[19.99]", INTEGER, "[19]"],
    ["[7,3.5]", INTEGER, "[7,3]"],
    ["[100]", { maximum: 10 }, "[10]"],
    ["[0.125]", { multipleOf: 0.01 }, "[0.12]"],
  ])("is not given one that the model did not mean: %s under %j", async (script, items, expected) => {
    const { text, logprobs = [], usage, finishReason } = await answer(script, items);
    expect([text, logprobs.map((each) => each.text).join(""), finishReason]).toEqual([expected, expected, "stop"]);
    expect(usage).toMatchObject({ completionTokens: expected.length, cachedTokens: 0 });
  });

  it.each([
    ["[1.5e8,2.0]", INTEGER],
    ["[100e-1]", { maximum: 10 }],
    ["[1.5e-8]", { type: "number" }],
  ])("is kept if the model finishes it: %s under %j", async (script, items) => {
    expect((await answer(script, items)).text).toBe(script);
  });

  it("counts toward the token limit only while it is kept", async () => {
    expect(await answer("[1.55e2]", INTEGER, { maxTokens: 4 })).toMatchObject({ text: "[1.5", finishReason: "length" });
    expect(await answer("[1.5]", INTEGER, { maxTokens: 5 })).toMatchObject({ text: "[1]", finishReason: "stop" });
  });
});
