import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import {
  findCachedModel,
  inspectModel,
  listCachedModels,
  loadModel,
  pullModel,
  removeCachedModel,
} from "../../src/index.js";
import { quantizeModel } from "../../src/quantize/index.js";
import { contents, filesUnder, goldenBytes, isolate, opened, refusalOf, saved } from "../checkpoint/fixtures.js";
import { FileServer, MockHub } from "../checkpoint/servers.js";
import { ollamaBlob, ollamaManifest, pullAsOllama, takeAsPython } from "./other-clients.js";

vi.mock("p-retry", async (original) => (await import("./quick-retries.js")).quickRetries(original));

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
  test("has the files of an embedder's modules", async () => {
    const folder = golden("models/embedding_gemma");
    const paths = filesUnder(folder).filter((path) => !path.endsWith(".gguf"));
    const hub = await MockHub.start(
      Object.fromEntries(paths.map((path) => [relative(folder, path), readFileSync(path)])),
    );
    await pullModel("owner/model");
    hub.isDown = true;
    expect(await contents("owner/model", { offline: true })).toEqual(await contents(folder));
    const { config } = await opened("owner/model", { offline: true });
    expect(config.head).toEqual((await opened(folder)).config.head);
  });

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

describe("a model that is refused", () => {
  const config = (changes: object) =>
    Buffer.from(JSON.stringify({ ...JSON.parse(String(folderFiles["config.json"])), ...changes }));

  test.each([
    ["its config", { "config.json": config({ hidden_act: "relu" }) }],
    ["its tensors", { "config.json": config({ num_hidden_layers: 1 }) }],
    ["its tokenizer", { "tokenizer.json": Buffer.from('{"model": {"type": "Other"}}') }],
  ])("for %s leaves nothing in the cache", async (_, changes) => {
    const { storage } = await MockHub.start({ ...folderFiles, ...changes });
    for (const source of ["owner/model", `${storage.url}/`]) {
      await expect(pullModel(source)).rejects.toThrow(/Fix: /);
      await expect(loadModel(source, { backend: "reference" })).rejects.toThrow(/Fix: /);
    }
    expect(filesUnder(home)).toEqual([]);
  });

  test("for its size, or that is only inspected, leaves nothing either", async () => {
    await MockHub.start(folderFiles);
    await inspectModel("owner/model");
    await expect(loadModel("owner/model", { backend: "cpu", maxMemory: 1, onNotice() {} })).rejects.toThrow(/Fix: /);
    expect(filesUnder(home)).toEqual([]);
  });
});

describe("a revision", () => {
  test.each(["v1", "refs/pr/3", "b".repeat(40)])("such as %s is a model of its own, beside main", async (revision) => {
    const hub = await MockHub.start({ "m-Q8_0.gguf": OTHER });
    hub.revisions[revision] = "b".repeat(40);
    expect((await pullModel(`hf.co/owner/model@${revision}`)).name).toBe(`owner/model@${revision}:Q8_0`);
    expect(await refusalOf("owner/model", { offline: true })).toMatch(/^offline/);
    hub.storage.files["m-Q8_0.gguf"] = MODEL;
    expect(await contents("owner/model")).toEqual(await contents(golden("models/llama/model.gguf")));
    await removeCachedModel("owner/model");
    const pinned = await contents(`owner/model:q8_0@${revision}`, { offline: true });
    expect(pinned).toEqual(await contents(golden("models/qwen3/model.gguf")));
  });

  test("keeps the files that it shares with one that is removed", async () => {
    const { commit } = await MockHub.start(folderFiles);
    for (const source of ["owner/model", `owner/model@${commit}`]) await pullModel(source);
    await removeCachedModel("owner/model");
    expect(await names()).toEqual([`owner/model@${commit}`]);
    await contents(`owner/model@${commit}`, { offline: true });
    await removeCachedModel(`owner/model@${commit}`);
    expect(filesUnder(home)).toEqual([]);
  });

  test("that the repository lacks is named", async () => {
    await MockHub.start(folderFiles);
    expect(await refusalOf("owner/model@v9")).toMatch(/^model-not-found: "owner\/model" has no revision "v9"/);
  });
});

describe("Ollama's store", () => {
  let store: string;
  beforeEach(() => {
    store = join(home, "ollama");
    const manifest = ollamaManifest(store, { model: MODEL, license: "MIT" });
    pullAsOllama(store, "manifests/registry.ollama.ai/library/tiny3.2/latest", manifest);
    pullAsOllama(store, "manifests/hf.co/owner/model/Q8_0", manifest);
    pullAsOllama(store, "manifests/registry.ollama.ai/library/cloud/latest", ollamaManifest(store, {}));
    pullAsOllama(store, "manifests/registry.ollama.ai/library/broken/latest", "{");
    const manifests = [["tensor", "for MLX"] as const, ["model", OTHER] as const].map(([kind, blob]) =>
      ollamaBlob(store, "", ollamaManifest(store, { [kind]: blob })),
    );
    pullAsOllama(store, "manifests-v2/ollama.com/me/other/1b", JSON.stringify({ schemaVersion: 2, manifests }));
  });

  test("is listed under Ollama's names, and read in place", async () => {
    const before = filesUnder(home);
    expect(await names()).toEqual(["hf.co/owner/model:Q8_0", "me/other:1b", "tiny3.2:latest"]);
    expect(await findCachedModel("tiny3.2")).toMatchObject({ name: "tiny3.2:latest", owner: "ollama", complete: true });
    const expected = await contents(golden("models/llama/model.gguf"));
    for (const name of ["tiny3.2", "Tiny3.2:latest", "hf.co/owner/model:q8_0"])
      expect(await contents(name)).toEqual(expected);
    expect(await contents("me/other:1b")).toEqual(await contents(golden("models/qwen3/model.gguf")));
    expect(await refusalOf("tiny3.2:8b")).toMatch(/^model-not-found: .*no cached model of that name/);
    expect(filesUnder(home)).toEqual(before);
  });

  test("is never removed from", async () => {
    const before = filesUnder(home);
    await pullModel("tiny3.2+q8_0", { onNotice() {} });
    await expect(removeCachedModel("tiny3.2", { shared: true })).rejects.toThrow(/ollama rm/);
    await removeCachedModel("tiny3.2");
    await expect(removeCachedModel("tiny3.2")).rejects.toThrow(/ollama rm/);
    expect(filesUnder(home)).toEqual(before);
  });

  test("gives a model its Modelfile's sampling settings, and says that its system message is not applied", async () => {
    const params = '{"repeat_penalty":1.1,"stop":["x"],"temperature":0.6,"top_k":20}';
    const manifest = ollamaManifest(store, { model: MODEL, system: "You are Mario.", params });
    pullAsOllama(store, "manifests/registry.ollama.ai/library/mario/latest", manifest);
    const onNotice = vi.fn();
    const model = await loadModel("mario", { backend: "reference", onNotice });
    await model.dispose();
    expect(model.recommendedSampling).toEqual({ temperature: 0.6, topK: 20, repetitionPenalty: 1.1 });
    expect(onNotice).toHaveBeenCalledWith(expect.stringContaining('is not applied: "You are Mario."'));
  });

  test("has a model's adapter applied, and such a model is not quantized as its base", async () => {
    const [base, lora] = ["llama/model.gguf", "llama-lora/adapter.gguf"];
    const manifest = ollamaManifest(store, { model: goldenBytes(base), adapter: goldenBytes(lora) });
    pullAsOllama(store, "manifests/registry.ollama.ai/library/tuned/latest", manifest);
    const logitsOf = async (source: string, adapter?: string): Promise<Float32Array> => {
      const model = await loadModel(source, { backend: "reference", lora: adapter, onNotice() {} });
      const { value } = await model.logits([5]).next();
      await model.dispose();
      return value as Float32Array;
    };
    const tuned = await logitsOf("tuned");
    expect(tuned).toEqual(await logitsOf(golden(`models/${base}`), golden(`models/${lora}`)));
    expect(tuned).not.toEqual(await logitsOf(golden(`models/${base}`)));
    await expect(quantizeModel("tuned", { out: join(store, "out.gguf") })).rejects.toThrow(/LoRA adapter/);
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

  test.each(["before", "after"])(
    "leaves the files of a client that took them %s the pull, until told",
    async (when) => {
      const { commit, storage } = await MockHub.start(folderFiles);
      const take = () => FOLDER.map((name) => takeAsPython(repo, commit, name, folderFiles[name]));
      if (when === "before") take();
      await pullModel("owner/model", { quant: "q8_0", onNotice() {} });
      const theirs = take();
      expect(theirs.filter(({ wasFetched }) => wasFetched)).toEqual([]);
      expect(storage.requests.length > 0).toBe(when === "after");

      const sharedBytes = Object.values(folderFiles).reduce((sum, file) => sum + file.length, 0);
      expect(await removeCachedModel("owner/model")).toMatchObject({ sharedBytes });
      expect(theirs.map(({ path }, index) => readFileSync(path).equals(folderFiles[FOLDER[index]]))).not.toContain(
        false,
      );
      expect(await listCachedModels()).toMatchObject([{ bytes: sharedBytes, complete: true }]);
      await removeCachedModel("owner/model", { shared: true });
      expect(filesUnder(home)).toEqual([]);
      expect(existsSync(repo)).toBe(false);
    },
  );

  test("leaves a blob that another commit's snapshot links to", async () => {
    await MockHub.start(folderFiles);
    await pullModel("owner/model");
    const { path } = takeAsPython(repo, "c".repeat(40), "model.safetensors", folderFiles["model.safetensors"]);
    await removeCachedModel("owner/model");
    expect(readFileSync(path).equals(folderFiles["model.safetensors"])).toBe(true);
  });

  test("takes the weights if another client has only the tokenizer", async () => {
    const { commit } = await MockHub.start(folderFiles);
    await pullModel("owner/model");
    const { path } = takeAsPython(repo, commit, "tokenizer.json", folderFiles["tokenizer.json"]);
    await removeCachedModel("owner/model");
    expect(await names()).toEqual([]);
    expect(filesUnder(join(repo, "blobs"))).toHaveLength(1);
    expect(readFileSync(path).equals(folderFiles["tokenizer.json"])).toBe(true);
  });

  test("of one GGUF, even with what is shared, leaves another client's others", async () => {
    const { commit } = await MockHub.start({ "m-Q8_0.gguf": MODEL, "m-Q4_0.gguf": OTHER });
    takeAsPython(repo, commit, "m-Q8_0.gguf", MODEL);
    const { path } = takeAsPython(repo, commit, "m-Q4_0.gguf", OTHER);
    await pullModel("owner/model:q8_0");
    await removeCachedModel("owner/model", { shared: true });
    expect(filesUnder(repo).sort()).toEqual([expect.stringContaining("blobs"), join(repo, "refs/main"), path]);
  });

  test("of a quantized copy leaves its model", async () => {
    await MockHub.start(folderFiles);
    for (const quant of ["q8_0", "q4_0"]) await pullModel(`owner/model+${quant}`, { onNotice() {} });
    const copies = async () => (await listCachedModels())[0].quantized?.map(({ name }) => name);
    expect(await copies()).toEqual(["owner/model+q4_0", "owner/model+q8_0"]);
    const again = { offline: true, onProgress: () => expect.unreachable() };
    expect(await contents("model+q4_0", again)).toEqual(await contents("owner/model", { quant: "q4_0" }));
    await removeCachedModel("owner/model+Q4_0");
    expect(await copies()).toEqual(["owner/model+q8_0"]);
    await contents("owner/model", again);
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
