import { EventEmitter, once } from "node:events";
import type { Page } from "playwright-core";
import { afterEach, describe, expect, test, vi } from "vitest";
import { goldenBytes } from "../../packages/llm/test/checkpoint/fixtures.js";
import { FAULTS, FileServer, MockHub } from "../../packages/llm/test/checkpoint/servers.js";
import { hasChromium } from "../support/chromium.js";
import { oldCache } from "../support/old-caches.js";
import { EXPECTED } from "./expected.js";
import { useSite } from "./site.js";

const MIB = 2 ** 20;
const PATIENTLY = { timeout: 60_000 };
const SMALL = goldenBytes("llama/model.gguf");
/** Padded, so that it takes several segments. */
const LARGE = Buffer.concat([SMALL, Buffer.alloc(20 * MIB, 1)]);
const FOLDER = Object.fromEntries(
  ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"].map((name) => [
    name,
    goldenBytes(`llama/${name}`),
  ]),
);

const answer = (page: Page, source: string) => page.evaluate((given) => plumbline.answer(given), source);
const pull = (page: Page, source: string) => page.evaluate((given) => plumbline.pullModel(given), source);
const list = (page: Page) => page.evaluate(() => plumbline.listCachedModels());
const remove = (page: Page, name: string) => page.evaluate((given) => plumbline.removeCachedModel(given), name);

/** Where each request for the rest of the large file started. The probes for its size ask for no range. */
function downloadStarts({ requests }: FileServer): number[] {
  return requests.filter(({ end, isRange }) => isRange && end === LARGE.length).map(({ start }) => start);
}

/** The page never reaches the real Hub: its requests are answered from the mock. */
async function startHub(page: Page, files: Record<string, Uint8Array>): Promise<MockHub> {
  const hub = await MockHub.start(files);
  const endpoint = process.env.HF_ENDPOINT as string;
  await page.route("https://huggingface.co/**", async (route) => {
    const url = route.request().url().replace("https://huggingface.co", endpoint);
    const response = await route.fetch({ url, maxRedirects: 0 }).catch(() => undefined);
    await (response ? route.fulfill({ response }) : route.abort());
  });
  return hub;
}

afterEach(() => void vi.unstubAllEnvs());

describe.skipIf(!hasChromium)("the cache in Chromium, where there is one", () => {
  const site = useSite();
  const newOrigin = async (): Promise<Page> => site.open(await site.serve({ isolated: true }));

  test.each([
    { kind: "file", path: "model.gguf", files: { "model.gguf": SMALL } },
    { kind: "folder", path: "", files: FOLDER },
  ])("a $kind at a URL is fetched once, loads offline, and is listed and removed", async ({ path, files }) => {
    const [page, server] = await Promise.all([newOrigin(), FileServer.start(files)]);
    const url = `${server.url}/${path}`;
    expect((await answer(page, url)).tokens).toEqual(EXPECTED);
    const bytes = Object.values(files).reduce((sum, file) => sum + file.length, 0);
    expect(await list(page)).toMatchObject([{ name: url, bytes, sharedBytes: 0, complete: true }]);

    await page.route(`${server.url}/**`, (route) => route.abort());
    await page.reload();
    const offline = await answer(page, url);
    expect(offline.tokens).toEqual(EXPECTED);
    expect(offline.notices.join()).toContain("The cached copy is used");

    await remove(page, url);
    expect(await list(page)).toEqual([]);
    await expect(answer(page, url)).rejects.toThrow("could not be reached");
  });

  test("a file that has changed on the server takes the old one's place", async () => {
    const [page, server] = await Promise.all([newOrigin(), FileServer.start({ "model.gguf": LARGE })]);
    await pull(page, `${server.url}/model.gguf`);
    server.files["model.gguf"] = SMALL;
    expect(await pull(page, `${server.url}/model.gguf`)).toMatchObject({ bytes: SMALL.length, complete: true });
  });

  test("a download from the Hub that was cut resumes, and the model then starts with no request", async () => {
    const page = await newOrigin();
    const hub = await startHub(page, { "model-F32.gguf": LARGE });
    hub.storage.cutAt = 12 * MIB;
    await expect(answer(page, "owner/model")).rejects.toThrow("broke off");
    const [{ name, bytes, complete }] = await list(page);
    expect({ name, complete }).toEqual({ name: "owner/model:F32", complete: false });

    hub.storage.cutAt = Number.POSITIVE_INFINITY;
    hub.storage.requests.length = 0;
    expect((await answer(page, "owner/model")).tokens).toEqual(EXPECTED);
    expect(downloadStarts(hub.storage)).toEqual([bytes]);

    hub.requests.length = 0;
    for (const source of ["owner/model", name]) expect((await answer(page, source)).tokens).toEqual(EXPECTED);
    expect(hub.requests).toEqual([]);
  });

  test("a page names a mirror and a token, gets past a busy Hub, and is told only what a page can do", async () => {
    const [page, hub] = await Promise.all([newOrigin(), MockHub.start({ "model.gguf": SMALL })]);
    const load = (token?: string) =>
      page.evaluate((given) => plumbline.answer("owner/model", { hub: given }), { endpoint: hub.url, token });
    hub.gate = "hf_good";
    await expect(load()).rejects.toThrow(/is gated.*pass an access token as `hub.token`/);
    hub.faults = [FAULTS.status(503), FAULTS.status(429)];
    expect((await load("hf_good")).tokens).toEqual(EXPECTED);
    expect(new Set(hub.storage.requests.map((request) => request.authorization))).toEqual(new Set([undefined]));
  });

  test("the first release's cache is listed, loads with no network and no work, and can be removed", async () => {
    const page = await newOrigin();
    const { listed, files } = oldCache("opfs");
    await page.route(/^https:/, (route) => route.abort());
    await page.evaluate(
      async (stored) => {
        for (const [path, base64] of stored) {
          const names = path.split("/");
          let folder = await navigator.storage.getDirectory();
          for (const name of names.slice(0, -1)) folder = await folder.getDirectoryHandle(name, { create: true });
          const stream = await (await folder.getFileHandle(names[names.length - 1], { create: true })).createWritable();
          await stream.write(Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0)));
          await stream.close();
        }
      },
      files.map(([path, bytes]) => [path, bytes.toString("base64")]),
    );
    expect(await list(page)).toMatchObject(listed);
    expect((await list(page))[3].quantized).toMatchObject([{ name: "owner/model+q8_0" }]);
    for (const { name } of listed.filter(({ complete }) => complete)) {
      expect((await answer(page, name)).tokens).toEqual(EXPECTED);
    }
    const phases = await page.evaluate(async () => {
      const seen = new Set<string>();
      await plumbline.answer("owner/model+q8_0", { onProgress: ({ phase }) => seen.add(phase) });
      return [...seen];
    });
    expect(phases).toEqual(["load"]);
    for (const { name } of listed) await remove(page, name);
    expect(await list(page)).toEqual([]);
  });

  test("a file with the wrong hash is not kept", async () => {
    const page = await newOrigin();
    const hub = await startHub(page, { "model.gguf": SMALL });
    hub.storage.damaged["model.gguf"] = Buffer.concat([SMALL.subarray(0, -4), Buffer.from("oops")]);
    await expect(answer(page, "owner/model")).rejects.toThrow("arrived damaged");
    expect(await list(page)).toEqual([]);
    hub.storage.damaged = {};
    expect((await answer(page, "owner/model")).tokens).toEqual(EXPECTED);
  });

  test("quantized weights are made once, and go with their model", async () => {
    const page = await newOrigin();
    await startHub(page, FOLDER);
    const load = () =>
      page.evaluate(async () => {
        const phases = new Set<string>();
        const onProgress = ({ phase }: { phase: string }) => phases.add(phase);
        const { tokens } = await plumbline.answer("owner/model", { quant: "q8_0", onProgress });
        return { phases: [...phases], tokens };
      });
    const first = await load();
    expect(first.phases).toEqual(["download", "quantize", "load"]);
    expect(await load()).toEqual({ phases: ["load"], tokens: first.tokens });
    await remove(page, "owner/model");
    expect(await load()).toEqual(first);
  });

  describe("with two tabs on one download", () => {
    /** The first tab is held part-way, and the second is waiting for it. */
    async function twoTabs() {
      const origin = await site.serve({ isolated: true });
      const [first, second] = [await site.open(origin), await site.open(origin)];
      const server = await FileServer.start({ "model.gguf": LARGE });
      const gate = new EventEmitter();
      server.cutAt = 12 * MIB;
      server.stallsUntil = once(gate, "open");
      const url = `${server.url}/model.gguf`;
      const leading = answer(first, url).catch(() => undefined);
      await expect.poll(async () => (await list(second))[0]?.bytes, PATIENTLY).toBeGreaterThanOrEqual(8 * MIB);
      const following = answer(second, url);
      const waiting = () => second.evaluate(async () => (await navigator.locks.query()).pending?.length);
      await expect.poll(waiting, PATIENTLY).toBe(1);
      return { first, second, server, url, leading, following, release: () => gate.emit("open") };
    }

    test("it is fetched once, and cannot be removed meanwhile", async () => {
      const { second, server, url, leading, following, release } = await twoTabs();
      await expect(remove(second, url)).rejects.toThrow("is being written");
      release();
      expect([(await leading)?.tokens, (await following).tokens]).toEqual([EXPECTED, EXPECTED]);
      expect(downloadStarts(server)).toEqual([0]);
    });

    test("the second goes on from where the first was closed", async () => {
      const { first, second, server, following, release } = await twoTabs();
      const [{ bytes }] = await list(second);
      await first.close();
      await expect.poll(() => downloadStarts(server), PATIENTLY).toEqual([0, bytes]);
      release();
      expect((await following).tokens).toEqual(EXPECTED);
    });
  });

  test("when storage is full, the model is read from its server and nothing stays", async () => {
    const [page, server] = await Promise.all([newOrigin(), FileServer.start({ "model.gguf": LARGE })]);
    const devtools = await page.context().newCDPSession(page);
    await devtools.send("Storage.overrideQuotaForOrigin", { origin: new URL(page.url()).origin, quotaSize: 12 * MIB });
    const { tokens, notices } = await answer(page, `${server.url}/model.gguf`);
    expect(tokens).toEqual(EXPECTED);
    expect(notices.join()).toContain("storage is full");
    expect(await list(page)).toEqual([]);
  });
});
