import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer, request as forward } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import pTimeout from "p-timeout";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { listCachedModels, pullModel } from "../../src/index.js";
import { contents, goldenBytes, isolate, opened, refusalOf } from "../checkpoint/fixtures.js";
import { FAULTS, type Fault, FileServer, MockHub } from "../checkpoint/servers.js";

vi.mock("p-retry", async (original) => (await import("./quick-retries.js")).quickRetries(original));
// A wait that a server asks for is recorded, and not sat out.
vi.mock("p-timeout", async (original) => {
  const { default: real } = await original<{ default: typeof pTimeout }>();
  const hurried: typeof pTimeout = (work: PromiseLike<never>, options: Parameters<typeof pTimeout>[1]) =>
    real(work, options.message === false ? { ...options, milliseconds: 1 } : options) as never;
  return { default: vi.fn(hurried) };
});

const MODEL = goldenBytes("llama/model.gguf");
const CUT = Math.floor(0.4 * MODEL.length);
const { status, reset, silence } = FAULTS;
const times = (count: number, fault: Fault): Fault[] => Array(count).fill(fault);
const quietly = { onNotice() {} };

let home: string;
let hub: MockHub;
beforeEach(async () => {
  home = isolate();
  hub = await MockHub.start({ "m-Q8_0.gguf": MODEL });
  vi.mocked(pTimeout).mockClear();
});

async function expectPull(source = "owner/model"): Promise<void> {
  expect(await pullModel(source, quietly)).toMatchObject({ bytes: MODEL.length, complete: true });
}

const halfAnAnswer: Fault = (response) =>
  void response.writeHead(200).write('{"sha":', () => response.socket?.destroy());

describe("a failure that may pass", () => {
  test.each([408, 429, 500, 502, 503, 504])("HTTP %i is retried, from the Hub and from its storage", async (code) => {
    hub.faults = times(5, status(code));
    hub.storage.faults = times(5, status(code));
    await expectPull();
  });

  test("a reset is retried before an answer, within a listing, and when a URL is first asked", async () => {
    hub.faults = [reset, halfAnAnswer];
    hub.storage.faults = [reset];
    await expectPull();
    hub.storage.faults = [reset, status(503)];
    await expectPull(`${hub.storage.url}/m-Q8_0.gguf`);
  });

  test("is reported after five retries, and a refusal after none", async () => {
    hub.faults = times(7, status(503));
    expect(await refusalOf("owner/model")).toMatch(/^download-failed: .*HTTP 503/);
    expect(hub.requests).toHaveLength(6);
    hub.faults = times(2, status(403, { "x-error-message": "Access to this resource is disabled." }));
    expect(await refusalOf("owner/model")).toMatch(/^access-denied: .*resource is disabled/);
    expect(hub.faults).toHaveLength(1);
  });

  test("does not end a download for as long as each connection brings something", async () => {
    const checkpoint = await opened("owner/model");
    const piece = Math.floor(MODEL.length / 20);
    hub.storage.faults = Array.from(
      { length: 12 },
      (_, index): Fault =>
        (response) => {
          const start = Number(response.req.headers.range?.match(/\d+/)?.[0]);
          response.writeHead(206, { "content-range": `bytes ${start}-${MODEL.length - 1}/${MODEL.length}` });
          response.end(MODEL.subarray(start, (index + 1) * piece));
        },
    );
    await checkpoint.prepare();
    expect(hub.storage.requests.at(-1)).toMatchObject({ start: 12 * piece });
  });

  test("costs no retry when a URL's cached copy can stand in", async () => {
    const url = `${hub.storage.url}/m-Q8_0.gguf`;
    const weights = await contents(url);
    hub.storage.faults = times(2, status(503));
    const onWarning = vi.fn();
    expect(await contents(url, { onWarning })).toEqual(weights);
    expect(onWarning).toHaveBeenCalledExactlyOnceWith(expect.stringMatching(/503.*cached copy is used/));
    expect(hub.storage.faults).toHaveLength(1);
  });
});

describe("a server that asks for a wait", () => {
  const waits = (): number[] =>
    vi.mocked(pTimeout).mock.calls.flatMap(([, { message, milliseconds }]) => (message === false ? milliseconds : []));

  test.each([
    [429, { "retry-after": "7" }, [7000]],
    [503, { "retry-after": "120" }, [120_000]],
    [429, { ratelimit: '"api";r=0;t=55', "retry-after": "1" }, [55_000]],
    [429, { ratelimit: '"api";r=12;t=55' }, []],
    [503, { ratelimit: '"api";r=0;t=55' }, []],
    [503, { "retry-after": "Wed, 21 Oct 2015 07:28:00 GMT" }, []],
  ])("with HTTP %i and %j gets %j ms", async (code, headers, expected) => {
    hub.faults = [status(code, headers)];
    const onNotice = vi.fn();
    await pullModel("owner/model", { onNotice });
    expect(waits()).toEqual(expected);
    expect(onNotice.mock.calls).toEqual(expected.map((ms) => [expect.stringContaining(`Waiting ${ms / 1000} s`)]));
  });

  test.each(["3600", new Date(Date.now() + 7_200_000).toUTCString()])(
    "of over five minutes is reported",
    async (after) => {
      hub.faults = [status(429, { "retry-after": after })];
      expect(await refusalOf("owner/model")).toMatch(/^download-failed: .*too many requests.*try again in \d{4} s/);
      expect(waits()).toEqual([]);
    },
  );

  test("can be left by an abort", async () => {
    hub.faults = [status(429, { "retry-after": "200" })];
    const controller = new AbortController();
    const pull = pullModel("owner/model", { signal: controller.signal, onNotice: () => controller.abort() });
    await expect(pull).rejects.toThrow(/aborted/);
    expect(hub.requests).toHaveLength(1);
  });
});

describe("a stall", () => {
  test("is retried before an answer and after its headers", async () => {
    vi.stubEnv("HF_HUB_DOWNLOAD_TIMEOUT", "0.7");
    hub.faults = [silence];
    hub.storage.faults = [(response) => response.writeHead(206).flushHeaders()];
    await expectPull();
  });

  test("that lasts is reported, and what arrived before it is kept", async () => {
    vi.stubEnv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5");
    Object.assign(hub.storage, { cutAt: CUT, stallsUntil: new Promise(() => {}) });
    expect(await refusalOf("owner/model")).toMatch(/^download-failed: .*stalled: it sent nothing for 0.5 s/);
    expect(await listCachedModels()).toMatchObject([{ bytes: CUT, complete: false }]);
  });
});

describe("a proxy", () => {
  /** It forwards to the test's own servers, and refuses every tunnel. */
  async function startProxy(): Promise<{ address: string; seen: string[] }> {
    const seen: string[] = [];
    const proxy = createServer(({ url = "", headers }, response) => {
      seen.push(`${url} ${headers["proxy-authorization"]}`);
      forward(url, { headers }, (answer) =>
        answer.pipe(response.writeHead(answer.statusCode ?? 0, answer.headers)),
      ).end();
    });
    proxy.on("connect", ({ url }, socket) => {
      seen.push(`CONNECT ${url}`);
      socket.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    });
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => proxy.close().closeAllConnections());
    return { address: `127.0.0.1:${(proxy.address() as AddressInfo).port}`, seen };
  }

  test.each(["HTTP_PROXY", "http_proxy"])("in %s carries the Hub's requests and their redirects", async (variable) => {
    const { address, seen } = await startProxy();
    vi.stubEnv(variable, variable === "http_proxy" ? address : `http://me:secret@${address}`);
    await expectPull();
    expect(seen).toHaveLength(hub.requests.length + hub.storage.requests.length);
    expect(seen[0]).toContain(variable === "http_proxy" ? "undefined" : `Basic ${btoa("me:secret")}`);
  });

  test("is passed by for the hosts in NO_PROXY", async () => {
    const { address, seen } = await startProxy();
    vi.stubEnv("HTTP_PROXY", address);
    vi.stubEnv("NO_PROXY", `example.org, ${new URL(hub.url).host}`);
    await expectPull();
    expect(seen).toHaveLength(hub.storage.requests.length);
  });

  test("in HTTPS_PROXY is asked for a tunnel, and its refusal is reported without its password", async () => {
    const { address, seen } = await startProxy();
    vi.stubEnv("HTTPS_PROXY", `http://me:secret@${address}`);
    const refusal = await refusalOf(`${hub.storage.url.replace("http", "https")}/m-Q8_0.gguf`);
    expect(seen[0]).toBe(`CONNECT ${new URL(hub.storage.url).host}`);
    expect(refusal).toMatch(/^offline: .*407.*HTTPS_PROXY/);
    expect(refusal).not.toContain("secret");
  });

  test("of another kind is refused, unless the model is cached", async () => {
    await expectPull();
    vi.stubEnv("HTTPS_PROXY", "ftp://me:secret@127.0.0.1");
    await contents("owner/model");
    expect(await refusalOf("owner/other")).toMatch(/^bad-option: HTTPS_PROXY is not the address of an HTTP proxy/);
  });
});

describe("a token", () => {
  test.each(["hf_expired", "hf_two\nlines"])(
    "that is refused, as %j is, does not keep out a public model",
    async (token) => {
      vi.stubEnv("HF_TOKEN", token);
      const onNotice = vi.fn();
      await pullModel("owner/model", { onNotice });
      expect(onNotice).toHaveBeenCalledExactlyOnceWith(expect.stringMatching(/token.*requests go without it/));
      hub.gate = "hf_good";
      expect(await refusalOf("owner/model:q4_0")).toMatch(/^access-denied: .*gated.*invalid or has expired/);
    },
  );

  test("comes from the option, then the variables, then the saved file", async () => {
    const sent = async (options = {}): Promise<string | undefined> => {
      await opened("owner/model", options);
      return hub.requests.at(-1)?.authorization;
    };
    writeFileSync(join(home, "token"), "\uFEFFhf_file\r\n");
    vi.stubEnv("HF_TOKEN_PATH", join(home, "token"));
    expect(await sent()).toBe("Bearer hf_file");
    vi.stubEnv("HUGGING_FACE_HUB_TOKEN", "hf_older");
    expect(await sent()).toBe("Bearer hf_older");
    vi.stubEnv("HF_TOKEN", "hf_variable");
    expect(await sent()).toBe("Bearer hf_variable");
    expect(await sent({ hub: { token: "hf_option" } })).toBe("Bearer hf_option");
    await expect(sent({ hub: { tokn: "x" } })).rejects.toThrow(/no option "tokn"/);
  });

  test("goes to the mirror that the options name", async () => {
    const mirror = Object.assign(await MockHub.start({ "m-Q8_0.gguf": MODEL }), { gate: "hf_good" });
    vi.stubEnv("HF_ENDPOINT", hub.url);
    await pullModel("owner/model", { hub: { token: "hf_good", endpoint: `${mirror.url}/` } });
    expect(hub.requests).toEqual([]);
  });

  test("that is gone leaves a gated model's cached copy in use", async () => {
    hub.gate = "hf_good";
    await pullModel("owner/model", { hub: { token: "hf_good" } });
    const onNotice = vi.fn();
    expect(await pullModel("owner/model", { onNotice })).toMatchObject({ complete: true });
    expect(onNotice).toHaveBeenCalledExactlyOnceWith(expect.stringMatching(/gated.*cached copy is kept/));
    await contents("owner/model", { offline: true });
  });
});

test("offline makes no request, for the Hub or for a URL", async () => {
  const server = await FileServer.start({ "a.gguf": MODEL, "b.gguf": MODEL });
  await pullModel(`${server.url}/a.gguf`);
  server.requests.length = 0;
  await contents(`${server.url}/a.gguf`, { offline: true });
  for (const source of [`${server.url}/b.gguf`, "owner/model"]) {
    expect(await refusalOf(source, { offline: true })).toMatch(/^offline: .*not in the cache/);
  }
  expect([...server.requests, ...hub.requests]).toEqual([]);
});
