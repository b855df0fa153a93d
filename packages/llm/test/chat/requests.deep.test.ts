import { cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, it, onTestFinished } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { type ChatMessage, type ChatOptions, type LoadOptions, loadModel, type Model } from "../../src/index.js";
import { isValid } from "../grammar/judge.js";
import { goldenJson } from "../text-sources.js";
import { FAMILIES } from "./families.js";

const EXACT = { backend: "cpu", numerics: "exact", threads: 1, onNotice: () => {} } as const;
const model = await loadModel(golden("models/qwen2"), EXACT);
afterAll(() => model.dispose());

const user = (content: string): ChatMessage => ({ role: "user", content });
const QUESTION = [user("the river")];

/** A golden model with a longer context, and the same tokenizer as the rest. */
async function loadLong(name: string, options: LoadOptions = {}): Promise<Model> {
  const folder = mkdtempSync(join(tmpdir(), "plumbline-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  cpSync(golden(`models/${name}/model.safetensors`), join(folder, "model.safetensors"));
  for (const file of ["tokenizer.json", "tokenizer_config.json"])
    cpSync(golden(`models/qwen2/${file}`), join(folder, file));
  writeFileSync(
    join(folder, "config.json"),
    JSON.stringify({ ...goldenJson(`models/${name}/config.json`), max_position_embeddings: 4096 }),
  );
  const loaded = await loadModel(folder, { ...EXACT, ...options });
  onTestFinished(() => loaded.dispose());
  return loaded;
}

describe("many requests", () => {
  it("give their solo answers, 32 at once, with too few pages for all", async () => {
    const ask = async (index: number, options: ChatOptions = {}) => {
      const question = [user(`${index} ${"the river and the stone ".repeat(index % 5)}`)];
      const { logprobs } = await model
        .chat(question, { maxTokens: 24, ignoreEos: true, logprobs: 0, ...options })
        .collect();
      return logprobs?.map(({ token }) => token);
    };
    const together = Promise.all(Array.from({ length: 32 }, (_, index) => ask(index)));
    await expect
      .poll(() => model.occupancy, { interval: 1, timeout: 60_000 })
      .toSatisfy(({ running, waiting }) => running > 1 && waiting > 0);
    for (const [index, tokens] of (await together).entries())
      expect(tokens).toEqual(await ask(index, { reusePrefix: false }));
    expect(model.occupancy).toEqual({ running: 0, waiting: 0, pagesUsed: 0, pagesTotal: 16 });
  });

  it("go on while a template loops, until it fails at its limit", async () => {
    const chatTemplate = `{% set r = range(1000) %}${"{% for i in r %}".repeat(5)}${"{% endfor %}".repeat(5)}`;
    const order: string[] = [];
    const looping = model
      .chat(QUESTION, { chatTemplate })
      .collect()
      .catch((error) => order.push(error.message));
    await model.chat(QUESTION, { maxTokens: 2 }).collect();
    order.push("answered");
    await looping;
    expect(order).toEqual(["answered", expect.stringContaining("limit of 2000 ms")]);
  });
});

describe.each(["qwen2", "nemotron_h"])("the second turn of a 2,000-token chat with %s", (name) => {
  it("computes only its new tokens", async () => {
    const long = await loadLong(name);
    const opening = [user("the river and the stone, ".repeat(335))];
    // One letter again and again is read back as the tokens that were written.
    const [letter] = await long.tokenize("Z");
    const first = await long.chat(opening, { maxTokens: 5, logitBias: { [letter]: 100 } }).collect();
    const turns = [...opening, { role: "assistant", content: first.text }, user("and then?")];
    const second = await long.chat(turns, { maxTokens: 8 }).collect();
    expect(first.usage.promptTokens).toBeGreaterThanOrEqual(2000);
    // An answer's last token is never fed.
    expect(second.usage.cachedTokens).toBe(first.usage.promptTokens + 4);
    expect(second.text).toBe((await long.chat(turns, { maxTokens: 8, reusePrefix: false }).collect()).text);
  });
});

describe("a chat that outgrows the context", () => {
  const turn = (index: number): ChatMessage[] => [
    user(`${index} ${"the river ".repeat(10)}`),
    { role: "assistant", content: "yes" },
  ];
  const system = { role: "system", content: "Be brief." };
  const chat = [system, ...Array.from({ length: 20 }, (_, index) => turn(index)).flat(), user("and?")];

  it("is an error with both numbers", async () => {
    const message = expect.stringMatching(`${(await model.tokenize(chat)).length} tokens.*512.*drop-oldest`);
    await expect(model.chat(chat).collect()).rejects.toMatchObject({ code: "context-exceeded", message });
  });

  it("or drops as few whole turns as leave room for the answer", async () => {
    const from = (first: number): Promise<number[]> => model.tokenize([system, ...chat.slice(1 + 2 * first)]);
    const options = { overflow: "drop-oldest", maxTokens: 100 } as const;
    const shortened = await Promise.all(Array.from({ length: 20 }, (_, first) => from(first)));
    const expected = shortened.find(({ length }) => length <= 412);
    expect(await model.tokenize(chat, options)).toEqual(expected);
    for await (const _chunk of model.chat(chat, options)) break;
    await expect(model.chat([...chat, user("x ".repeat(600))], options).collect()).rejects.toThrow(/earlier turns/);
  });
});

describe("a result", () => {
  it("has the model's own log-probabilities, whatever the bias", async () => {
    let logits: Float32Array = new Float32Array();
    for await (logits of model.logits([5, 6]));
    const normalizer = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
    const ranked = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
    const scored = (token: number) => ({ token, logprob: expect.closeTo(logits[token] - normalizer, 4) });
    const stream = model.generate([5, 6], { logprobs: 3, maxTokens: 2, logitBias: { 32: 100 } });
    const expected = { ...scored(32), text: "A", bytes: [65], topLogprobs: ranked.slice(0, 3).map(scored) };
    expect((await stream.next()).value).toMatchObject(expected);
    expect((await stream.collect()).logprobs).toMatchObject([expected, { token: 32 }]);
  });

  it("counts cached tokens after a stop string and after a break", async () => {
    const prompt = Array.from({ length: 40 }, (_, index) => index);
    await model.generate(prompt, { maxTokens: 1 }).collect();
    const stopped = await model.generate(prompt, { logitBias: { 32: 100 }, stop: "AA" }).collect();
    const broken = model.generate(prompt);
    for await (const _chunk of broken) break;
    expect([stopped, broken.result]).toMatchObject([{ usage: { cachedTokens: 39 } }, { usage: { cachedTokens: 39 } }]);
  });

  it.each(Object.entries(FAMILIES))(
    "has the call that was demanded of random weights, in the syntax of %s",
    async (_name, family) => {
      const properties = {
        n: { type: "integer", maximum: 9 },
        s: { type: "string", maxLength: 4 },
        b: { type: "boolean" },
      };
      const tools = [{ name: "f", parameters: { type: "object", properties, required: ["s"] } }, { name: "g" }];
      const options = { chatTemplate: family.template, tools, temperature: 1.5, parallelToolCalls: false };
      const long = await loadLong("qwen2");
      for (const [seed, toolChoice] of ([{ name: "f" }, "required"] as const).entries()) {
        const { toolCalls, finishReason, text } = await long.chat(QUESTION, { ...options, seed, toolChoice }).collect();
        expect([finishReason, text, toolCalls.length]).toEqual(["tool-calls", "", 1]);
        const [{ name, arguments: json }] = toolCalls;
        expect(
          toolChoice === "required" && name === "g" ? /^{\s*}$/.test(json) : isValid(tools[0].parameters, json),
          json,
        ).toBe(true);
      }
    },
  );

  it.each([
    { logitBias: { 384: 1 } },
    { logitBias: { 1: 101 } },
    { logprobs: 21 },
    { tools: [{ name: "a b" }] },
    { tools: [{ name: "a" }, { name: "a" }] },
    { tools: [{ name: "a", schema: {} }] },
    { toolChoice: "required" },
    { tools: [{ name: "a" }], toolChoice: { name: "b" } },
  ])("is refused for %j", async (options) => {
    await expect(model.chat(QUESTION, options as ChatOptions).collect()).rejects.toMatchObject({ code: "bad-option" });
  });
});
