import type OpenAI from "openai";
import { zodResponseFormat } from "openai/helpers/zod";
import { afterAll, afterEach, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { FAMILIES } from "../../../llm/test/chat/families.js";
import { expectIdle, served, serving, user } from "./rig.js";

const chat = await served("chat", "qwen2");
afterAll(() => chat.model.dispose());
afterEach(() => void vi.restoreAllMocks());

// The weights are random, so an answer ends in time only with little white space, and a schema with few values.
const pieces = await chat.model.tokenBytes([...Array(chat.model.vocabularySize).keys()]);
const blanks = pieces.flatMap((bytes, token) => (/^\s+$/.test(Buffer.from(bytes).toString()) ? [[token, -100]] : []));
const ASK = {
  model: "chat",
  messages: user("the river"),
  seed: 1,
  max_tokens: 250,
  logit_bias: Object.fromEntries(blanks),
};
const Trip = z.object({ city: z.enum(["Oslo", "Lima"]), returns: z.boolean() });

describe("response_format", () => {
  const response_format = zodResponseFormat(Trip, "trip");

  test("gives what the client's own parser accepts, streamed or not, and reports a cut", async () => {
    const { completions } = (await serving([chat])).client.chat;
    const whole = await completions.parse({ ...ASK, response_format, n: 3 });
    const trips = whole.choices.map(({ message }) => Trip.parse(message.parsed));
    const streamed = await completions.stream({ ...ASK, response_format, n: 3 }).finalChatCompletion();
    expect(streamed.choices.map(({ message }) => message.parsed)).toEqual(trips);
    await expect(completions.parse({ ...ASK, response_format, max_tokens: 3 })).rejects.toThrow(/length limit/);
    const any = await completions.create({ ...ASK, response_format: { type: "json_object" }, max_tokens: 3 });
    expect(any.choices[0].message.content).toMatch(/^\s*\{/);
  });

  test("with a schema that is wrong, or takes minutes, is an HTTP error while others go on", async () => {
    const server = await serving([chat]);
    const { completions } = server.client.chat;
    const refusalOf = (schema: Record<string, unknown>): Promise<unknown> => {
      const format = { type: "json_schema", json_schema: { name: "it", schema } } as const;
      return completions.create({ ...ASK, response_format: format, stream: true }).catch((error) => error);
    };
    expect(await refusalOf({ type: "colour" })).toMatchObject({ status: 400, code: "bad_schema" });
    const slow = refusalOf({ pattern: "^(a{1,90}){1,90}$", allOf: Array(40).fill({ anyOf: [{}, {}] }) });
    expect(await Promise.race([slow, completions.create({ ...ASK, max_tokens: 2 })])).toHaveProperty("choices");
    expect(await slow).toMatchObject({ status: 400, message: expect.stringMatching(/limit of/) });
    await expectIdle(server);
  });
});

describe.each(["Qwen2.5 and Qwen3", "Qwen3.5 and Nemotron 3"])("tools, in the syntax of %s", (family) => {
  // Most tokens are one character, so a call needs the room that the rest of Zod's schema would take.
  const { properties, required } = z.toJSONSchema(Trip);
  const tools = [
    { type: "function", function: { name: "book", parameters: { properties, required } } } as const,
    { type: "function", function: { name: "clock" } } as const,
  ];
  const REQUEST = { ...ASK, tools, parallel_tool_calls: false };
  const start = async (): Promise<OpenAI.Chat.Completions> =>
    (await serving([{ ...chat, chatDefaults: { chatTemplate: FAMILIES[family].template } }])).client.chat.completions;

  test("are called as tool_choice says, streamed or not, and their results go back", async () => {
    const completions = await start();
    const request = { ...REQUEST, tool_choice: { type: "function", function: { name: "book" } } } as const;
    const [{ message, finish_reason }] = (await completions.create(request)).choices;
    const [call] = message.tool_calls as OpenAI.ChatCompletionMessageFunctionToolCall[];
    expect([finish_reason, message.content, call.type, call.function.name]).toEqual([
      "tool_calls",
      null,
      "function",
      "book",
    ]);
    Trip.parse(JSON.parse(call.function.arguments));
    const [streamed] = (await completions.stream(request).finalChatCompletion()).choices;
    expect(streamed).toMatchObject({
      finish_reason,
      message: { tool_calls: [{ ...call, id: expect.stringMatching(/./) }] },
    });

    const spy = vi.spyOn(chat.model, "prepare");
    const messages = [
      ...ASK.messages,
      streamed.message,
      { role: "tool", tool_call_id: call.id, content: "booked" } as const,
    ];
    const [answer] = (await completions.create({ ...REQUEST, messages, tool_choice: "none", max_tokens: 8 })).choices;
    expect(answer.message.tool_calls).toBeUndefined();
    expect(spy.mock.calls[0][0].slice(1)).toMatchObject([
      { role: "assistant", content: "", toolCalls: [call.function] },
      { role: "tool", content: "booked", toolCallId: call.id },
    ]);
  });

  test("are narrowed by allowed_tools", async () => {
    const allowed_tools: OpenAI.ChatCompletionAllowedTools = { mode: "required", tools: [tools[1]] };
    const { choices } = await (await start()).create({
      ...REQUEST,
      n: 4,
      tool_choice: { type: "allowed_tools", allowed_tools },
    });
    const call = { function: { name: "clock", arguments: expect.stringMatching(/^\{\s*\}$/) } };
    expect(choices).toMatchObject(Array(4).fill({ message: { tool_calls: [call] } }));
  });
});
