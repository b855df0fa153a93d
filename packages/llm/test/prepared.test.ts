import { afterAll, expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { loadModel } from "../src/index.js";

const model = await loadModel(golden("models/llama/model.gguf"), {
  backend: "cpu",
  numerics: "exact",
  threads: 1,
  onNotice() {},
});
afterAll(() => model.dispose());

const messages = [{ role: "user", content: "Hello" }];

test("a prepared prompt gives the answers of chat and generate, each under its own seed", async () => {
  const options = { maxTokens: 6, temperature: 1 };
  const [chat, plain] = await Promise.all([model.prepare(messages, options), model.prepare("Hello", options)]);
  expect([chat.tokens, plain.tokens]).toEqual([await model.tokenize(messages), await model.tokenize("Hello")]);
  for (const seed of [1, 2]) {
    const answers = [chat.start({ seed }), plain.start({ seed })];
    answers.push(model.chat(messages, { ...options, seed }), model.generate("Hello", { ...options, seed }));
    const texts = await Promise.all(answers.map(async (each) => (await each.collect()).text));
    expect(texts.slice(0, 2)).toEqual(texts.slice(2));
  }
});

test("a prompt far past the context is refused without being counted to its end", async () => {
  const text = "word ".repeat(300_000);
  const message = expect.stringContaining(`more than ${model.contextLength + 1000} tokens`);
  for (const input of [text, [{ role: "user", content: text }]]) {
    await expect(model.prepare(input)).rejects.toMatchObject({ code: "context-exceeded", message });
  }
});

test("the log-probabilities of given tokens are those that they were generated with", async () => {
  const prompt = await model.tokenize("Hello");
  const { logprobs = [] } = await model.generate(prompt, { maxTokens: 5, logprobs: 2 }).collect();
  const scored = [];
  for await (const each of model.logprobs([...prompt, ...logprobs.map(({ token }) => token)], { top: 2 })) {
    scored.push(each);
  }
  const near = (each: { logprob: number }) => ({ ...each, logprob: expect.closeTo(each.logprob, 3) });
  expect(scored.slice(prompt.length - 1)).toEqual(
    logprobs.map((each) => ({ ...near(each), topLogprobs: each.topLogprobs.map(near) })),
  );
});

test("a text's bare tokens spell it", async () => {
  const ids = await model.tokenize("Héllo 你", { addSpecialTokens: false });
  expect(Buffer.concat(await model.tokenBytes(ids)).toString()).toBe("Héllo 你");
});

test("the result names the stop string that ended it", async () => {
  const [a] = await model.tokenize("a", { addSpecialTokens: false });
  const stopped = await model.generate("x", { maxTokens: 4, logitBias: { [a]: 100 }, stop: ["b", "aa"] }).collect();
  expect(stopped).toMatchObject({ text: "", stopString: "aa" });
});
