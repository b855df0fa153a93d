import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { oldCache } from "../../../../test/support/old-caches.js";
import { listCachedModels, pullModel, removeCachedModel } from "../../src/index.js";
import { contents, filesUnder, goldenBytes, isolate } from "../checkpoint/fixtures.js";
import { MockHub } from "../checkpoint/servers.js";

const { listed, files } = oldCache("node");
const [URL_MODEL, CUT_MODEL] = listed;
const realFetch = fetch;

let home: string;
beforeEach(() => {
  home = isolate();
  for (const [name, stored] of files) {
    const path = join(home, name);
    mkdirSync(dirname(path), { recursive: true });
    if (typeof stored === "string") symlinkSync(stored, path);
    else writeFileSync(path, stored);
  }
});

test("the first release's cache is listed, and loads with no network and no work", async () => {
  vi.stubEnv("HF_HUB_OFFLINE", undefined);
  // A quantized copy is known by its model's address.
  vi.stubEnv("HF_ENDPOINT", new URL(URL_MODEL.name).origin);
  const network = vi.spyOn(globalThis, "fetch").mockRejectedValue(new TypeError("fetch failed"));
  onTestFinished(() => network.mockRestore());
  const idle = { onProgress: () => expect.unreachable() };

  expect(await listCachedModels()).toMatchObject(listed);
  expect((await listCachedModels())[3].quantized).toMatchObject([{ name: "owner/model+q8_0" }]);
  const copy = await contents("owner/model", { ...idle, quant: "q8_0" });
  const gguf = await contents("owner/gguf:Q8_0", idle);
  expect(network).not.toHaveBeenCalled();
  expect(copy).toEqual(await contents(golden("models/llama"), { quant: "q8_0" }));
  expect(gguf).toEqual(await contents(golden("models/llama/model.gguf")));
  for (const source of [URL_MODEL.name, "owner/gated"]) expect(await contents(source, idle)).toEqual(gguf);
});

test("its unfinished download is resumed", async () => {
  const hub = await MockHub.start({ "m-Q4_0.gguf": goldenBytes("qwen3/model.gguf") });
  const mirrored = vi.spyOn(globalThis, "fetch");
  onTestFinished(() => mirrored.mockRestore());
  mirrored.mockImplementation((url, init) => realFetch(String(url).replace("owner/gguf", "owner/model"), init));
  expect(await pullModel(CUT_MODEL.name)).toMatchObject({ name: CUT_MODEL.name, complete: true });
  expect(hub.storage.requests.at(-1)?.start).toBe(CUT_MODEL.bytes);
});

test("its Hub models are in snapshots that any client may be using, so they go only when that is asked", async () => {
  for (const { name } of listed) await removeCachedModel(name);
  expect((await listCachedModels()).map(({ name }) => name)).toEqual(["owner/gguf:Q8_0", "owner/model"]);
  for (const name of ["owner/gguf", "owner/model"]) await removeCachedModel(name, { shared: true });
  expect(filesUnder(home).filter((path) => !path.includes("gated"))).toEqual([]);
});
