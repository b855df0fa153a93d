// test/browser/worker.browser.test.ts has the transport load a model by name, which takes a page.
import { afterAll, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { golden } from "../../../test/support/goldens.js";
import type { ChatTransportOptions } from "../src/ai-sdk/chat-transport.js";
import { loadModel } from "../src/index.js";
import { TOOL_TEMPLATE } from "./tool-template.js";

const model = await loadModel(golden("models/llama/model.gguf"), { backend: "cpu", threads: 1, onNotice() {} });
afterAll(() => model.dispose());

/** The transport and a chat, as they are in a project that has this package as `ai`. */
async function importWith(name: string) {
  const sdk = await vi.importActual<typeof import("ai")>(name);
  vi.resetModules();
  vi.doMock("ai", () => sdk);
  return { ...sdk, ...(await import("../src/ai-sdk/chat-transport.js")), ...(await import("./plain-chat.js")) };
}
const SDKS = [
  { version: 6, sdk: await importWith("ai") },
  { version: 7, sdk: await importWith("ai-7") },
];

describe.each(SDKS)(
  "with AI SDK $version",
  ({ sdk: { createChatTransport, PlainChat, AbstractChat, tool, stepCountIs } }) => {
    test("the chat is this version's", () => expect(Object.getPrototypeOf(PlainChat)).toBe(AbstractChat));

    const chatWith = (options: ChatTransportOptions) =>
      new PlainChat(createChatTransport({ model, temperature: 0, ...options }));

    test("each answer is the model's, given the instructions and the turns before", async () => {
      const chat = chatWith({ instructions: "Be brief.", maxOutputTokens: 5 });
      const messages = [{ role: "system", content: "Be brief." }];
      for (const text of ["Hello", "And then?"]) {
        await chat.sendMessage({ text });
        messages.push({ role: "user", content: text });
        messages.push({ role: "assistant", content: (await model.chat(messages, { maxTokens: 5 }).collect()).text });
      }
      expect([chat.status, chat.texts]).toEqual(["ready", messages.slice(1).map(({ content }) => content)]);
    });

    test("a tool runs in the page, and its result is in the message", async () => {
      const chat = chatWith({
        tools: { shout: tool({ inputSchema: z.object({ word: z.enum(["yes"]) }), execute: ({ word }) => `${word}!` }) },
        toolChoice: { type: "tool", toolName: "shout" },
        stopWhen: stepCountIs(1),
        providerOptions: { plumbline: { chatTemplate: TOOL_TEMPLATE } },
      });
      await chat.sendMessage({ text: "Hello" });
      expect(chat.lastMessage?.parts).toContainEqual(expect.objectContaining({ type: "tool-shout", output: "yes!" }));
    });

    test("stop ends the answer, and the model's request", async () => {
      const chat = chatWith({ maxOutputTokens: 200, providerOptions: { plumbline: { ignoreEos: true } } });
      const sending = chat.sendMessage({ text: "Hello" });
      while (chat.status !== "streaming" && chat.status !== "error") await new Promise(setImmediate);
      await chat.stop();
      await sending;
      expect([chat.status, chat.error]).toEqual(["ready", undefined]);
      await expect.poll(() => model.occupancy.running).toBe(0);
    });

    test("an error reaches the chat with its fix", async () => {
      const chat = chatWith({ temperature: 1000 });
      await chat.sendMessage({ text: "Hello" });
      expect([chat.status, chat.error?.message]).toEqual(["error", expect.stringMatching(/temperature.*Fix: /)]);
    });

    test("dispose leaves a model that the caller loaded", async () => {
      await createChatTransport({ model }).dispose();
      expect((await model.generate("a", { maxTokens: 1, ignoreEos: true }).collect()).finishReason).toBe("length");
    });
  },
);
