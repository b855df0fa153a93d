import { join } from "node:path";
import { afterAll, beforeEach, describe, expect, test, vi } from "vitest";
import { scratch } from "../plumb.js";
import { FORECAST, GREETING, LONG_ID, THOUGHT, writeParrot } from "./parrot.js";
import { eventsOf, hold, post, type Rig, send, served, serving, user } from "./rig.js";

const recommended = { do_sample: true, temperature: 0.6, top_k: 20 };
const [chat, bert] = await Promise.all([
  served("chat", writeParrot(join(scratch, "parrot"), recommended), { context: 1024 }),
  served("bert", "bert"),
]);
afterAll(() => Promise.all([chat.model.dispose(), bert.model.dispose()]));

let rig: Rig;
/** The messages and the options that the library was last given. */
let asked: () => { messages: unknown; options: unknown };
beforeEach(async () => {
  vi.restoreAllMocks();
  const spy = vi.spyOn(chat.model, "prepare");
  asked = () => ({ messages: spy.mock.lastCall?.[0], options: spy.mock.lastCall?.[1] });
  rig = await serving([chat, bert]);
});

const model = "chat";
const parameters = { type: "object", properties: { city: { type: "string" }, at: { type: "string" } } };
const typesOf = (events: { type: string }[]): string[] => [...new Set(events.map(({ type }) => type))];

/** Each dialect's request for one answer, and where it puts its tools and an earlier call. */
const DIALECTS = {
  "/v1/chat/completions": (tool?: object, input?: string) => ({
    model,
    messages: [
      ...user("Hi"),
      ...(input
        ? [
            { role: "assistant", tool_calls: [{ id: "1", function: { name: "order", arguments: input } }] },
            { role: "tool", tool_call_id: "1", content: "sunny" },
          ]
        : []),
    ],
    tools: tool && [{ type: "function", function: { name: "order", parameters: tool } }],
  }),
  "/v1/responses": (tool?: object, input?: string) => ({
    model,
    input: [
      ...user("Hi"),
      ...(input
        ? [
            { type: "function_call", call_id: "1", name: "order", arguments: input },
            { type: "function_call_output", call_id: "1", output: "sunny" },
          ]
        : []),
    ],
    tools: tool && [{ type: "function", name: "order", parameters: tool }],
  }),
  "/v1/messages": (tool?: object, input?: string) => ({
    model,
    max_tokens: 99,
    messages: [
      ...user("Hi"),
      ...(input
        ? [
            { role: "assistant", content: [{ type: "tool_use", id: "1", name: "order", input }] },
            { role: "user", content: [{ type: "tool_result", tool_use_id: "1", content: "sunny" }] },
          ]
        : []),
    ],
    tools: tool && [{ name: "order", input_schema: tool }],
  }),
  "/api/chat": (tool?: object, input?: string) => ({
    model,
    stream: false,
    messages: [
      ...user("Hi"),
      ...(input
        ? [
            { role: "assistant", tool_calls: [{ function: { name: "order", arguments: input } }] },
            { role: "tool", content: "sunny" },
          ]
        : []),
    ],
    tools: tool && [{ type: "function", function: { name: "order", parameters: tool } }],
  }),
};

describe.each(Object.entries(DIALECTS))("%s", (path, requestOf) => {
  test("keeps the digits of a long integer in a schema, in a call, and in a call sent back", async () => {
    const tool = { type: "object", properties: { id: { const: "ID" } }, required: ["id"] };
    for (const stream of [false, true]) {
      const body = JSON.stringify({ ...requestOf(tool), stream }).replace('"ID"', LONG_ID);
      expect((await send(rig, path, { body })).body).toContain(`${LONG_ID}}`);
    }
    expect(asked().options).toMatchObject({
      tools: [{ parameters: { properties: { id: { const: BigInt(LONG_ID) } } } }],
    });
    const body = JSON.stringify(requestOf(parameters, "INPUT")).replace('"INPUT"', `{"id":${LONG_ID}}`);
    expect((await send(rig, path, { body })).body).toContain(FORECAST);
    expect(asked().messages).toMatchObject([{}, { toolCalls: [{ arguments: `{"id":${LONG_ID}}` }] }, { role: "tool" }]);
  });

  test("takes back a call that was cut short", async () => {
    expect(JSON.stringify(await post(rig, path, requestOf(parameters, '{"id": 90')))).toContain(FORECAST);
  });

  test("samples as the model's files say, unless the request says otherwise", async () => {
    await post(rig, path, requestOf());
    expect(asked().options).toMatchObject({ temperature: 0.6, topK: 20 });
    const own = { temperature: 0, top_k: 0 };
    await post(rig, path, { ...requestOf(), ...(path === "/api/chat" ? { options: own } : own) });
    expect(asked().options).toMatchObject({ temperature: 0, topK: 0 });
  });

  const errorOf = (kind: string, message: RegExp) => {
    const text = expect.stringMatching(message);
    if (path === "/api/chat") return { error: text };
    if (path === "/v1/messages") return { type: "error", error: { type: kind, message: text } };
    return { error: { message: text, code: expect.any(String) } };
  };

  test("refuses in its own shape, and names what it does not implement", async () => {
    expect(await post(rig, path, { ...requestOf(), model: "other" })).toMatchObject({
      status: 404,
      json: errorOf("not_found_error", /"other"/),
    });
    expect(await post(rig, path, { ...requestOf(), mirostat: 2 })).toMatchObject({
      status: 400,
      json: errorOf("invalid_request_error", /"mirostat" is not supported/),
    });
    expect(await post(rig, path, JSON.stringify(requestOf()).replace("Hi", "a ".repeat(600)))).toMatchObject({
      status: 400,
      json: errorOf("invalid_request_error", /context holds 1024.*--context/),
    });
    expect(await post(await serving([chat], { apiKey: "k" }), path, requestOf())).toMatchObject({
      status: 401,
      json: errorOf("authentication_error", /no API key/),
    });
  });

  test("ends a stream that fails with an error of its own shape", async () => {
    const server = await serving([chat], { log() {} });
    vi.restoreAllMocks();
    const held = hold(chat, 1);
    const events = eventsOf(server, path, requestOf());
    await held.isHeld();
    held.letGo(new Error("Broken."));
    const failed = { type: "response.failed", response: { status: "failed", error: { code: "server_error" } } };
    const plain =
      path === "/v1/chat/completions" ? { error: { type: "server_error" } } : errorOf("api_error", /server failed/);
    expect((await events).at(-1)).toMatchObject(path === "/v1/responses" ? failed : plain);
  });
});

describe("chat completions", () => {
  const complete = async (body: object) =>
    (await post(rig, "/v1/chat/completions", { model, messages: user("Hi"), ...body })).json;

  test.each([{ enable_thinking: true }, { thinking: { type: "enabled" } }, { reasoning: { enabled: true } }])(
    "think under %j",
    async (wish) => {
      expect((await complete(wish)).choices[0].message).toMatchObject({
        reasoning_content: THOUGHT,
        content: GREETING,
      });
    },
  );

  test("take a system and a developer message, and earlier reasoning under any of its names", async () => {
    const parts = [
      { type: "thinking", thinking: "d" },
      { type: "text", text: "4" },
    ];
    const turns = [
      { reasoning_content: "a" },
      { reasoning_content: "", reasoning: "b" },
      { thinking: "c" },
      { content: parts },
    ];
    const earlier = turns.flatMap((turn) => [...user("Hi"), { role: "assistant", content: "", ...turn }]);
    const messages = [
      { role: "system", content: "One." },
      { role: "developer", content: "Two." },
      ...earlier,
      ...user("Hi"),
    ];
    expect((await complete({ messages })).choices[0].message.content).toBe(GREETING);
    const { json } = await post(rig, "/tokenize", { model, messages });
    const prompt = (await post(rig, "/detokenize", { model, tokens: json.tokens })).json.content;
    expect(prompt).toMatch(/One\..*Two\..*<think>a<.*<think>b<.*<think>c<.*<think>d<\/think>4/s);
  });

  test("call a function in the older form, and read its result", async () => {
    const functions = [{ name: "weather", parameters }];
    const [{ message, finish_reason }] = (await complete({ functions, function_call: "auto" })).choices;
    expect([finish_reason, message.function_call]).toEqual([
      "function_call",
      { name: "weather", arguments: '{"city": "Oslo"}' },
    ]);
    const messages = [...user("Hi"), message, { role: "function", name: "weather", content: "sunny" }];
    expect((await complete({ functions, messages })).choices[0].message.content).toBe(FORECAST);
  });

  test("take n_predict, repeat_last_n, verbosity and usage", async () => {
    const extras = { n_predict: 2, repeat_last_n: 8, verbosity: "low", usage: { include: true } };
    const events = await eventsOf(rig, "/v1/chat/completions", { model, messages: user("Hi"), ...extras });
    expect(events.at(-1).usage.completion_tokens).toBe(2);
    expect(asked().options).toMatchObject({ penaltyWindow: 8, templateVariables: { verbosity: "low" } });
  });

  test("take stop with json_object, and pass over a keyword only under strict: false", async () => {
    const messages = user("In JSON.");
    const stopped = await complete({ messages, stop: ["Lima"], response_format: { type: "json_object" } });
    expect(stopped.choices[0].message.content).toBe('{"town": "Lima"}');
    const schema = { type: "object", properties: { town: { type: "string", pattern: "^(L)(?!\\1)" } } };
    const under = (strict?: boolean) =>
      complete({ messages, response_format: { type: "json_schema", json_schema: { schema, strict } } });
    expect((await under(false)).choices[0].message.content).toBe('{"town": "Lima"}');
    for (const strict of [true, undefined]) expect((await under(strict)).error.code).toBe("bad_schema");
  });
});

test("a plain completion echoes its prompt with log-probabilities", async () => {
  const request = { model, prompt: "é<say>Hello", echo: true, logprobs: 1, max_tokens: 1 };
  const [{ text, logprobs }] = (await post(rig, "/v1/completions", request)).json.choices;
  expect(text).toBe("é<say>Hello there");
  expect(logprobs).toMatchObject({
    tokens: ["bytes:\\xc3", "bytes:\\xa9", "<say>", "Hello", " there"],
    token_logprobs: [null, expect.closeTo(-80, 1), expect.closeTo(-80, 1), expect.closeTo(0), expect.closeTo(0)],
    text_offset: [0, 0, 1, 6, 11],
  });
  expect([logprobs.top_logprobs[0], Object.keys(logprobs.top_logprobs[2])]).toEqual([null, ["<end>", "<say>"]]);
  const events = await eventsOf(rig, "/v1/completions", { ...request, max_tokens: 0 });
  expect(events[0].choices[0].logprobs.tokens).toEqual(logprobs.tokens.slice(0, -1));
});

describe("responses", () => {
  const respond = async (body: object) => (await post(rig, "/v1/responses", { model, input: "Hi", ...body })).json;

  test("stream reasoning and text as numbered events, which add up to the whole response", async () => {
    const events = await eventsOf(rig, "/v1/responses", { model, input: "Hi", reasoning: { effort: "low" } });
    expect(typesOf(events).join(" ").replaceAll("response.", "")).toBe(
      "created in_progress output_item.added reasoning_summary_part.added reasoning_summary_text.delta " +
        "reasoning_summary_text.done reasoning_summary_part.done output_item.done content_part.added " +
        "output_text.delta output_text.done content_part.done completed",
    );
    expect(events.map((event) => event.sequence_number)).toEqual([...events.keys()]);
    const { response } = events.at(-1);
    expect(response.output).toMatchObject([{ summary: [{ text: THOUGHT }] }, { content: [{ text: GREETING }] }]);
    expect(response.usage).toMatchObject({ output_tokens: 7, output_tokens_details: { reasoning_tokens: 4 } });
    expect(JSON.parse((await send(rig, `/v1/responses/${response.id}`)).body)).toEqual(response);
  });

  test("that reach their length are incomplete", async () => {
    expect(
      await respond({ max_output_tokens: 1, tools: [{ type: "function", name: "weather", parameters }] }),
    ).toMatchObject({
      status: "incomplete",
      incomplete_details: { reason: "max_output_tokens" },
      output: [{ type: "function_call", status: "incomplete" }],
    });
  });

  test("go on from a stored one or its items, without its instructions, until it is deleted", async () => {
    const { id, output } = await respond({ instructions: "Be brief." });
    const turns = [{ content: "Hi" }, { role: "assistant", content: GREETING }, { content: "More" }];
    await respond({ previous_response_id: id, input: "More" });
    expect(asked().messages).toMatchObject(turns);
    await respond({ input: [...user("Hi"), { type: "item_reference", id: output[0].id }, ...user("More")] });
    expect(asked().messages).toMatchObject(turns);
    expect((await send(rig, `/v1/responses/${id}`, { method: "DELETE" })).status).toBe(200);
    for (const gone of [id, (await respond({ store: false })).id]) {
      expect((await respond({ previous_response_id: gone })).error).toMatchObject({
        code: "response_not_found",
        param: "previous_response_id",
      });
    }
  });

  test("are kept only within a bound", async () => {
    const ids = [];
    for (let count = 0; count < 9; count++) ids.push((await respond({ metadata: { padding: "a".repeat(1.9e6) } })).id);
    const statuses = await Promise.all(
      ids.map(async (id) => (await send(rig, `/v1/responses/${id}`, { method: "HEAD" })).status),
    );
    expect(statuses).toEqual([404, ...Array(8).fill(200)]);
    expect((await respond({ metadata: { padding: "a".repeat(2e6) } })).error.message).toMatch(
      /^metadata: .* limit is 2000000/,
    );
  });

  test("take what Codex sends: namespaces, custom tools, and a web search that is left out", async () => {
    const codex = {
      store: false,
      include: ["reasoning.encrypted_content"],
      client_metadata: {},
      reasoning: { summary: "auto" },
    };
    const search = { type: "web_search", external_web_access: false };
    const sky = {
      type: "namespace",
      name: "sky",
      tools: [{ type: "function", name: "look", parameters, strict: false }],
    };
    const patch = {
      type: "custom",
      name: "patch",
      format: { type: "grammar", syntax: "lark", definition: "start: /.+/" },
    };
    for (const [tool, call] of [
      [sky, { type: "function_call", namespace: "sky", name: "look", arguments: '{"at": "noon"}' }],
      [patch, { type: "custom_tool_call", name: "patch", input: "+ one\n+ two" }],
    ] as const) {
      const { output, tools } = await respond({ ...codex, tools: [tool, search] });
      expect([output, tools]).toMatchObject([[call], [tool]]);
      const result = {
        type: `${call.type}_output`,
        call_id: output[0].call_id,
        output: [{ type: "input_text", text: "sunny" }],
      };
      const second = await respond({ ...codex, tools, input: [...user("Hi"), ...output, result] });
      expect(second.output[0].content[0].text).toBe(FORECAST);
    }
    expect((await respond({ tools: [search] })).error).toMatchObject({
      code: "unsupported_parameter",
      param: "tools[0]",
    });
  });

  test("offer a deferred tool once the client's search has found it, and tools that come as an item", async () => {
    const weather = { type: "function", name: "weather", parameters, defer_loading: true };
    const tools = [
      weather,
      { type: "tool_search", execution: "client", parameters: { type: "object", additionalProperties: true } },
      { type: "image_generation" },
    ];
    const first = await respond({ tools });
    const [call] = first.output;
    expect(call).toMatchObject({ type: "tool_search_call", execution: "client", arguments: { query: "rain" } });
    const found = { type: "tool_search_output", call_id: call.call_id, execution: "client", tools: [weather] };
    const { id } = await respond({ tools, input: [...user("Hi"), { type: "item_reference", id: call.id }, found] });
    const offered = { tools: [{ name: "tool_search" }, { name: "weather" }] };
    expect(asked()).toMatchObject({
      messages: [
        {},
        { toolCalls: [{ name: "tool_search" }] },
        { role: "tool", content: expect.stringContaining("weather") },
      ],
      options: offered,
    });
    await respond({ tools, previous_response_id: id });
    expect(asked().options).toMatchObject(offered);

    const input = [
      { type: "additional_tools", role: "developer", tools: [weather, { type: "web_search" }] },
      ...user("Hi"),
    ];
    expect((await respond({ input })).output).toMatchObject([{ type: "function_call", name: "weather" }]);
  });
});

describe("Anthropic's messages", () => {
  const request = { model, max_tokens: 99, messages: user("Hi") };
  const create = async (body: object) => (await post(rig, "/v1/messages?beta=true", { ...request, ...body })).json;

  test("stream thinking and text as blocks, and count the prompt as count_tokens does", async () => {
    const thinking = { type: "enabled", budget_tokens: 1024 };
    const events = await eventsOf(rig, "/v1/messages", { ...request, thinking });
    expect(typesOf(events).join(" ")).toBe(
      "message_start content_block_start content_block_delta content_block_stop message_delta message_stop",
    );
    expect(typesOf(events.flatMap(({ delta }) => (delta?.type ? delta : [])))).toEqual([
      "thinking_delta",
      "signature_delta",
      "text_delta",
    ]);
    const { json } = await post(rig, "/v1/messages/count_tokens", { model, messages: request.messages, thinking });
    const { usage } = events.at(-2);
    expect(usage.input_tokens + usage.cache_read_input_tokens).toBe(json.input_tokens);
  });

  test("say why they stopped", async () => {
    expect(await create({ stop_sequences: ["x", "there"] })).toMatchObject({
      content: [{ text: "Hello " }],
      stop_reason: "stop_sequence",
      stop_sequence: "there",
    });
    expect(await create({ max_tokens: 1, tools: [{ name: "weather", input_schema: parameters }] })).toMatchObject({
      content: [{ type: "tool_use", input: {} }],
      stop_reason: "max_tokens",
    });
  });

  test("take what Claude Code sends, and get omitted thinking back from its signature", async () => {
    const claude = {
      system: ["x-anthropic-billing-header: cc_version=1", "Be brief."].map((text) => ({
        type: "text",
        text,
        cache_control: { type: "ephemeral" },
      })),
      thinking: { type: "adaptive", display: "omitted" },
      context_management: { edits: [{ type: "clear_thinking_20251015", keep: "all" }] },
      output_config: { effort: "high" },
      metadata: { user_id: "me" },
      max_tokens: 32_000,
      tools: [{ name: "weather", input_schema: parameters, defer_loading: true }],
    };
    const messages = [...user("Hi"), { role: "system", content: [{ type: "text", text: "It is noon." }] }];
    const { content } = await create({ ...claude, messages });
    expect(content).toMatchObject([{ type: "thinking", thinking: "" }, { text: GREETING }]);
    const found = {
      type: "tool_result",
      tool_use_id: "1",
      content: [{ type: "tool_reference", tool_name: "weather" }],
    };
    const later = [
      { role: "assistant", content },
      { role: "user", content: [found, { type: "text", text: "Go on." }] },
    ];
    expect(await create({ ...claude, messages: [...messages, ...later] })).toMatchObject({ stop_reason: "tool_use" });
    expect(asked().messages).toMatchObject([
      { content: "Be brief." },
      {},
      {},
      { reasoning: THOUGHT },
      { role: "tool" },
      { content: "Go on." },
    ]);
  });

  test.each([
    [{ messages: [...user("Hi"), { role: "assistant", content: "{" }] }, /prefill/],
    [
      { messages: [{ role: "user", content: [{ type: "document", source: { type: "url" } }] }] },
      /"document" is not supported/,
    ],
    [{ tools: [{ type: "web_search_20250305", name: "web_search" }] }, /"web_search_20250305" is not supported/],
    [{ safeguards: [] }, /^safeguards: Extra inputs are not permitted/],
    [{ output_config: { task_budget: { type: "tokens", total: 9 } } }, /"output_config.task_budget" is not supported/],
    [{ max_tokens: undefined }, /max_tokens is missing/],
  ])("refuse %j", async (change, message) => {
    expect((await create(change)).error.message).toMatch(message);
  });
});

describe("Ollama's API", () => {
  test("streams by default, as lines, and ends with counts", async () => {
    const { body, headers } = await send(rig, "/api/chat", {
      body: JSON.stringify({ model: "chat:latest", messages: user("Hi"), think: true }),
    });
    const lines = body
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line));
    expect(headers["content-type"]).toBe("application/x-ndjson");
    expect(["thinking", "content"].map((field) => lines.map(({ message }) => message[field]).join(""))).toEqual([
      THOUGHT,
      GREETING,
    ]);
    expect(lines.at(-1)).toMatchObject({ done: true, done_reason: "stop", eval_count: 7 });
  });

  test("generates through the template, from an earlier context, or raw", async () => {
    const generate = async (body: object) => (await post(rig, "/api/generate", { model, stream: false, ...body })).json;
    const { response, context } = await generate({ system: "Be brief.", prompt: "Hé", options: { num_ctx: 99 } });
    await generate({ prompt: "More", context });
    const turns = { system: "Be brief.", user: "Hé", assistant: response };
    expect(asked().messages).toEqual([
      ...Object.entries(turns).map(([role, content]) => ({ role, content })),
      ...user("More"),
    ]);
    expect(await generate({ prompt: "<told>", raw: true, logprobs: true })).toMatchObject({
      response: FORECAST,
      logprobs: [{ token: "It is" }, {}],
    });
    expect((await generate({ prompt: "More", context: [1, 2] })).error).toMatch(/^context: /);
    expect((await generate({ prompt: "Hi", options: { mirostat: 2 } })).error).toMatch(/"options.mirostat"/);
  });

  test("embeds, and cuts a text that is too long unless it is told not to", async () => {
    const input = ["a river", "a ".repeat(999)];
    const { json } = await post(rig, "/api/embed", { model: "bert", input });
    const expected = await bert.model.embed(input, { truncate: true });
    expect(json.embeddings.map((each: number[]) => Float32Array.from(each))).toEqual(expected);
    expect((await post(rig, "/api/embed", { model: "bert", input, truncate: false })).status).toBe(400);
    expect((await post(rig, "/api/embeddings", { model: "bert", prompt: input[0] })).json.embedding).toHaveLength(
      expected[0].length,
    );
  });
});

test.each([
  ["/api/chat", "messages", { stream: false }, "truncate", true, false],
  ["/v1/responses", "input", {}, "truncation", "auto", "disabled"],
])(
  "%s drops old turns as the request says, or else as the server's flag does",
  async (path, list, rest, field, on, off) => {
    const turns = [...user("a".repeat(1024)), { role: "assistant", content: "" }, ...user("Hi")];
    const dropping = await serving([{ ...chat, chatDefaults: { overflow: "drop-oldest" } }]);
    const statusOf = async (server: Rig, wish?: unknown) =>
      (await post(server, path, { ...rest, [list]: turns, [field]: wish })).status;
    const statuses = [statusOf(rig), statusOf(rig, on), statusOf(dropping), statusOf(dropping, off)];
    expect(await Promise.all(statuses)).toEqual([400, 200, 200, 400]);
  },
);

test("tokenizes in llama.cpp's form and in vLLM's", async () => {
  const whole = await bert.model.tokenize("a river");
  const tokenize = async (body: object) => (await post(rig, "/tokenize", { model: "bert", ...body })).json;
  expect((await tokenize({ content: "a river" })).tokens).toEqual(whole.slice(1, -1));
  expect(await tokenize({ prompt: "a river" })).toMatchObject({ tokens: whole, count: whole.length });
  expect((await tokenize({ model, content: "aé", with_pieces: true })).tokens).toEqual([
    { id: 97, piece: "a" },
    { id: 195, piece: [195] },
    { id: 169, piece: [169] },
  ]);
});

test("the key, the Host and the Origin are checked on every route", async () => {
  const server = await serving([chat], { apiKey: "k" });
  const paths = [
    ...Object.keys(DIALECTS),
    "/",
    "/v1/responses/x",
    "/v1/messages/count_tokens",
    "/api/generate",
    "/api/embed",
    "/api/tags",
    "/api/show",
    "/api/ps",
    "/api/version",
    "/tokenize",
    "/detokenize",
    "/other",
  ];
  const key = { "x-api-key": "k" };
  for (const path of paths) {
    const all = [{}, { ...key, host: "other.test" }, { ...key, origin: "http://other.test" }, key];
    const statuses = await Promise.all(all.map(async (headers) => (await send(server, path, { headers })).status));
    expect(statuses, path).toEqual([401, 403, 403, expect.toBeOneOf([200, 404, 405])]);
  }
});
