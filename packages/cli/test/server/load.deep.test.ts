import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { join } from "node:path";
import { parseJson } from "@plumbline/llm";
import fc from "fast-check";
import { afterAll, afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { JsonScan } from "../../src/server/http/json-scan.js";
import { scratch } from "../plumb.js";
import { GREETING, writeParrot } from "./parrot.js";
import { eventually, expectIdle, hold, metric, post, served, serving, user } from "./rig.js";

const [chat, bert] = await Promise.all([
  served("chat", writeParrot(join(scratch, "parrot")), { context: 1024, cacheTokens: 4096 }),
  served("bert", "bert"),
]);
afterAll(() => Promise.all([chat.model.dispose(), bert.model.dispose()]));
afterEach(() => void vi.restoreAllMocks());

const CHAT = "/v1/chat/completions";
const HELLO = { model: "chat", messages: user("Hi") };
const zeros = (count: number): string => `[${"0,".repeat(count - 1)}0]`;

describe("a body", () => {
  test("is parsed as JSON is, however it is cut, with long integers exact", () => {
    const leaf = fc.oneof(
      fc.bigInt(-(2n ** 70n), 2n ** 70n).map(String),
      fc.json({ maxDepth: 1 }).filter((text) => !/\d{16}|e\+/.test(text)),
    );
    const text = fc
      .array(leaf)
      .map((items) => `{"a\\"\\\\": [ ${items.join(" ,\n")}], "9007199254740993": "9007199254740993"}`);
    const check = fc.property(text, fc.integer({ min: 1, max: 9 }), (json, step) => {
      const [bytes, scan] = [Buffer.from(json), new JsonScan()];
      for (let at = 0; at < bytes.length; at += step) scan.push(bytes.subarray(at, at + step));
      expect(scan.decode()()).toEqual(parseJson(json));
    });
    fc.assert(check);
  });

  test.each([
    [CHAT, "messages"],
    ["/v1/responses", "input"],
    ["/v1/messages", "messages"],
    ["/api/chat", "messages"],
  ])("for %s is refused at its first wrong item, however many follow", async (path, list) => {
    const server = await serving([chat], { maxBodyBytes: 2 ** 23 });
    for (const count of [100_000, 4_000_000]) {
      const { status, json } = await post(server, path, `{"${list}":${zeros(count)}}`);
      expect([status, JSON.stringify(json)]).toEqual([400, expect.stringContaining(`${list}[0]: `)]);
    }
  });

  test.each([
    [`{"metadata":{"a":${zeros(100_000)}}}`, 413, "100000 keys and values"],
    [`{"metadata":[${"{},".repeat(100_000)}{}]}`, 413, "100000 keys and values"],
    [`{"prompt":${zeros(2 ** 20 + 1)}}`, 413, "1048576 token ids"],
    [`{"metadata":${"[".repeat(128)}${"]".repeat(128)}}`, 413, "128 levels"],
    [`{"metadata":[${"12345678901234567,".repeat(10_001)}0]}`, 413, "10000 integers"],
    [`{"seed":${"9".repeat(1001)}}`, 400, "1000 characters"],
  ])("past a limit is refused with that limit (%#)", async (body, status, limit) => {
    const reply = await post(await serving([chat]), "/v1/completions", body);
    expect(reply).toMatchObject({ status, json: { error: { message: expect.stringContaining(`limit of ${limit}`) } } });
  });

  test("with more than 10,000 messages is refused with that limit", async () => {
    const { json } = await post(await serving([chat]), CHAT, { messages: Array(10_001).fill(HELLO.messages[0]) });
    expect(json.error).toMatchObject({ param: "messages", message: expect.stringContaining("10000 items") });
  });

  test("that is large waits for those before it, and a stalled one is dropped", async () => {
    const server = await serving([chat], { stallMs: 1000 });
    const dropped = Array.from({ length: 5 }, () => {
      const outgoing = request(new URL(CHAT, server.url), { method: "POST", agent: false });
      outgoing.write(" ".repeat(2 ** 20 + 1));
      return once(outgoing, "error");
    });
    expect((await post(server, CHAT, JSON.stringify(HELLO).padEnd(2 ** 21))).status).toBe(200);
    await Promise.all(dropped);
    await expectIdle(server);
  });
});

test("each text is tokenized once, whatever is counted and however many answers it has", async () => {
  const server = await serving([chat, bert]);
  const { Tokenizer } = await import("../../../llm/src/text/tokenizer.js");
  const encoding = vi.spyOn(Tokenizer.prototype, "encoding");
  await post(server, CHAT, { ...HELLO, messages: user("Once"), n: 8 });
  await post(server, "/v1/completions", { model: "chat", prompt: "Once", n: 8 });
  await post(server, "/v1/embeddings", { model: "bert", input: "Once", truncate: true });
  expect(encoding.mock.calls.filter(([text]) => text.includes("Once"))).toHaveLength(3);
});

describe("a client that never reads", () => {
  /** Each of its 128 answers echoes a long prompt, which soon fills the connection. */
  async function startUnread(server: { url: string }, stream: boolean, length = 15_000): Promise<IncomingMessage> {
    vi.spyOn(chat.model, "detokenize").mockResolvedValue("\u0001".repeat(length));
    const outgoing = request(new URL("/v1/completions", server.url), { method: "POST", agent: false });
    onTestFinished(() => void outgoing.destroy());
    outgoing.on("error", () => {}).end(JSON.stringify({ prompt: [1], echo: true, n: 128, stream }));
    return (await once(outgoing, "response"))[0].on("error", () => {});
  }
  const left = (server: { url: string }) => metric(server, 'requests_total{path="/v1/completions",status="499"}');

  test.each([true, false])("holds no place once its answers are done (stream: %s)", async (stream) => {
    const server = await serving([chat], { maxQueue: 64 });
    await Promise.all([startUnread(server, stream), startUnread(server, stream)]);
    await expectIdle(server);
    expect((await post(server, CHAT, HELLO)).json.choices[0].message.content).toBe(GREETING);
    expect(await metric(server, 'requests_total{path="/v1/completions"')).toBe(0);
  });

  test.each([true, false])("is dropped at the stall timeout (stream: %s)", async (stream) => {
    const server = await serving([chat], { stallMs: 200 });
    await startUnread(server, stream);
    await eventually(async () => expect(await left(server)).toBe(1));
  });

  test("is dropped at once when it is 16 MiB behind", async () => {
    const server = await serving([chat]);
    await startUnread(server, true, 60_000);
    await eventually(async () => expect(await left(server)).toBe(1));
    await expectIdle(server);
  });
});

test("a client that waits for a slow answer is not dropped", async () => {
  const server = await serving([chat], { stallMs: 500 });
  const held = hold(chat, 1);
  const reply = post(server, CHAT, HELLO);
  await held.isHeld();
  setTimeout(held.letGo, 1100);
  expect((await reply).json.choices[0].message.content).toBe(GREETING);
});

test("log-probabilities are bounded: a length past the bound is refused, and the default is within it", async () => {
  const server = await serving([chat]);
  const many = { ...HELLO, n: 128, logprobs: true, top_logprobs: 20 };
  const { error } = (await post(server, CHAT, { ...many, max_tokens: 373 })).json;
  expect(error).toMatchObject({ param: "max_tokens", message: expect.stringMatching(/1000000 .* 372 tokens/) });

  const prepare = chat.model.prepare.bind(chat.model);
  const start = vi.fn();
  vi.spyOn(chat.model, "prepare").mockImplementation(async (...args) => {
    const prepared = await prepare(...args);
    return { ...prepared, start: start.mockImplementation(prepared.start) };
  });
  const { choices } = (await post(server, CHAT, many)).json;
  expect(choices.map(({ logprobs }: { logprobs: { content: [] } }) => logprobs.content.length)).toEqual(
    Array(128).fill(3),
  );
  expect(start).toHaveBeenLastCalledWith(expect.objectContaining({ maxTokens: 372 }));
});

test("a small request is answered while one with 128 long answers runs", async () => {
  const server = await serving([chat]);
  const controller = new AbortController();
  const many = { ...HELLO, n: 128, max_tokens: 900, ignore_eos: true, stream: true } as const;
  await server.client.chat.completions.create(many, { signal: controller.signal });
  await eventually(async () => expect(await metric(server, "requests_running")).toBeGreaterThan(16));
  expect((await post(server, CHAT, HELLO)).json.choices[0].message.content).toBe(GREETING);
  expect(await metric(server, 'answers_total{model="chat",finish_reason="length"}')).toBeLessThan(32);
  controller.abort();
  await expectIdle(server);
});
