import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { betaZodTool } from "@anthropic-ai/sdk/helpers/beta/zod";
import { ChatAnthropic } from "@langchain/anthropic";
import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { HumanMessage } from "@langchain/core/messages";
import { tool as langChainTool } from "@langchain/core/tools";
import { ChatOllama, OllamaEmbeddings } from "@langchain/ollama";
import { ChatOpenAI, OpenAIEmbeddings } from "@langchain/openai";
import { Agent, tool as agentTool, OpenAIProvider, Runner, setTracingDisabled } from "@openai/agents";
import { generateText, type LanguageModel, Output, stepCountIs, streamText, tool } from "ai";
import { Ollama } from "ollama";
import OpenAI from "openai";
import { zodFunction, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { afterAll, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { golden } from "../../../../test/support/goldens.js";
import { scratch } from "../plumb.js";
import { FORECAST, GREETING, THOUGHT, writeParrot } from "./parrot.js";
import { startReplica } from "./replica.js";
import { all, user } from "./rig.js";

setTracingDisabled(true);
for (const name of ["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"])
  vi.stubEnv(name, undefined);

const apiKey = "secret";
const models = ["-m", `chat=${writeParrot(join(scratch, "parrot"))}`, "-m", golden("models/bert")];
const { url: baseURL } = await startReplica([...models, "--api-key", apiKey], afterAll);
const root = new URL(baseURL).origin;
const headers = { authorization: `Bearer ${apiKey}` };

const model = "chat";
const messages = user("Hi");
const City = z.object({ city: z.string() });
const WEATHER = { name: "weather", description: "The forecast." };
const forecast = ({ city }: z.infer<typeof City>): string => (city === "Oslo" ? "sunny" : "no such city");

/** What each client is asked for. Each is given an address and a key, and otherwise left as it comes. */
interface Client {
  text(): Promise<unknown>;
  stream(): Promise<unknown[]>;
  /** The last answer, after a call and its result. */
  tool(): Promise<unknown>;
}

const openai = new OpenAI({ baseURL, apiKey });
const provider = createOpenAI({ baseURL, apiKey });
const runner = new Runner({ modelProvider: new OpenAIProvider({ baseURL, apiKey }), tracingDisabled: true });
const anthropic = new Anthropic({ baseURL: root, apiKey });
const ollama = new Ollama({ host: root, headers });

function aiSdk(model: LanguageModel): Client {
  const tools = { weather: tool({ inputSchema: City, execute: forecast }) };
  return {
    text: async () => (await generateText({ model, messages })).text,
    stream: () => all(streamText({ model, messages }).textStream),
    async tool() {
      const request = { model, messages, tools, stopWhen: stepCountIs(2) };
      expect(await streamText(request).text).toBe(FORECAST);
      return (await generateText(request)).text;
    },
  };
}

function langChain(chat: BaseChatModel): Client {
  const weather = langChainTool(forecast, { ...WEATHER, schema: City });
  return {
    text: async () => (await chat.invoke("Hi")).text,
    stream: async () => (await all(await chat.stream("Hi"))).map(({ text }) => text),
    async tool() {
      const bound = chat.bindTools?.([weather]) ?? chat;
      const call = await bound.invoke("Hi");
      return (await bound.invoke([new HumanMessage("Hi"), call, await weather.invoke(call.tool_calls[0])])).text;
    },
  };
}

/** By the row of the guide's table. */
const CLIENTS: Record<string, Client> = {
  "`openai`: `chat.completions`": {
    text: async () => (await openai.chat.completions.create({ model, messages })).choices[0].message.content,
    stream: async () =>
      (await all(await openai.chat.completions.create({ model, messages, stream: true }))).map(
        ({ choices }) => choices[0].delta.content,
      ),
    tool: () =>
      openai.chat.completions
        .runTools({ model, messages, tools: [zodFunction({ ...WEATHER, parameters: City, function: forecast })] })
        .finalContent(),
  },
  "`openai`: `responses`": {
    text: async () => (await openai.responses.create({ model, input: "Hi" })).output_text,
    stream: async () =>
      (await all(openai.responses.stream({ model, input: "Hi" }))).map((event) =>
        event.type === "response.output_text.delta" ? event.delta : "",
      ),
    async tool() {
      const tools = [zodResponsesFunction({ ...WEATHER, parameters: City })];
      const { id, output } = await openai.responses.stream({ model, input: "Hi", tools }).finalResponse();
      const { call_id, parsed_arguments } = output[0];
      const input = [{ type: "function_call_output", call_id, output: forecast(parsed_arguments) } as const];
      return (await openai.responses.create({ model, tools, input, previous_response_id: id })).output_text;
    },
  },
  "`ai` with `@ai-sdk/openai`: `openai()`": aiSdk(provider(model)),
  "`ai` with `@ai-sdk/openai`: `openai.chat()`": aiSdk(provider.chat(model)),
  "`@openai/agents`": {
    text: async () => (await runner.run(new Agent({ name: "Guide", model }), "Hi")).finalOutput,
    stream: async () =>
      all((await runner.run(new Agent({ name: "Guide", model }), "Hi", { stream: true })).toTextStream()),
    async tool() {
      const tools = [agentTool({ ...WEATHER, parameters: City, execute: forecast })];
      return (await runner.run(new Agent({ name: "Guide", instructions: "Be brief.", model, tools }), "Hi"))
        .finalOutput;
    },
  },
  "`@anthropic-ai/sdk`": {
    text: async () => (await anthropic.messages.create({ model, max_tokens: 1024, messages })).content[0].text,
    stream: async () =>
      (await all(anthropic.messages.stream({ model, max_tokens: 1024, messages }))).map((event) => event.delta?.text),
    async tool() {
      const tools = [betaZodTool({ ...WEATHER, inputSchema: City, run: forecast })];
      return (await anthropic.beta.messages.toolRunner({ model, max_tokens: 1024, messages, tools, stream: true }))
        .content[0].text;
    },
  },
  "`ollama`": {
    text: async () => (await ollama.chat({ model, messages })).message.content,
    stream: async () =>
      (await all(await ollama.chat({ model, messages, stream: true }))).map(({ message }) => message.content),
    async tool() {
      const tools = [{ type: "function", function: { ...WEATHER, parameters: z.toJSONSchema(City) } }];
      const { message } = await ollama.chat({ model, messages, tools });
      const result = {
        role: "tool",
        tool_name: "weather",
        content: forecast(message.tool_calls[0].function.arguments),
      };
      return (await ollama.chat({ model, messages: [...messages, message, result], tools })).message.content;
    },
  },
  "`@langchain/openai`: `ChatOpenAI`": langChain(new ChatOpenAI({ model, apiKey, configuration: { baseURL } })),
  "`@langchain/anthropic`: `ChatAnthropic`": langChain(new ChatAnthropic({ model, apiKey, anthropicApiUrl: root })),
  "`@langchain/ollama`: `ChatOllama`": langChain(new ChatOllama({ model, baseUrl: root, headers })),
};

describe.each(Object.entries(CLIENTS))("%s", (_name, client) => {
  test("gets a text", async () => expect(await client.text()).toBe(GREETING));
  test("gets a stream", async () => expect((await client.stream()).filter(Boolean)).toEqual(["Hello", " there", "!"]));
  test("makes a tool's round trip", async () => expect(await client.tool()).toBe(FORECAST));
});

test("the guide's table has just these clients", () => {
  const guide = readFileSync(new URL("../../../../apps/docs/guide/server.md", import.meta.url), "utf8");
  const table = guide.slice(guide.indexOf("| client")).split("\n\n")[0].split("\n").slice(2);
  expect(table.map((row) => row.split("|")[1].trim())).toEqual(Object.keys(CLIENTS));
});

test("structured output reaches the clients' own parsers", async () => {
  const Town = z.object({ town: z.string() });
  const prompt = "In JSON.";
  const parsed = await openai.responses.parse({ model, input: prompt, text: { format: zodTextFormat(Town, "town") } });
  const { output } = await generateText({ model: provider(model), prompt, output: Output.object({ schema: Town }) });
  const { response } = await ollama.generate({ model, prompt, format: z.toJSONSchema(Town) });
  expect([parsed.output_parsed, output, JSON.parse(response)]).toEqual(Array(3).fill({ town: "Lima" }));
});

test("reasoning is read, and sent back in a second turn", async () => {
  const providerOptions = { openai: { forceReasoning: true, reasoningEffort: "low" } };
  const first = streamText({ model: provider(model), messages, providerOptions });
  expect(await first.reasoningText).toBe(THOUGHT);
  const turns = [...messages, ...(await first.response).messages, ...user("More")];
  expect((await generateText({ model: provider(model), messages: turns, providerOptions })).reasoningText).toBe(
    THOUGHT,
  );
  const thinking = { type: "enabled", budget_tokens: 1024 } as const;
  const { content } = await anthropic.messages.stream({ model, max_tokens: 2048, messages, thinking }).finalMessage();
  expect(content).toMatchObject([{ thinking: THOUGHT }, { text: GREETING }]);
});

test("models are listed, tokens counted and texts embedded", async () => {
  expect((await all(anthropic.models.list())).map(({ display_name }) => display_name)).toEqual(["chat", "bert"]);
  expect((await anthropic.messages.countTokens({ model, messages })).input_tokens).toBeGreaterThan(2);
  expect((await ollama.list()).models.map(({ name }) => name)).toEqual(["chat", "bert"]);
  expect((await ollama.ps()).models).toHaveLength(2);
  expect((await ollama.show({ model })).capabilities).toEqual(["completion", "tools", "thinking"]);
  const [vector] = (await ollama.embed({ model: "bert", input: "a river" })).embeddings;
  const near = vector.map((value) => expect.closeTo(value, 6));
  expect(await new OllamaEmbeddings({ model: "bert", baseUrl: root, headers }).embedQuery("a river")).toEqual(near);
  expect(
    await new OpenAIEmbeddings({ model: "bert", apiKey, configuration: { baseURL } }).embedQuery("a river"),
  ).toEqual(near);
});

test("a refusal becomes each client's own error", async () => {
  const wrong = { model: "other", messages };
  await expect(anthropic.messages.create({ ...wrong, max_tokens: 1 })).rejects.toBeInstanceOf(Anthropic.NotFoundError);
  await expect(openai.responses.create({ model: "other", input: "Hi" })).rejects.toBeInstanceOf(OpenAI.NotFoundError);
  await expect(ollama.chat(wrong)).rejects.toMatchObject({
    status_code: 404,
    message: expect.stringContaining("Fix: "),
  });
});
