import OpenAI from "openai";
import { afterAll, beforeEach, describe, expect, test, vi } from "vitest";
import { all, metric, type Rig, send, served, serving, user } from "./rig.js";

const [chat, bert] = await Promise.all([served("owner/chat", "llama"), served("bert", "bert")]);
afterAll(() => Promise.all([chat.model.dispose(), bert.model.dispose()]));

let rig: Rig;
let client: OpenAI;
beforeEach(async () => {
  vi.restoreAllMocks();
  rig = await serving([chat, bert]);
  client = rig.client;
});

const GREEDY = { model: chat.name, temperature: 0, max_tokens: 12 };
const HELLO = { ...GREEDY, messages: user("Hello") };
const solo = await chat.model.chat(user("Hello"), { maxTokens: 12, logprobs: 2 }).collect();

test("lists its models, and finds one whose name has a slash", async () => {
  const models = await all(client.models.list());
  expect(models).toMatchObject([{ id: "owner/chat", object: "model", created: expect.any(Number) }, { id: "bert" }]);
  expect(await client.models.retrieve("owner/chat")).toEqual(models[0]);
  expect(JSON.parse((await send(rig, "/v1/models/owner/chat")).body)).toEqual(models[0]);
  await expect(client.models.retrieve("gpt-4")).rejects.toBeInstanceOf(OpenAI.NotFoundError);
});

describe("a chat completion", () => {
  test("is the library's answer, with its usage", async () => {
    const { promptTokens } = solo.usage;
    const message = { role: "assistant", content: solo.text, refusal: null };
    expect(await client.chat.completions.create(HELLO)).toEqual({
      id: expect.stringMatching(/^chatcmpl-\w+$/),
      object: "chat.completion",
      created: expect.any(Number),
      model: chat.name,
      choices: [{ index: 0, message, logprobs: null, finish_reason: "length" }],
      usage: {
        prompt_tokens: promptTokens,
        completion_tokens: 12,
        total_tokens: promptTokens + 12,
        prompt_tokens_details: { cached_tokens: expect.any(Number) },
        completion_tokens_details: { reasoning_tokens: 0 },
      },
    });
  });

  test("streams a role, the text, a finish reason, usage on request, and [DONE]", async () => {
    const request = { ...HELLO, stream: true, stream_options: { include_usage: true } } as const;
    const events = await all(await client.chat.completions.create(request));
    expect(events.pop()).toMatchObject({ choices: [], usage: { completion_tokens: 12 } });
    expect(new Set(events.map(({ id, object, usage }) => `${id} ${object} ${usage}`))).toEqual(
      new Set([`${events[0].id} chat.completion.chunk null`]),
    );
    const choices = events.map((event) => event.choices[0]);
    expect(choices.pop()).toEqual({ index: 0, delta: {}, logprobs: null, finish_reason: "length" });
    expect(choices[0].delta.role).toBe("assistant");
    expect(choices.map(({ delta }) => delta.content).join("")).toBe(solo.text);

    const { body, headers } = await send(rig, "/v1/chat/completions", {
      body: JSON.stringify({ ...HELLO, stream: true }),
    });
    expect(headers["content-type"]).toMatch(/^text\/event-stream/);
    expect(body).toMatch(/^(data: \{.*\}\n\n)+data: \[DONE\]\n\n$/);
    expect(body).not.toContain('"usage"');
  });

  test("has n choices that differ, and that a seed repeats, streamed or not", async () => {
    const request = { model: chat.name, messages: user("Hello"), n: 3, seed: -(2 ** 62), max_completion_tokens: 8 };
    const whole = await client.chat.completions.create(request);
    const texts = whole.choices.map(({ message }) => message.content);
    expect(new Set(texts).size).toBe(3);
    expect(whole.usage).toMatchObject({ prompt_tokens: solo.usage.promptTokens, completion_tokens: 24 });
    const streamed = await client.chat.completions.stream(request).finalChatCompletion();
    expect(streamed.choices.map(({ message }) => message.content)).toEqual(texts);
  });

  test("computes a prompt once for all its choices", async () => {
    const messages = user("A prompt that no other test sends. ".repeat(4));
    const { usage } = await client.chat.completions.create({ ...GREEDY, messages, n: 3, max_tokens: 1 });
    expect(await metric(rig, "cached_tokens_total")).toBeGreaterThan(1.5 * Number(usage?.prompt_tokens));
  });

  test("gives log-probabilities, streamed or not", async () => {
    const request = { ...HELLO, logprobs: true, top_logprobs: 2 };
    const entry = ({ text, bytes, logprob }: { text: string; bytes: readonly number[]; logprob: number }): object => ({
      token: text,
      bytes,
      logprob: expect.closeTo(logprob, 3),
    });
    const content = solo.logprobs?.map((each) => ({ ...entry(each), top_logprobs: each.topLogprobs.map(entry) }));
    const whole = await client.chat.completions.create(request);
    const streamed = await client.chat.completions.stream(request).finalChatCompletion();
    for (const { choices } of [whole, streamed]) expect(choices[0].logprobs).toEqual({ content, refusal: null });
  });

  test("obeys logit_bias and stop", async () => {
    const [, token] = await chat.model.tokenize("a");
    const biased = { ...HELLO, logit_bias: { [token]: 100 } };
    expect((await client.chat.completions.create(biased)).choices[0].message.content).toBe("a".repeat(12));
    const [stopped] = (await client.chat.completions.create({ ...biased, stop: "aaa" })).choices;
    expect(stopped).toMatchObject({ message: { content: "" }, finish_reason: "stop" });
  });

  test("reads the developer role and content parts, and reuses the turn before", async () => {
    const rules = "Be brief. ".repeat(12);
    const plain = await client.chat.completions.create({
      ...GREEDY,
      messages: [{ role: "system", content: rules }, ...user("Hello")],
    });
    const parts = ["Hel", "lo"].map((text) => ({ type: "text", text }) as const);
    const { choices, usage } = await client.chat.completions.create({
      ...GREEDY,
      messages: [
        { role: "developer", content: rules },
        { role: "user", content: parts },
      ],
    });
    expect(choices).toEqual(plain.choices);
    expect(usage?.prompt_tokens).toBe(plain.usage?.prompt_tokens);
    expect(usage?.prompt_tokens_details?.cached_tokens).toBeGreaterThan(32);
  });

  test("takes other servers' parameters, nulls, and those that change nothing", async () => {
    const spy = vi.spyOn(chat.model, "prepare");
    const extras = {
      top_k: 1,
      min_p: 0.1,
      repeat_penalty: 1,
      cache_prompt: false,
      typical_p: 1,
      seed: -1,
      keep_alive: "5m",
    };
    const request = { ...HELLO, ...extras, temperature: 1.5, user: "me", stop: null, n: null, audio: null, tools: [] };
    expect((await client.chat.completions.create(request)).choices[0].message.content).toBe(solo.text);
    expect(spy.mock.calls[0][1]).toMatchObject({ topK: 1, minP: 0.1, repetitionPenalty: 1, reusePrefix: false });
  });
});

describe("reasoning", () => {
  const chatTemplate =
    "{{ greeting }}{{ messages[-1].content }}<think>{% if enable_thinking is false %}</think>{% endif %}";
  const start = async (thinking?: boolean): Promise<OpenAI> =>
    (await serving([{ ...chat, chatDefaults: { chatTemplate, thinking, templateVariables: { greeting: "Hi" } } }]))
      .client;

  test("is kept apart from the answer, streamed or not", async () => {
    const { completions } = (await start()).chat;
    const { reasoning } = await chat.model.chat(user("HiHello"), { chatTemplate, maxTokens: 12 }).collect();
    const { choices, usage } = await completions.create(HELLO);
    expect(reasoning).not.toBe("");
    expect(choices[0].message).toMatchObject({ content: "", reasoning_content: reasoning, reasoning });
    expect(usage?.completion_tokens_details?.reasoning_tokens).toBe(12);
    const events = await all(await completions.create({ ...HELLO, stream: true }));
    expect(events.map((event) => Reflect.get(event.choices[0].delta, "reasoning_content")).join("")).toBe(reasoning);
  });

  test.each([
    [undefined, { reasoning_effort: "none" }, false],
    [undefined, { chat_template_kwargs: { enable_thinking: false } }, false],
    [undefined, { think: false }, false],
    [false, {}, false],
    [false, { reasoning_effort: "low" }, true],
    [false, { chat_template_kwargs: { enable_thinking: true } }, true],
  ] as const)("with the server's set to %s, and %j, is %s", async (thinking, extra, expected) => {
    const { choices } = await (await start(thinking)).chat.completions.create({ ...HELLO, ...extra });
    expect("reasoning_content" in choices[0].message).toBe(expected);
  });
});

describe("a plain completion", () => {
  const continued = async (prompt: string): Promise<string> =>
    (await chat.model.generate(prompt, { maxTokens: 12 }).collect()).text;

  test("takes a text, ids, or a list of either, in the order prompt by prompt", async () => {
    const [one, two] = [await continued("One"), await continued("Two")];
    const ids = await Promise.all(["One", "Two"].map((text) => chat.model.tokenize(text)));
    const texts = async (prompt: OpenAI.CompletionCreateParams["prompt"], n = 1): Promise<string[]> =>
      (await client.completions.create({ ...GREEDY, prompt, n })).choices.map(({ text }) => text);
    expect(await texts("One")).toEqual([one]);
    expect(await texts(ids[0])).toEqual([one]);
    expect(await texts(ids)).toEqual([one, two]);
    expect(await texts(["One", "Two"], 2)).toEqual([one, one, two, two]);
  });

  test("has 16 tokens by default, and echoes its prompt in a stream", async () => {
    const whole = await client.completions.create({ model: chat.name, prompt: "One", temperature: 0 });
    expect(whole).toMatchObject({ object: "text_completion", usage: { completion_tokens: 16 } });
    const events = await all(await client.completions.create({ ...GREEDY, prompt: "One", echo: true, stream: true }));
    expect(events.map(({ choices }) => choices[0].text).join("")).toBe(`One${await continued("One")}`);
    expect(events.at(-1)?.choices[0].finish_reason).toBe("length");
  });

  test("gives log-probabilities in the older form", async () => {
    const { choices } = await client.completions.create({ ...GREEDY, prompt: "One", logprobs: 3 });
    const { tokens = [], token_logprobs, top_logprobs = [], text_offset } = choices[0].logprobs ?? {};
    expect(top_logprobs.map((top) => Object.keys(top).length)).toEqual(Array(12).fill(3));
    expect(top_logprobs.map((top, index) => top[tokens[index]])).toEqual(token_logprobs);
    expect(text_offset?.[0]).toBe(3);
  });
});

describe("embeddings", () => {
  const input = ["hello world", "the second text"];

  test("are the library's, as floats and as base64, from texts or ids", async () => {
    const expected = await bert.model.embed(input);
    const ids = await Promise.all(input.map((text) => bert.model.tokenize(text)));
    // Unless told otherwise, the client asks for base64 and decodes it.
    for (const request of [{ input }, { input, encoding_format: "float" as const }, { input: ids }]) {
      const { data, usage } = await client.embeddings.create({ model: "bert", ...request });
      expect(data.map(({ embedding }) => Float32Array.from(embedding))).toEqual(expected);
      expect(usage).toEqual({ prompt_tokens: ids.flat().length, total_tokens: ids.flat().length });
    }
  });

  test("are cut to `dimensions`, at length 1", async () => {
    const [whole] = await bert.model.embed([input[0]]);
    const [{ embedding }] = (await client.embeddings.create({ model: "bert", input: input[0], dimensions: 4 })).data;
    const length = Math.hypot(...whole.subarray(0, 4));
    expect(embedding).toEqual(Array.from(whole.subarray(0, 4), (value) => expect.closeTo(value / length, 5)));
  });
});

describe("a refusal has OpenAI's body", () => {
  const image = { type: "image_url", image_url: { url: "data:," } };
  const BASES = {
    "chat/completions": HELLO,
    completions: { ...GREEDY, prompt: "a" },
    embeddings: { model: "bert", input: "a" },
  };

  test.each([
    ["chat/completions", { model: "gpt-4" }, 404, "model_not_found", "model"],
    ["chat/completions", { model: "bert" }, 400, "invalid_value", "model"],
    ["chat/completions", { messages: undefined }, 400, "missing_required_parameter", "messages"],
    ["chat/completions", { messages: [] }, 400, "invalid_value", "messages"],
    ["chat/completions", { messages: [{ role: "robot", content: "" }] }, 400, "invalid_value", "messages[0].role"],
    ["chat/completions", { messages: [{ role: "user" }] }, 400, "invalid_value", "messages[0].content"],
    [
      "chat/completions",
      { messages: [{ role: "user", content: [image] }] },
      400,
      "invalid_value",
      "messages[0].content[0].image_url",
    ],
    ["chat/completions", { temperature: 3 }, 400, "invalid_value", "temperature"],
    ["chat/completions", { n: 129 }, 400, "invalid_value", "n"],
    ["chat/completions", { top_logprobs: 2 }, 400, "invalid_value", "top_logprobs"],
    ["chat/completions", { logit_bias: { 999999: 1 } }, 400, "invalid_value", "logit_bias"],
    ["chat/completions", { tool_choice: "required" }, 400, "invalid_value", "tool_choice"],
    ["chat/completions", { response_format: { type: "xml" } }, 400, "invalid_value", "response_format.type"],
    ["chat/completions", { modalities: ["audio"] }, 400, "unsupported_parameter", "modalities"],
    ["chat/completions", { mirostat: 2 }, 400, "unsupported_parameter", "mirostat"],
    ["chat/completions", { temprature: 0 }, 400, "unsupported_parameter", "temprature"],
    ["chat/completions", { messages: user("word ".repeat(600)) }, 400, "context_length_exceeded", "messages"],
    ["chat/completions", { chat_template: "{% if" }, 400, "bad_chat_template", null],
    ["chat/completions", { messages: user("a ".repeat(2 ** 20)) }, 400, "context_length_exceeded", "messages"],
    ["completions", { prompt: undefined }, 400, "missing_required_parameter", "prompt"],
    ["completions", { prompt: [] }, 400, "invalid_value", "prompt"],
    ["completions", { prompt: [999999] }, 400, "bad_prompt", null],
    ["completions", { prompt: ["a", "word ".repeat(600)] }, 400, "context_length_exceeded", "prompt"],
    ["completions", { suffix: "end" }, 400, "unsupported_parameter", "suffix"],
    ["completions", { best_of: 2 }, 400, "unsupported_parameter", "best_of"],
    ["embeddings", { model: chat.name }, 400, "invalid_value", "model"],
    ["embeddings", { input: ["a", ""] }, 400, "invalid_value", "input"],
    ["embeddings", { dimensions: 9999 }, 400, "invalid_value", "dimensions"],
  ] as const)("%s, case %#", async (path, change, status, code, param) => {
    for (const stream of path === "embeddings" ? [undefined] : [false, true]) {
      const error = await client
        .post(`/${path}`, { body: { ...BASES[path], ...change, stream } })
        .catch((each) => each);
      expect(error).toMatchObject({ status, code, param, type: "invalid_request_error" });
      expect(error).toHaveProperty("message", expect.stringContaining("Fix: "));
    }
  });

  test("for a body that is no JSON object, an unknown path and a wrong method", async () => {
    const codeOf = async (path: string, body?: string | Buffer): Promise<string> => {
      const reply = await send(rig, path, { body });
      return `${reply.status} ${JSON.parse(reply.body).error?.code}`;
    };
    for (const body of ["", "{", "[]", "null", Buffer.from('{"prompt":"\xff"}', "latin1")]) {
      expect(await codeOf("/v1/completions", body)).toBe("400 invalid_json");
    }
    expect(await codeOf("/v1/completions", '\uFEFF{"prompt":"a"}\r\n')).toBe("200 undefined");
    expect(await codeOf("/chat/completions", "{}")).toBe("404 unknown_url");
    expect(await codeOf("/v1/completions")).toBe("405 method_not_allowed");
  });
});
