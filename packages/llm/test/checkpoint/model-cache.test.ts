import { existsSync, mkdirSync, readFileSync, readlinkSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { listCachedModels, loadModel, pullModel, removeCachedModel } from "../../src/index.js";
import { contents, filesUnder, goldenBytes, isolate, saved } from "./fixtures.js";
import { FileServer, MockHub } from "./servers.js";

const MODEL = goldenBytes("llama/model.gguf");
const OTHER = goldenBytes("qwen3/model.gguf");
const FOLDER = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
const folderFiles = Object.fromEntries(FOLDER.map((name) => [name, goldenBytes(`llama/${name}`)]));

let home: string;
let repo: string;
beforeEach(() => {
  home = isolate();
  repo = join(home, "hf/hub/models--owner--model");
});

const names = async (): Promise<string[]> => (await listCachedModels()).map((model) => model.name);

describe("a pull", () => {
  test.each(["the Hub", "a file's URL", "a folder's URL"])("from %s then loads with no network", async (kind) => {
    await MockHub.start(folderFiles);
    const { url } = await FileServer.start({ ...folderFiles, "m.gguf": MODEL });
    const source = { "the Hub": "owner/model", "a file's URL": `${url}/m.gguf?key=secret` }[kind] ?? `${url}/`;
    const pulled = await pullModel(source);
    expect(await listCachedModels()).toEqual([{ ...pulled, name: source.split("?")[0], complete: true }]);
    expect(filesUnder(home).filter((path) => readFileSync(path).includes("key=secret"))).toEqual([]);

    const offline = vi.spyOn(globalThis, "fetch").mockRejectedValue(new TypeError("fetch failed"));
    onTestFinished(() => offline.mockRestore());
    const model = await loadModel(source, { backend: "reference", onNotice() {} });
    expect(await model.detokenize(await model.tokenize("Hello"))).toBe("Hello");
    await model.dispose();

    expect(await removeCachedModel(source)).toEqual(pulled);
    expect(filesUnder(home)).toEqual([]);
    expect(existsSync(repo)).toBe(false);
  });

  test("takes a new commit, which a load does not, and keeps its copy when the Hub is down", async () => {
    const hub = await MockHub.start({ "m-Q8_0.gguf": MODEL });
    await pullModel("owner/model");
    hub.commit = "b".repeat(40);
    hub.storage.files["m-Q8_0.gguf"] = OTHER;
    expect(await contents("owner/model")).toEqual(await contents(golden("models/llama/model.gguf")));
    await pullModel("owner/model");
    hub.isDown = true;
    expect(await contents("owner/model")).toEqual(await contents(golden("models/qwen3/model.gguf")));
    const onNotice = vi.fn();
    expect((await pullModel("owner/model", { onNotice })).bytes).toBe(MODEL.length + OTHER.length);
    expect(onNotice).toHaveBeenCalledExactlyOnceWith(expect.stringContaining("could not be reached"));
  });

  test("that was cut is listed as incomplete, and can be resumed or removed", async () => {
    const { storage } = await MockHub.start({ "m-Q8_0.gguf": MODEL });
    const cut = async (): Promise<void> => {
      storage.cutAt = Math.floor(0.4 * MODEL.length);
      await expect(pullModel("owner/model")).rejects.toMatchObject({ code: "download-failed" });
      expect(await listCachedModels()).toMatchObject([{ name: "owner/model:Q8_0", complete: false }]);
    };
    await cut();
    await removeCachedModel("owner/model");
    expect(filesUnder(home)).toEqual([]);
    await cut();
    storage.cutAt = Number.POSITIVE_INFINITY;
    expect(await pullModel("owner/model")).toMatchObject({ bytes: MODEL.length, complete: true });
    expect(storage.requests.at(-1)?.start).toBeGreaterThan(0);
  });

  test("fails where the cache cannot be written, though a load goes on", async () => {
    await MockHub.start({ "model.gguf": MODEL });
    writeFileSync(join(home, "hf"), "");
    await expect(pullModel("owner/model")).rejects.toMatchObject({ code: "storage-failed" });
  });
});

describe("a removal", () => {
  test("takes one GGUF of a repository, and asks which if there are several", async () => {
    await MockHub.start({ "m-Q4_K_M.gguf": MODEL, "m-UD-Q4_K_M.gguf": OTHER });
    await pullModel("owner/model");
    await pullModel("owner/model:ud-q4_k_m");
    expect(await names()).toEqual(["owner/model:Q4_K_M", "owner/model:UD-Q4_K_M"]);
    await expect(removeCachedModel("owner/model")).rejects.toThrow(/could be any of/);
    await removeCachedModel("owner/model:q4_k_m");
    expect(await names()).toEqual(["owner/model:UD-Q4_K_M"]);
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    expect(await contents("owner/model:UD-Q4_K_M")).toEqual(await contents(golden("models/qwen3/model.gguf")));
  });

  test("leaves what another client fetched, and a blob that its snapshot links to", async () => {
    const { commit } = await MockHub.start(folderFiles);
    await pullModel("owner/model");
    const theirs = join(repo, "snapshots", "c".repeat(40));
    mkdirSync(theirs);
    symlinkSync(readlinkSync(join(repo, "snapshots", commit, "model.safetensors")), join(theirs, "model.safetensors"));
    writeFileSync(join(repo, "snapshots", commit, "README.md"), "theirs");
    const weights = folderFiles["model.safetensors"];
    expect((await removeCachedModel("owner/model")).sharedBytes).toBe(weights.length);
    expect(readFileSync(join(theirs, "model.safetensors")).equals(weights)).toBe(true);
    expect(filesUnder(join(repo, "snapshots", commit))).toEqual([join(repo, "snapshots", commit, "README.md")]);
    expect(await names()).toEqual([]);
  });

  test("leaves a model that was in the shared cache before", async () => {
    await MockHub.start({ "model.gguf": MODEL });
    await pullModel("owner/model");
    rmSync(join(repo, ".plumbline"), { recursive: true });
    const theirs = filesUnder(home);
    expect(await pullModel("owner/model")).toMatchObject({ bytes: MODEL.length, sharedBytes: MODEL.length });
    await removeCachedModel("owner/model");
    expect(filesUnder(home)).toEqual(theirs);
  });

  test("takes a local model's quantized copy, and never the model", async () => {
    const path = saved(MODEL);
    await expect(removeCachedModel(path)).rejects.toMatchObject({ code: "model-not-found" });
    await pullModel(path, { quant: "q8_0", onNotice() {} });
    expect(await names()).toEqual([path]);
    await removeCachedModel(path);
    expect(filesUnder(home)).toEqual([]);
    expect(readFileSync(path).equals(MODEL)).toBe(true);
  });

  test.each(["", "..", "owner", "owner/mod", "owner/model:q4_0", "*"])("of %j names what is cached", async (name) => {
    await MockHub.start({ "m-Q8_0.gguf": MODEL });
    await pullModel("owner/model");
    await expect(removeCachedModel(name)).rejects.toThrow(/it has "owner\/model:Q8_0"/);
  });

  test("is refused while the model is being written", async () => {
    await MockHub.start({ "model.gguf": MODEL });
    await pullModel("owner/model");
    const [blob] = filesUnder(join(repo, "blobs"));
    writeFileSync(`${blob}.${process.pid}.00.incomplete`, "");
    await expect(removeCachedModel("owner/model")).rejects.toThrow(/is being written/);
  });
});
