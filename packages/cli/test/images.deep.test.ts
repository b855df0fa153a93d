import { copyFileSync } from "node:fs";
import { join } from "node:path";
import Anthropic from "@anthropic-ai/sdk";
import type { ChatMessage } from "@plumbline/llm";
import { Ollama } from "ollama";
import OpenAI from "openai";
import { afterAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { visionCase } from "../../../test/support/pictures.js";
import { serveStatic } from "../../../test/support/static-server.js";
import { expectRefusal, plumb, scratch } from "./plumb.js";
import { startReplica } from "./server/replica.js";
import { post, served } from "./server/rig.js";

const FOLDER = golden("models/gemma3_vision");
const { parts, files, text: expected } = visionCase("gemma3_vision");
const [first, second] = files;
const { model: library } = await served("seer", FOLDER);
afterAll(() => library.dispose());

const base64 = (file: Buffer): string => file.toString("base64");
const dataUrl = (file: Buffer): string => `data:image/png;base64,${base64(file)}`;
const image = (file: Buffer) => ({ type: "image", image: file }) as const;
const text = (words: string) => ({ type: "text", text: words }) as const;
const answerTo = (...messages: ChatMessage[]) => library.chat(messages, { maxTokens: 8 }).collect();
const { text: aboutBoth } = await answerTo({ role: "user", content: [image(first), image(second), text("Which?")] });

describe("plumb run", () => {
  const run = (model: string, ...args: string[]) =>
    plumb(["run", "-m", model, "--backend", "cpu", "--numerics", "exact", "--max-tokens", "8", ...args]);
  const IMAGES = ["--image", join(FOLDER, "first.png"), "--image", join(FOLDER, "second.png")];

  test("shows the images before the prompt, and needs --mmproj for a GGUF that is alone", async () => {
    const alone = join(scratch, "alone.gguf");
    copyFileSync(join(FOLDER, "model.gguf"), alone);
    expectRefusal(await run(alone, ...IMAGES, "Which?"), /--mmproj/);
    const { stdout } = await run(alone, "--mmproj", join(FOLDER, "mmproj.gguf"), ...IMAGES, "Which?");
    expect(stdout.trimEnd()).toBe(aboutBoth.trimEnd());
  });

  test("refuses a file that is missing", async () => {
    expectRefusal(await run(FOLDER, "--image", join(scratch, "none.png"), "Hi"), /Could not read the image/);
  });
});

describe("plumb serve", async () => {
  const server = await startReplica(["-m", `seer=${FOLDER}`, "-m", `blind=${golden("models/llama")}`], afterAll);
  const root = new URL(server.url).origin;
  const openai = new OpenAI({ baseURL: server.url, apiKey: "none" });
  const anthropic = new Anthropic({ baseURL: root, apiKey: "none" });
  const ollama = new Ollama({ host: root });
  const GREEDY = { model: "seer", temperature: 0 };

  const FORMS = {
    chat: { text, image: (url: string) => ({ type: "image_url", image_url: { url, detail: "auto" } }) },
    responses: {
      text: (words: string) => ({ type: "input_text", text: words }),
      image: (url: string) => ({ type: "input_image", image_url: url, detail: "auto" }),
    },
  };
  const block = (file: Buffer) => ({
    type: "image",
    source: { type: "base64", media_type: "image/png", data: base64(file) },
  });
  const contentIn = (form: typeof FORMS.chat) =>
    parts.map((part) => (part.type === "text" ? form.text(part.text) : form.image(dataUrl(part.image))));
  const promptTokens = (await library.tokenize([{ role: "user", content: parts }])).length;

  test("answers OpenAI's client", async () => {
    const messages = [{ role: "user", content: contentIn(FORMS.chat) }];
    const { choices, usage } = await openai.chat.completions.create({ ...GREEDY, messages, max_tokens: 8 });
    expect([choices[0].message.content, usage?.prompt_tokens]).toEqual([expected, promptTokens]);

    const input = [{ role: "user", content: contentIn(FORMS.responses) }];
    const response = await openai.responses.create({ ...GREEDY, input, max_output_tokens: 8 });
    expect(response.output_text).toBe(expected);
    const next = await openai.responses.create({
      ...GREEDY,
      input: "Why?",
      previous_response_id: response.id,
      max_output_tokens: 8,
    });
    const turns = [
      { role: "user", content: parts },
      { role: "assistant", content: expected },
      { role: "user", content: "Why?" },
    ];
    expect(next.output_text).toBe((await answerTo(...turns)).text);
  });

  test("answers Anthropic's client", async () => {
    const messages = [
      { role: "user", content: parts.map((part) => (part.type === "text" ? part : block(part.image))) },
    ];
    expect((await anthropic.messages.create({ ...GREEDY, messages, max_tokens: 8 })).content).toMatchObject([
      { text: expected },
    ]);
    expect(await anthropic.messages.countTokens({ model: "seer", messages })).toMatchObject({
      input_tokens: promptTokens,
    });
  });

  test("answers Ollama's client, and tells it which models see", async () => {
    const request = { model: "seer", options: { temperature: 0, num_predict: 8 } };
    const { message } = await ollama.chat({
      ...request,
      messages: [{ role: "user", content: "Which?", images: files }],
    });
    const { response } = await ollama.generate({ ...request, prompt: "Which?", images: files });
    expect([message.content, response]).toEqual([aboutBoth, aboutBoth]);
    expect((await ollama.show({ model: "seer" })).capabilities).toContain("vision");
    expect((await ollama.show({ model: "blind" })).capabilities).not.toContain("vision");
  });

  test("shows the model a tool's image, in each API", async () => {
    const ask = { role: "user", content: "Look." };
    const call = { name: "look", arguments: "{}" };
    const { text: answer, usage } = await answerTo(
      ask,
      { role: "assistant", content: "", toolCalls: [{ id: "1", ...call }] },
      { role: "tool", toolCallId: "1", content: [text("Here:"), image(first)] },
    );
    const result = (form: typeof FORMS.chat) => [form.text("Here:"), form.image(dataUrl(first))];
    const chat = await openai.chat.completions.create({
      ...GREEDY,
      max_tokens: 8,
      messages: [
        ask,
        { role: "assistant", tool_calls: [{ id: "1", type: "function", function: call }] },
        { role: "tool", tool_call_id: "1", content: result(FORMS.chat) },
      ],
    });
    const response = await openai.responses.create({
      ...GREEDY,
      max_output_tokens: 8,
      input: [
        ask,
        { type: "function_call", call_id: "1", ...call },
        { type: "function_call_output", call_id: "1", output: result(FORMS.responses) },
      ],
    });
    const message = await anthropic.messages.create({
      ...GREEDY,
      max_tokens: 8,
      messages: [
        ask,
        { role: "assistant", content: [{ type: "tool_use", id: "1", name: "look", input: {} }] },
        { role: "user", content: [{ type: "tool_result", tool_use_id: "1", content: [text("Here:"), block(first)] }] },
      ],
    });
    expect([chat.choices[0].message.content, response.output_text, message.content[0].text]).toEqual([
      answer,
      answer,
      answer,
    ]);
    expect([chat.usage?.prompt_tokens, response.usage?.input_tokens]).toEqual([usage.promptTokens, usage.promptTokens]);
  });

  const bodiesFor = (url: string, model = "seer"): [string, object][] => [
    ["/v1/chat/completions", { model, messages: [{ role: "user", content: [FORMS.chat.image(url)] }] }],
    ["/v1/responses", { model, input: [{ role: "user", content: [FORMS.responses.image(url)] }] }],
    [
      "/v1/messages",
      {
        model,
        max_tokens: 1,
        messages: [{ role: "user", content: [{ type: "image", source: { type: "url", url } }] }],
      },
    ],
    ["/api/chat", { model, messages: [{ role: "user", images: [url] }] }],
    ["/api/generate", { model, images: [url] }],
  ];

  async function expectRefused(url: string, message: RegExp, model?: string): Promise<void> {
    for (const [path, body] of bodiesFor(url, model)) {
      const { status, json } = await post(server, path, body);
      expect([path, status, json.error.message ?? json.error]).toEqual([path, 400, expect.stringMatching(message)]);
    }
  }

  test("fetches no address and reads no path", async () => {
    const intercept = vi.fn(() => false);
    const host = await serveStatic({ "/": FOLDER }, { intercept });
    onTestFinished(() => host.close());
    await expectRefused(`${host.origin}/first.png`, /fetches no address/);
    await expectRefused(`file://${FOLDER}/first.png`, /reads no file/);
    await expectRefused(join(FOLDER, "first.png"), /reads no file|in no known format/);
    expect(intercept).not.toHaveBeenCalled();
  });

  test("refuses a cut-off file, and an image for a model that takes none", async () => {
    await expectRefused(dataUrl(first.subarray(0, 500)), /cut off after 500 bytes/);
    await expectRefused(dataUrl(first), /llama.*image/, "blind");
  });

  test("takes a photo that is larger than any text that it takes", async () => {
    const send = (part: object) =>
      post(server, "/v1/chat/completions", { ...GREEDY, max_tokens: 1, messages: [{ role: "user", content: [part] }] });
    const photo = dataUrl(Buffer.concat([first, Buffer.alloc(2 ** 23)]));
    expect((await send(FORMS.chat.image(photo))).status).toBe(200);
    expect(await send(text(photo))).toMatchObject({
      status: 413,
      json: { error: { message: expect.stringMatching(/^Without its images/) } },
    });
    // This one is not JSON, so it was refused before it was parsed.
    expect((await post(server, "/v1/chat/completions", `{"a": "${"é".repeat(2 ** 22 + 1)}`)).status).toBe(413);
  });
});
