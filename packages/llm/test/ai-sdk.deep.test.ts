import * as sdk6 from "ai";
import * as sdk7 from "ai-7";
import { afterAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { golden } from "../../../test/support/goldens.js";
import { createPlumbline, plumbline } from "../src/ai-sdk/index.js";
import { type LoadOptions, loadModel } from "../src/index.js";
import { FAMILIES } from "./chat/families.js";

const LLAMA = golden("models/llama/model.gguf");
const BERT = golden("models/bert/model.gguf");
const OPTIONS: LoadOptions = { backend: "cpu", numerics: "exact", threads: 1, onNotice() {} };

const loaded = await loadModel(LLAMA, OPTIONS);
const provider = createPlumbline(OPTIONS);
afterAll(() => Promise.all([loaded.dispose(), provider.dispose()]));

const model = plumbline(loaded);
const HELLO = { model, prompt: "Hello", maxOutputTokens: 12 };
const solo = await loaded.chat([{ role: "user", content: "Hello" }], { maxTokens: 12 }).collect();

async function all<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const found: Item[] = [];
  for await (const item of items) found.push(item);
  return found;
}

describe.each([
  [6, sdk6],
  [7, sdk7 as unknown as typeof sdk6],
])("AI SDK %i", (_version, sdk) => {
  const {
    createProviderRegistry,
    embed,
    embedMany,
    generateObject,
    generateText,
    Output,
    stepCountIs,
    streamText,
    tool,
  } = sdk;

  describe("text", () => {
    test("is the library's answer, whole or streamed", async () => {
      const usage = { inputTokens: solo.usage.promptTokens, outputTokens: 12 };
      const whole = await generateText(HELLO);
      expect([whole.text, whole.finishReason, whole.usage]).toMatchObject([solo.text, "length", usage]);
      const stream = streamText(HELLO);
      const pieces = await all(stream.textStream);
      expect(pieces.length).toBeGreaterThan(1);
      expect([pieces.join(""), await stream.finishReason, await stream.usage]).toMatchObject([
        solo.text,
        "length",
        usage,
      ]);
    });

    test("follows the SDK's settings and the provider's own", async () => {
      const settings = { temperature: 1.5, topK: 50, topP: 0.9, seed: 7, presencePenalty: 1, frequencyPenalty: 0.5 };
      const messages = [
        { role: "system", content: "Be brief." },
        { role: "user", content: "Hello" },
      ];
      const expected = await loaded.chat(messages, { ...settings, minP: 0.3, maxTokens: 12 }).collect();
      const request = { ...HELLO, ...settings, system: "Be brief.", providerOptions: { plumbline: { minP: 0.3 } } };
      expect((await generateText(request)).text).toBe(expected.text);
      const stopped = await generateText({ ...HELLO, stopSequences: [solo.text.slice(0, 2)] });
      expect([stopped.text, stopped.finishReason]).toEqual(["", "stop"]);
    });

    test("keeps reasoning apart", async () => {
      const request = {
        ...HELLO,
        providerOptions: { plumbline: { chatTemplate: "{{ messages[0].content }}<think>" } },
      };
      const { text, reasoningText, usage } = await generateText(request);
      expect([text, reasoningText, usage.outputTokenDetails.reasoningTokens]).toEqual([
        "",
        expect.stringMatching(/./),
        12,
      ]);
      expect(await streamText(request).reasoningText).toBe(reasoningText);
    });

    test("fails with the library's errors, which a stream gives to onError", async () => {
      const long = { model, prompt: "word ".repeat(600) };
      await expect(generateText(long)).rejects.toMatchObject({ code: "context-exceeded" });
      const onError = vi.fn();
      await streamText({ ...long, onError }).consumeStream();
      expect(onError.mock.calls).toMatchObject([[{ error: { code: "context-exceeded" } }]]);
      const picture = generateText({
        model,
        messages: [{ role: "user", content: [{ type: "image", image: new Uint8Array(4) }] }],
      });
      await expect(picture).rejects.toMatchObject({ code: "wrong-task" });
    });

    test("stops on abort, and frees its pages", async () => {
      const controller = new AbortController();
      const endless = { model, prompt: "Hello", providerOptions: { plumbline: { ignoreEos: true } } };
      const stream = streamText({ ...endless, abortSignal: controller.signal, onChunk: () => controller.abort() });
      expect((await all(stream.fullStream)).at(-1)?.type).toBe("abort");
      expect(loaded.occupancy).toMatchObject({ running: 0, pagesUsed: 0 });
    });
  });

  // The weights are random, so only a schema with few values is sure to end in time.
  const Trip = z.object({ city: z.enum(["Oslo", "Lima"]), days: z.int().min(1).max(9) });
  const SAMPLED = { model, prompt: "the river", temperature: 1, seed: 1, maxOutputTokens: 200 };

  test("an object fits its schema, whole or streamed", async () => {
    const { object } = await generateObject({ ...SAMPLED, schema: Trip });
    const request = { ...SAMPLED, output: Output.object({ schema: Trip }) };
    expect((await generateText(request)).output).toEqual(Trip.parse(object));
    expect((await all(streamText(request).partialOutputStream)).at(-1)).toEqual(object);
  });

  test.each([generateText, streamText])("%o runs a tool, and gives the model its result", async (run) => {
    const execute = vi.fn(async (trip: z.infer<typeof Trip>) => ({ booked: trip.city }));
    const onInputDelta = vi.fn();
    const chat = vi.spyOn(loaded, "chat");
    onTestFinished(() => chat.mockRestore());
    const result = await run({
      ...SAMPLED,
      tools: { book: tool({ inputSchema: Trip, execute, onInputDelta }) },
      prepareStep: ({ stepNumber }) => ({ toolChoice: stepNumber === 0 ? "required" : "none" }),
      stopWhen: stepCountIs(2),
      providerOptions: {
        plumbline: { chatTemplate: FAMILIES["Qwen3.5 and Nemotron 3"].template, parallelToolCalls: false },
      },
    });
    const [calling, answering] = await result.steps;
    const [{ input, toolCallId }] = calling.toolCalls;
    expect([calling.finishReason, answering.toolCalls]).toEqual(["tool-calls", []]);
    expect(execute).toHaveBeenCalledExactlyOnceWith(Trip.parse(input), expect.anything());
    expect(chat.mock.calls[1][0].slice(1)).toMatchObject([
      { role: "assistant", toolCalls: [{ id: toolCallId, name: "book", arguments: input }] },
      { role: "tool", toolCallId, content: JSON.stringify({ booked: Trip.parse(input).city }) },
    ]);
    const streamed = onInputDelta.mock.calls.map(([{ inputTextDelta }]) => inputTextDelta).join("");
    if (run === streamText) expect(JSON.parse(streamed)).toEqual(input);
  });

  test("embeddings are the library's", async () => {
    const bert = await loadModel(BERT, OPTIONS);
    const values = ["hello world", "the second text"];
    const expected = (await bert.embed(values)).map((vector) => Array.from(vector));
    expect((await embedMany({ model: provider.embeddingModel(BERT), values })).embeddings).toEqual(expected);
    const { usage } = await embed({ model: plumbline.embeddingModel(bert), value: values[0] });
    expect(usage.tokens).toBe((await bert.tokenize(values[0])).length);
    await bert.dispose();
  });

  test("a model that is named is loaded once, and again after dispose", async () => {
    const onNotice = vi.fn();
    const own = createPlumbline({ ...OPTIONS, onNotice });
    const models = [own(LLAMA), createProviderRegistry({ own }).languageModel(`own:${LLAMA}`)];
    for (const { text } of await Promise.all(models.map((each) => generateText({ ...HELLO, model: each })))) {
      expect(text).toBe(solo.text);
    }
    expect(onNotice).toHaveBeenCalledOnce();
    await own.dispose();
    expect((await generateText({ ...HELLO, model: models[0] })).text).toBe(solo.text);
    await expect(generateText({ ...HELLO, model: own("./absent.gguf") })).rejects.toMatchObject({
      code: "model-not-found",
    });
    await own.dispose();
  });
});

test.each([
  [undefined, undefined, "|x"],
  ["provider-default", undefined, "|x"],
  ["none", undefined, "False|x"],
  ["high", undefined, "True|highx"],
  ["none", true, "True|x"],
] as const)("AI SDK 7's reasoning %s, with thinking %s, reaches the template", async (reasoning, thinking, prompt) => {
  const chatTemplate = "{{ enable_thinking }}|{{ reasoning_effort }}{{ own }}";
  const chat = vi.spyOn(loaded, "chat");
  onTestFinished(() => chat.mockRestore());
  const own = { chatTemplate, templateVariables: { own: "x" }, ...(thinking && { thinking }) };
  await sdk7.generateText({ ...HELLO, reasoning, providerOptions: { plumbline: own } });
  expect(await loaded.detokenize(await loaded.tokenize(...chat.mock.calls[0]))).toBe(prompt);
});
