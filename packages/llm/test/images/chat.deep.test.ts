import { readFileSync } from "node:fs";
import * as sdk6 from "ai";
import * as sdk7 from "ai-7";
import sharp from "sharp";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { golden } from "../../../../test/support/goldens.js";
import { drawn, imageFile, visionCase } from "../../../../test/support/pictures.js";
import { hasPublicFiles, PUBLIC_FILES_NOTE, publicFile } from "../../../../test/support/public-files.js";
import { createChatTransport } from "../../src/ai-sdk/chat-transport.js";
import { plumbline } from "../../src/ai-sdk/index.js";
import { type ChatMessage, type ChatOptions, type LoadOptions, loadModel, type Model } from "../../src/index.js";
import { goldenBytes, isolate, parseSafetensors } from "../checkpoint/fixtures.js";
import { MockHub } from "../checkpoint/servers.js";
import { PlainChat } from "../plain-chat.js";

const OPTIONS: LoadOptions = { backend: "cpu", numerics: "exact", threads: 1, onNotice() {} };

async function load(source: string, options: LoadOptions = {}): Promise<Model> {
  const model = await loadModel(source, { ...OPTIONS, ...options });
  onTestFinished(() => model.dispose());
  return model;
}

const text = (words: string) => ({ type: "text", text: words }) as const;
const image = (given: unknown) => ({ type: "image", image: given as Uint8Array }) as const;
const user = (...content: ReturnType<typeof text | typeof image>[]): ChatMessage => ({ role: "user", content });

async function answer(model: Model, messages: readonly ChatMessage[]) {
  const { logprobs = [], usage } = await model.chat(messages, { maxTokens: 8, ignoreEos: true, logprobs: 0 }).collect();
  return { usage, tokens: logprobs.map(({ token }) => token), logprobs: logprobs.map(({ logprob }) => logprob) };
}

test.each([
  ["qwen3_5_vision", "", {}],
  ["gemma3_vision", "", {}],
  ["gemma4_vision", "", {}],
  ["gemma3_vision", "/model.gguf", {}],
  // No GGUF records the budget.
  ["gemma4_vision", "/model.gguf", { imageTokens: 70 }],
  ["qwen3_5_vision", "/model.gguf", {}],
])("%s%s answers the PNG files as transformers does", async (name, file, options) => {
  const model = await load(golden(`models/${name}${file}`), options);
  const expected = visionCase(name);
  const found = await answer(model, [{ role: "user", content: expected.parts }]);
  expect(found.tokens).toEqual(expected.greedy);
  expect(Math.max(...found.logprobs.map((each, at) => Math.abs(each - expected.logprobs[at])))).toBeLessThan(1e-3);

  const { input_ids: ids } = parseSafetensors(goldenBytes(`${name}/expected.safetensors`));
  expect(found.usage.promptTokens).toBe(ids.shape.at(-1));
  const swapped = [0, 3, 2, 1, 4].map((at) => expected.parts[at]);
  expect((await answer(model, [{ role: "user", content: swapped }])).tokens).toEqual(expected.swapped);
});

test.each(["qwen3_5_vision", "gemma3_vision", "gemma4_vision"])("%s does so under fast too", async (name) => {
  const expected = visionCase(name);
  const model = await load(golden(`models/${name}`), { numerics: "fast" });
  const found = await answer(model, [{ role: "user", content: expected.parts }]);
  expect(found.tokens).toEqual(expected.greedy);
  expect(Math.max(...found.logprobs.map((each, at) => Math.abs(each - expected.logprobs[at])))).toBeLessThan(0.05);
});

const qwen = await loadModel(golden("models/qwen3_5_vision"), OPTIONS);
afterAll(() => qwen.dispose());
const QWEN = visionCase("qwen3_5_vision");
const PAD = 380;
/** They take 2 by 4 tokens, and 4 by 4. */
const [WIDE, SQUARE] = [drawn(64, 32), drawn(64, 64)];

/** With each run of image tokens as its length in brackets. */
async function promptOf(model: Model, messages: readonly ChatMessage[], options?: ChatOptions): Promise<string> {
  const prompt = await model.detokenize(await model.tokenize(messages, options));
  return prompt.replace(
    /(<\|image_pad\|>|<\|image\|>|<image_soft_token>)\1+/g,
    (run, one) => `[${run.length / one.length}]`,
  );
}

const ROUND: ChatMessage[] = [
  user(image(WIDE), text(" Compare ")),
  { role: "assistant", content: "", toolCalls: [{ id: "1", name: "look", arguments: {} }] },
  { role: "tool", toolCallId: "1", content: [text("Here:"), image(SQUARE)] },
];

describe("the prompt", () => {
  test.each([false, true])("keeps a typed placeholder as text (allowControlTokens: %s)", async (allowControlTokens) => {
    const typed = [user(text("<|image_pad|> and <|image_"), text("pad|> \uFDD0#0\uFDD1"), image(WIDE))];
    const tokens = await qwen.tokenize(typed, { allowControlTokens });
    expect(tokens.filter((token) => token === PAD)).toHaveLength(8);
    expect(await qwen.detokenize(tokens)).toContain(
      "user\n<|image_pad|> and <|image_pad|> \uFDD0#0\uFDD1<|vision_start|>",
    );
  });

  test("has every image under a template that knows only text", async () => {
    const chatTemplate = "{% for m in messages %}{{ m.role + ': ' + m.content + '\n' }}{% endfor %}";
    expect(await promptOf(qwen, ROUND, { chatTemplate })).toMatch(
      /^user: <\|vision_start\|>\[8\]<\|vision_end\|> Compare \n.*Here:<\|vision_start\|>\[16\]<\|vision_end\|>/s,
    );
  });

  test("is refused if the template loses an image", async () => {
    const lossy = qwen.tokenize([user(image(WIDE)), { role: "assistant", content: "Yes" }, user(text("And?"))], {
      chatTemplate: "{{ messages[-1].content }}",
    });
    await expect(lossy).rejects.toThrow(/does not print each of these messages' images/);
  });

  test("of text parts alone is that of their text, for any model", async () => {
    const llama = await load(golden("models/llama"));
    expect(await llama.tokenize([user(text("Hel"), text("lo"))])).toEqual(
      await llama.tokenize([{ role: "user", content: "Hello" }]),
    );
  });
});

describe.skipIf(!hasPublicFiles)(`a published template${PUBLIC_FILES_NOTE}`, () => {
  test.each([
    [
      "Qwen3.5-4B",
      "qwen3_5_vision",
      /user\n<\|vision_start\|>\[8\]<\|vision_end\|> Compare<.*<tool_response>\nHere:<\|vision_start\|>\[16\]/s,
    ],
    [
      "google-gemma-4-31B-it",
      "gemma4_vision",
      /user\n<\|image>\[55\]<image\|>Compare<.*Here:.*<\|image>\[64\]<image\|>/s,
    ],
    [
      "trl-gemma3",
      "gemma3_vision",
      /user\n\n\n<start_of_image>\[9\]<end_of_image>\n\nCompare<.*Here:\n\n<start_of_image>\[9\]/s,
    ],
  ])("%s places the user's image, and a tool's", async (template, name, expected) => {
    const chatTemplate = readFileSync(publicFile(`templates/${template}.jinja`), "utf8");
    expect(await promptOf(await load(golden(`models/${name}`)), ROUND, { chatTemplate })).toMatch(expected);
  });
});

describe("a chat", () => {
  const refusalOf = (model: Model, messages: unknown) =>
    model
      .chat(messages as ChatMessage[], { maxTokens: 1 })
      .collect()
      .catch(({ code, message }) => `${code}: ${message}`);

  test.each([
    [
      [user(image(WIDE), image(imageFile("rgb.png").subarray(0, 99)))],
      /^bad-image: Image 2 of 2 is a PNG file that is cut off/,
    ],
    [[user(...Array(101).fill(image(WIDE)))], /^bad-prompt: The chat has 101 images; the limit is 100/],
    [[user(image(drawn(512, 272)))], /^context-exceeded: .*context holds 512. Its images take 544.*imageTokens/],
    [
      [{ role: "user", content: "Hi", images: [new Blob([])] }],
      /^bad-prompt: Message 0 has an image beside its content/,
    ],
    [[{ role: "user", content: [{ type: "image_url", image_url: {} }] }], /^bad-prompt: .*type "image_url"/],
  ])("is refused, with the reason: %#", async (messages, expected) => {
    expect(await refusalOf(qwen, messages)).toMatch(expected);
  });

  test("with an image is refused by a model that takes none", async () => {
    expect(await refusalOf(await load(golden("models/llama")), [user(image(WIDE))])).toMatch(
      /^wrong-task: .*llama.*image/,
    );
  });

  test("drops its oldest turn with the image, which is never decoded", async () => {
    const damaged = await sharp({ create: { width: 512, height: 256, channels: 3, background: "red" } })
      .png()
      .toBuffer();
    damaged.fill(0xff, 70, 90);
    const latest = user(image(WIDE), text("And this?"));
    const messages = [user(image(damaged)), { role: "assistant", content: "Red." }, latest];
    expect((await qwen.prepare(messages, { overflow: "drop-oldest" })).tokens).toEqual(await qwen.tokenize([latest]));
  });

  test.each(["qwen3_5_vision", "gemma3_vision", "gemma4_vision"])(
    "with %s takes a picture one pixel wide, or high",
    async (name) => {
      const model = await load(golden(`models/${name}`));
      expect(
        (await answer(model, [user(image(drawn(1, 1000)), image(drawn(300, 1)), image(drawn(1, 1)))])).tokens,
      ).toHaveLength(8);
    },
  );
});

test.each([
  { files: ["model.gguf", "mmproj.gguf"], later: "mmproj.gguf" },
  {
    files: [
      "config.json",
      "model.safetensors",
      "tokenizer.json",
      "tokenizer_config.json",
      "chat_template.jinja",
      "preprocessor_config.json",
    ],
    later: "preprocessor_config.json",
  },
])("$later is fetched at the first image, and kept for when the Hub is gone", async ({ files, later }) => {
  isolate();
  const hub = await MockHub.start(
    Object.fromEntries(files.map((name) => [name, goldenBytes(`gemma3_vision/${name}`)])),
  );
  const { parts, greedy } = visionCase("gemma3_vision");
  const model = await load("owner/model");
  await answer(model, [user(text("Hello"))]);
  expect(hub.requests.filter(({ path }) => path.endsWith(later))).toEqual([]);
  expect((await answer(model, [user(...parts)])).tokens).toEqual(greedy);
  hub.isDown = true;
  expect((await answer(await load("owner/model", { offline: true }), [user(...parts)])).tokens).toEqual(greedy);
});

describe.each([
  [6, sdk6],
  [7, sdk7 as unknown as typeof sdk6],
])("AI SDK %i", (_version, { generateText, stepCountIs, tool }) => {
  const model = plumbline(qwen);
  const [first, second] = QWEN.files;

  test("takes bytes, base64 and data: URLs", async () => {
    for (const data of [second, second.toString("base64"), `data:image/png;base64,${second.toString("base64")}`]) {
      const content = QWEN.parts.with(3, { type: "file", mediaType: "image/png", data });
      expect((await generateText({ model, messages: [{ role: "user", content }], maxOutputTokens: 8 })).text).toBe(
        QWEN.text,
      );
    }
  });

  test("refuses an address, and a file that is no image", async () => {
    const send = (mediaType: string, data: URL | Buffer) =>
      generateText({ model, messages: [{ role: "user", content: [{ type: "file", mediaType, data }] }] });
    await expect(send("image/png", new URL("https://images.invalid/a.png"))).rejects.toThrow(
      /images.invalid.*No address is fetched/,
    );
    await expect(send("application/pdf", Buffer.from("%PDF"))).rejects.toThrow(
      /"application\/pdf"; expected text or an image/,
    );
  });

  test("shows the model the image in a tool's result", async () => {
    const promptTokens = async (value: object[]) => {
      const look = tool({
        inputSchema: z.object({}),
        execute: () => "",
        toModelOutput: () => ({ type: "content", value }),
      });
      const { steps } = await generateText({
        model,
        prompt: "Look.",
        tools: { look },
        maxOutputTokens: 60,
        stopWhen: stepCountIs(2),
        prepareStep: ({ stepNumber }) => ({ toolChoice: stepNumber === 0 ? "required" : "none" }),
        providerOptions: { plumbline: { parallelToolCalls: false } },
      });
      return steps[1].usage.inputTokens as number;
    };
    const shot = { type: "image-data", mediaType: "image/png", data: first.toString("base64") };
    const own = (await qwen.tokenize([user(image(first))])).length - (await qwen.tokenize([user()])).length;
    expect((await promptTokens([text("Here"), shot])) - (await promptTokens([text("Here")]))).toBe(own);
  });
});

test("the chat transport takes a message's files", async () => {
  const chat = new PlainChat(createChatTransport({ model: qwen, temperature: 0, maxOutputTokens: 8 }));
  const parts = QWEN.parts.map((part) =>
    part.type === "text"
      ? part
      : { type: "file", mediaType: "image/png", url: `data:image/png;base64,${part.image.toString("base64")}` },
  );
  await chat.sendMessage({ parts });
  expect(chat.texts.at(-1)).toBe(QWEN.text);
});
