import { mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { basename, join } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import type { CheckpointProgress } from "../../src/hub/resources.js";
import { locate as locateInBrowser } from "../../src/platform/browser.js";
import { contents, filesUnder, goldenBytes, isolate, opened, refusalOf } from "../checkpoint/fixtures.js";
import { FileServer, listen, MockHub } from "../checkpoint/servers.js";
import { takeAsPython } from "./other-clients.js";

vi.mock("p-retry", async (original) => (await import("./quick-retries.js")).quickRetries(original));

const MODEL = goldenBytes("llama/model.gguf");
const OTHER = goldenBytes("qwen3/model.gguf");
const CUT = Math.floor(0.4 * MODEL.length);

let home: string;
let expected: Record<string, string>;
beforeEach(async () => {
  home = isolate();
  expected ??= await contents(golden("models/llama/model.gguf"));
});

const unfinished = (): string[] => filesUnder(home).filter((path) => path.endsWith(".incomplete"));
const largeFiles = (): string[] => filesUnder(home).filter((path) => statSync(path).size > 10_000);

function folderFiles(): Record<string, Uint8Array> {
  const names = ["config.json", "model.safetensors", "tokenizer.json"];
  return Object.fromEntries(names.map((name) => [name, goldenBytes(`llama/${name}`)]));
}

/** Fails every write that would take a file past `limit`, as a full disk does. */
async function fillDiskAt(limit: number): Promise<{ mockRestore(): void }> {
  const handle = await open(golden("README.md"));
  const prototype = Object.getPrototypeOf(handle);
  await handle.close();
  const { write } = prototype;
  const spy = vi.spyOn(prototype, "write").mockImplementation(function (this: FileHandle, ...args: unknown[]) {
    if (Number(args[2]) + Number(args[3]) <= limit) return write.apply(this, args);
    throw Object.assign(new Error("no space left on device"), { code: "ENOSPC", syscall: "write" });
  });
  onTestFinished(() => spy.mockRestore());
  return spy;
}

describe.each(["a URL", "the Hub"])("a download from %s", (kind) => {
  async function serve(): Promise<{ server: FileServer; source: string }> {
    const files = { "model.gguf": MODEL };
    if (kind === "the Hub") return { server: (await MockHub.start(files)).storage, source: "owner/model" };
    const server = await FileServer.start(files);
    return { server, source: `${server.url}/model.gguf` };
  }

  test("reports bytes, and is not repeated", async () => {
    const { server, source } = await serve();
    const seen: CheckpointProgress[] = [];
    expect(await contents(source, { onProgress: (progress) => seen.push(progress) })).toEqual(expected);
    expect(seen.length).toBeGreaterThan(2);
    expect(seen.at(-1)).toEqual({ phase: "download", loaded: MODEL.length, total: MODEL.length });
    server.cutAt = 1;
    expect(await contents(source, { onProgress: () => expect.unreachable() })).toEqual(expected);
  });

  test.each([false, true])(
    "that is cut short is finished by the next load (Range ignored: %s)",
    async (ignoresRanges) => {
      const { server, source } = await serve();
      Object.assign(server, { ignoresRanges, cutAt: CUT });
      expect(await refusalOf(source)).toMatch(/^download-failed: .*broke off at byte/);
      expect(largeFiles()).toEqual(unfinished());
      const kept = statSync(unfinished()[0]).size;
      server.cutAt = Number.POSITIVE_INFINITY;
      expect(await contents(source)).toEqual(expected);
      expect(server.requests.at(-1)).toMatchObject({ start: ignoresRanges ? 0 : kept, end: MODEL.length });
      expect(unfinished()).toEqual([]);
    },
  );

  test("starts again when the file has changed since the cut", async () => {
    const { server, source } = await serve();
    server.cutAt = CUT;
    await refusalOf(source);
    server.cutAt = Number.POSITIVE_INFINITY;
    server.files["model.gguf"] = OTHER;
    expect(await contents(source)).toEqual(await contents(golden("models/qwen3/model.gguf")));
  });

  test("stops on abort, and resumes", async () => {
    const { server, source } = await serve();
    const controller = new AbortController();
    const onProgress = ({ loaded }: CheckpointProgress): void => void (loaded > 0 && controller.abort());
    await expect(contents(source, { signal: controller.signal, onProgress })).rejects.toThrow(/aborted/);
    expect(await contents(source)).toEqual(expected);
    expect(server.requests.at(-1)?.start).toBeGreaterThan(0);
  });

  test("by several loads at once leaves one good copy", async () => {
    const { source } = await serve();
    const onWarning = (message: string): void => expect.unreachable(message);
    const loads = [1, 2, 3].map(() => contents(source, { onWarning }));
    expect(await Promise.all(loads)).toEqual([expected, expected, expected]);
    expect(unfinished()).toEqual([]);
    expect(largeFiles().map((path) => readFileSync(path).equals(MODEL))).toEqual([true]);
  });

  test("onto a full disk keeps nothing, and the model is read from the server", async () => {
    const { source } = await serve();
    const disk = await fillDiskAt(CUT);
    const onWarning = vi.fn();
    expect(await contents(source, { onWarning })).toEqual(expected);
    expect(onWarning).toHaveBeenCalledExactlyOnceWith(expect.stringContaining("the disk is full"));
    expect(largeFiles()).toEqual([]);
    disk.mockRestore();
    expect(await contents(source)).toEqual(expected);
  });
});

describe("a URL", () => {
  test("that changes between two reads is an error, never a mixture", async () => {
    const server = await FileServer.start({ "model.gguf": MODEL });
    const checkpoint = await opened(`${server.url}/model.gguf`);
    server.files["model.gguf"] = Buffer.from(MODEL).fill(1, CUT);
    await expect(checkpoint.prepare()).rejects.toThrow(/changed on the server/);
    expect(largeFiles()).toEqual([]);
  });

  test("with no ranges, length or ETag loads, and is not trusted the next time", async () => {
    const server = Object.assign(await FileServer.start({ m: MODEL }), { ignoresRanges: true, isTerse: true });
    expect(await contents(`${server.url}/m`)).toEqual(expected);
    server.files.m = Buffer.from(MODEL).fill(0, CUT);
    expect(await contents(`${server.url}/m`)).not.toEqual(expected);
    expect(largeFiles()).toHaveLength(1);
  });

  test("in a browser is fetched once if its server ignores ranges", async () => {
    const server = Object.assign(await FileServer.start({ m: MODEL }), { ignoresRanges: true });
    const { folder } = await locateInBrowser(`${server.url}/m`, { signal: new AbortController().signal, warn() {} });
    const file = await folder.open("m");
    await file?.download?.(() => {});
    server.cutAt = 0;
    expect(await file?.read(CUT, 9)).toEqual(new Uint8Array(MODEL.subarray(CUT, CUT + 9)));
  });

  test("of a page, or of nothing, is named without its query", async () => {
    const pages = await listen((_request, response) => response.setHeader("content-type", "text/html").end("<html>"));
    expect(await refusalOf(`${pages}/blob/model.gguf`)).toMatch(/^not-a-model: .*an HTML page/);
    const refusal = await refusalOf(`${(await FileServer.start({})).url}/model.gguf?key=secret`);
    expect(refusal).toMatch(/^model-not-found: .*404/);
    expect(refusal).not.toContain("secret");
  });
});

describe("the Hub", () => {
  test("fills the shared cache, from which the model starts with no request", async () => {
    const hub = await MockHub.start(folderFiles());
    const weights = await contents("owner/model");
    expect(weights).toEqual(await contents(golden("models/llama")));
    const blobs = filesUnder(join(home, "hf/hub/models--owner--model/blobs"));
    expect(blobs.map((path) => basename(path).length).sort()).toEqual([40, 40, 64]);

    hub.requests.length = 0;
    const { text } = await opened("owner/model");
    if (text.kind !== "files") return expect.unreachable();
    expect(await text.readJson("tokenizer.json")).toHaveProperty("model");
    expect(await text.read("chat_template.jinja")).toBeUndefined();
    expect(await contents("owner/model")).toEqual(weights);
    expect(hub.requests).toEqual([]);
  });

  test.each([false, true])("uses another client's copy, and fetches nothing (Hub down: %s)", async (isDown) => {
    const hub = Object.assign(await MockHub.start(folderFiles()), { isDown });
    for (const [name, bytes] of Object.entries(folderFiles())) {
      takeAsPython(join(home, "hf/hub/models--owner--model"), hub.commit, name, bytes);
    }
    expect(await contents("owner/model")).toEqual(await contents(golden("models/llama")));
    expect(hub.storage.requests).toEqual([]);
    expect(hub.requests).toHaveLength(isDown ? 1 : 3);
  });

  test("is never asked under HF_HUB_OFFLINE", async () => {
    const hub = await MockHub.start({ "m-Q8_0.gguf": MODEL, "m-Q4_0.gguf": OTHER });
    await contents("owner/model:q8_0");
    hub.requests.length = 0;
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    expect(await contents("owner/model:q8_0")).toEqual(expected);
    expect(await refusalOf("owner/model:q4_0")).toMatch(/^offline: .*HF_HUB_OFFLINE/);
    expect(hub.requests).toEqual([]);
  });

  test("picks a GGUF by its tag, and keeps each through later commits", async () => {
    const hub = await MockHub.start({ "m-Q4_K_M.gguf": MODEL, "m-BF16.gguf": OTHER, "mmproj-F16.gguf": OTHER });
    expect((await opened("owner/model")).config.architecture).toBe("llama");
    expect(await refusalOf("owner/model:f16")).toMatch(/no GGUF for "f16"; it has "m-Q4_K_M.gguf", "m-BF16.gguf"\./);
    await contents("owner/model:q4_k_m");
    hub.commit = "b".repeat(40);
    await contents("owner/model:bf16");
    hub.isDown = true;
    expect(await contents("owner/model:Q4_K_M")).toEqual(expected);
    expect((await opened("owner/model:bf16")).config.architecture).toBe("qwen3");
  });

  test("keeps nothing whose hash is wrong, and mends a damaged part", async () => {
    const { storage } = await MockHub.start({ "model.gguf": MODEL });
    storage.damaged["model.gguf"] = Buffer.from(MODEL).fill(0, CUT - 100_000);
    expect(await refusalOf("owner/model")).toMatch(/^download-failed: .*hash/);
    expect(largeFiles()).toEqual([]);
    storage.cutAt = CUT;
    await refusalOf("owner/model");
    Object.assign(storage, { damaged: {}, cutAt: Number.POSITIVE_INFINITY });
    expect(await contents("owner/model")).toEqual(expected);
  });

  test("is not asked for the weights of an unsupported model", async () => {
    const config = Buffer.from(goldenBytes("llama/config.json").toString().replace('"silu"', '"relu"'));
    const { storage } = await MockHub.start({ ...folderFiles(), "config.json": config });
    expect(await refusalOf("owner/model")).toMatch(/^unsupported-model: hidden_act/);
    expect(storage.requests.map((request) => request.name)).toEqual(["config.json"]);
    expect(filesUnder(home)).toEqual([]);
  });

  test("says that a model is gated, and alone gets the token", async () => {
    const hub = Object.assign(await MockHub.start({ "model.gguf": MODEL }), { gate: "hf_test" });
    expect(await refusalOf("owner/model")).toMatch(/^access-denied: .*gated.*HF_TOKEN/);
    vi.stubEnv("HF_TOKEN", "hf_test");
    expect(await contents("owner/model")).toEqual(expected);
    await contents(`${hub.storage.url}/model.gguf`);
    expect(new Set(hub.storage.requests.map((request) => request.authorization))).toEqual(new Set([undefined]));
  });

  test("is blamed for a wrong name only beside the path that it may have been", async () => {
    const hub = await MockHub.start({});
    expect(await refusalOf("owner/modle")).toMatch(
      /^model-not-found: There is no file or folder .*no model "owner\/modle"/,
    );
    hub.requests.length = 0;
    for (const path of ["models/llama.gguf", "./owner/model", "a/b/c"]) {
      expect(await refusalOf(path)).toMatch(/^model-not-found: There is no file or folder/);
    }
    expect(hub.requests).toEqual([]);
  });

  test("cannot name a file outside the cache", async () => {
    await MockHub.start({ "a/../../../../../escaped.gguf": MODEL });
    expect(await refusalOf("owner/model")).toMatch(/^not-a-model/);
  });

  test("is read directly if the cache cannot be made", async () => {
    await MockHub.start(folderFiles());
    mkdirSync(join(home, "hf"));
    writeFileSync(join(home, "hf/hub"), "");
    const onWarning = vi.fn();
    expect(await contents("owner/model", { onWarning })).toEqual(await contents(golden("models/llama")));
    expect(onWarning).toHaveBeenCalledOnce();
  });
});
