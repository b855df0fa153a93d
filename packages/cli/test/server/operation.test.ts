import { request } from "node:http";
import { ExecutorError } from "@plumbline/executor";
import OpenAI from "openai";
import { afterAll, afterEach, describe, expect, test, vi } from "vitest";
import { all, clientOf, eventually, expectIdle, hold, metric, send, served, serving, user } from "./rig.js";

const chat = await served("chat", "llama");
afterAll(() => chat.model.dispose());
afterEach(() => void vi.restoreAllMocks());

const SHORT = { model: "chat", messages: user("Hello"), temperature: 0, max_tokens: 12 };
const LONG = { ...SHORT, max_tokens: 480, ignore_eos: true };
const { text: solo } = await chat.model.chat(user("Hello"), { maxTokens: 12 }).collect();

async function answerOf(client: OpenAI): Promise<string | null> {
  return (await client.chat.completions.create(SHORT)).choices[0].message.content;
}

const holdNext = (count: number) => hold(chat, count);

describe("access", () => {
  test("needs a loopback Host, or one that is allowed", async () => {
    const server = await serving([chat], { hosts: ["llm.test"] });
    const status = async (host: string): Promise<unknown> =>
      (await send(server, "/v1/models", { headers: { host } })).status;
    for (const host of ["localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:8080", "llm.test:443"])
      expect(await status(host)).toBe(200);
    for (const host of ["other.test", "localhost.other.test", "127.0.0.1.other.test"])
      expect(await status(host)).toBe(403);
  });

  test("refuses a page's request unless its origin is allowed", async () => {
    const [closed, open] = await Promise.all([
      serving([chat]),
      serving([chat], { origins: ["http://app.test"], apiKey: "k" }),
    ]);
    const post = (origin: string): object => ({ body: JSON.stringify(SHORT), headers: { origin } });
    for (const origin of ["http://app.test", "null"]) {
      expect(await send(closed, "/v1/chat/completions", post(origin))).toMatchObject({ status: 403 });
    }
    expect(await send(open, "/v1/chat/completions", post("http://other.test"))).toMatchObject({ status: 403 });

    const allowed = { "access-control-allow-origin": "http://app.test" };
    const headers = { origin: "http://app.test", "access-control-request-headers": "authorization" };
    expect(await send(open, "/v1/chat/completions", { method: "OPTIONS", headers })).toMatchObject({
      status: 204,
      headers: { ...allowed, "access-control-allow-headers": "authorization" },
    });
    expect(await send(open, "/v1/chat/completions", post("http://app.test"))).toMatchObject({
      status: 401,
      headers: allowed,
    });
    const stream = {
      body: JSON.stringify({ ...SHORT, stream: true }),
      headers: { ...headers, authorization: "Bearer k" },
    };
    expect(await send(open, "/v1/chat/completions", stream)).toMatchObject({ status: 200, headers: allowed });
  });

  test("needs the key for all but /health", async () => {
    const server = await serving([chat], { apiKey: "secret" });
    expect(await answerOf(server.client)).toBe(solo);
    await expect(answerOf(clientOf(server.url, "secre"))).rejects.toBeInstanceOf(OpenAI.AuthenticationError);
    const statuses = ["/health", "/metrics", "/v1/models"].map(async (path) => (await send(server, path)).status);
    expect(await Promise.all(statuses)).toEqual([200, 401, 401]);
  });
});

describe("limits", () => {
  test("a body over the limit gets 413, with or without a length", async () => {
    const server = await serving([chat], { maxBodyBytes: 1000 });
    for (const headers of [{}, { "transfer-encoding": "chunked" }] as Record<string, string>[]) {
      const reply = await send(server, "/v1/chat/completions", { body: JSON.stringify(SHORT).padEnd(1001), headers });
      expect(reply).toMatchObject({ status: 413, body: expect.stringContaining("1000 bytes") });
      const fitting = await send(server, "/v1/chat/completions", { body: JSON.stringify(SHORT).padEnd(1000), headers });
      expect(fitting.status).toBe(200);
    }
  });

  test("a full queue gets 429, until there is room", async () => {
    const { client } = await serving([chat], { maxQueue: 1 });
    const held = holdNext(1);
    const first = answerOf(client);
    await held.isHeld();
    const refusal = await client.chat.completions.create({ ...SHORT, stream: true }).catch((error) => error);
    expect(refusal).toBeInstanceOf(OpenAI.RateLimitError);
    expect(refusal.headers.get("retry-after")).toBe("1");
    held.letGo();
    expect([await first, await answerOf(client)]).toEqual([solo, solo]);
  });

  test("a template that loops fails its own request, and no other", async () => {
    const chatTemplate = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    const { client } = await serving([chat, { ...chat, name: "looping", chatDefaults: { chatTemplate } }]);
    const looping = client.chat.completions
      .create({ ...SHORT, model: "looping", stream: true })
      .catch((error) => error);
    expect(await Promise.all([answerOf(client), answerOf(client)])).toEqual([solo, solo]);
    expect(await looping).toMatchObject({ status: 400, message: expect.stringMatching(/limit of \d+ ms/) });
  });
});

describe("a client that leaves", () => {
  test.each([
    ["before its first token", 0, true],
    ["after token 3 of a stream", 3, true],
    ["in the middle of a whole answer", 3, false],
  ])("%s frees its request, and the next is normal", async (_when, count, stream) => {
    const server = await serving([chat]);
    const held = holdNext(count);
    const controller = new AbortController();
    const response = server.client.chat.completions
      .create({ ...LONG, stream }, { signal: controller.signal })
      .asResponse();
    const leaving = response.then((each) => each.text()).catch(() => "left");
    await held.isHeld();
    expect(await metric(server, "queue_places_used")).toBe(1);
    controller.abort();
    expect(await leaving).toBe("left");
    await expectIdle(server);
    expect(await metric(server, "completion_tokens_total")).toBe(count);
    expect(await metric(server, 'requests_total{path="/v1/chat/completions",status="499"}')).toBe(1);
    expect(await answerOf(server.client)).toBe(solo);
  });

  test("in the middle of its body is no fault of the server's", async () => {
    const server = await serving([chat]);
    const outgoing = request(`${server.url}/completions`, {
      method: "POST",
      headers: { "content-length": "99", expect: "100-continue" },
    });
    outgoing.on("error", () => {}).on("continue", () => outgoing.write("{", () => outgoing.destroy()));
    await eventually(async () =>
      expect(await metric(server, 'requests_total{path="/v1/completions",status="499"}')).toBe(1),
    );
  });
});

test("a failure after the first token is the stream's last event", async () => {
  const log = vi.fn();
  const server = await serving([chat], { log });
  const held = holdNext(3);
  const stream = await server.client.chat.completions.create({ ...LONG, stream: true });
  await held.isHeld();
  held.letGo(new ExecutorError("non-finite", "A value is not finite.", "check the weights."));
  await expect(all(stream)).rejects.toMatchObject({ type: "server_error", code: "non_finite" });
  expect(log).toHaveBeenCalledOnce();
  await expectIdle(server);
});

describe("a drain", () => {
  test("refuses new requests, and lets the others finish", async () => {
    const server = await serving([chat]);
    const held = holdNext(3);
    const underWay = answerOf(server.client);
    await held.isHeld();
    const stopped = server.stop(new AbortController().signal);
    expect(await send(server, "/health")).toMatchObject({ status: 503, body: '{"status":"draining"}' });
    await expect(answerOf(server.client)).rejects.toMatchObject({ status: 503, code: "server_draining" });
    held.letGo();
    expect(await underWay).toBe(solo);
    await stopped;
    await expect(send(server, "/health")).rejects.toThrow(/ECONNREFUSED/);
  });

  test("at its deadline tells a stream that it was cut", async () => {
    const server = await serving([chat]);
    const held = holdNext(3);
    const stream = await server.client.chat.completions.create({ ...LONG, stream: true });
    await held.isHeld();
    const outcome = all(stream).catch((error) => error);
    await server.stop(AbortSignal.abort());
    expect(await outcome).toMatchObject({ code: "server_draining" });
  });
});
