import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { goldenBytes } from "../../../llm/test/checkpoint/fixtures.js";
import { FileServer } from "../../../llm/test/checkpoint/servers.js";
import { ollamaManifest, pullAsOllama, takeAsPython } from "../../../llm/test/hub/other-clients.js";
import { Guests, type ServedModel } from "../../src/server/core/guests.js";
import { plumb, scratch } from "../plumb.js";
import { GREETING, writeParrot } from "./parrot.js";
import { startReplica } from "./replica.js";
import { eventually, post, send, user } from "./rig.js";

describe("models that are loaded on demand", () => {
  /** There is room for 10 bytes, and a model's name ends in its size. */
  function guests(idleMs = 60_000) {
    const moves: string[] = [];
    const load = async (name: string) => {
      if (name.startsWith("broken")) throw new Error("Broken.");
      return { name, model: { dispose: async () => {} } } as unknown as ServedModel;
    };
    const plan = async (name: string) => ({ bytes: Number(name.split(" ")[1]), load: () => load(name) });
    const all = new Guests({ maxBytes: 10, idleMs, plan, log: (line) => moves.push(line) }, 10);
    async function use(name: string, keepAlive?: number): Promise<() => void> {
      const controller = new AbortController();
      await all.use(name, controller.signal, keepAlive);
      return () => controller.abort();
    }
    return { moves, use, names: () => all.all.map(({ name }) => name) };
  }

  test("are loaded once, and the least recently used makes room", async () => {
    const { moves, use } = guests();
    for (const leave of await Promise.all(["a 4", "a 4", "b 4"].map((name) => use(name)))) leave();
    for (const name of ["a 4", "c 4"]) (await use(name))();
    expect(moves).toEqual(["Loaded a 4.", "Loaded b 4.", "Unloaded b 4.", "Loaded c 4."]);
  });

  test("stay until their requests end, but new requests cannot keep another out for ever", async () => {
    const { moves, use, names } = guests();
    const leave = await use("a 8");
    const other = use("b 8");
    await eventually(() => expect(names()).toEqual([]));
    const again = use("a 8");
    expect(moves).toEqual(["Loaded a 8."]);
    leave();
    (await other)();
    await again;
    expect(moves.slice(1)).toEqual(["Unloaded a 8.", "Loaded b 8.", "Unloaded b 8.", "Loaded a 8."]);
  });

  test("are unloaded when idle, for as long as the last request said", async () => {
    vi.useFakeTimers();
    const { use, names } = guests(1000);
    await use("busy 1");
    for (const [name, keepAlive] of [["a 1"], ["b 1", 5000], ["c 1", Infinity]] as const)
      (await use(name, keepAlive))();
    await vi.advanceTimersByTimeAsync(1001);
    expect(names()).toEqual(["busy 1", "b 1", "c 1"]);
    await vi.advanceTimersByTimeAsync(1e7);
    expect(names()).toEqual(["busy 1", "c 1"]);
    vi.useRealTimers();
  });

  test("that cannot fit or load are refused, and the others go on", async () => {
    const { use, names } = guests();
    (await use("a 4"))();
    await expect(use("large 11")).rejects.toMatchObject({ code: "model_too_large" });
    await expect(use("broken 1")).rejects.toThrow("Broken.");
    await use("b 4");
    expect(names()).toEqual(["a 4", "b 4"]);
  });
});

test("with no -m, plumb serve has every cached model, and no other", async () => {
  // The default model lies where Hugging Face's clients put it, the second is pulled, and the third is Ollama's.
  const first = "HuggingFaceTB/SmolLM2-135M-Instruct";
  const parrot = writeParrot(join(scratch, "parrot"));
  const files = readdirSync(parrot).map((name) => [name, readFileSync(join(parrot, name))] as const);
  const repo = join(scratch, "hub", `models--${first.replace("/", "--")}`);
  for (const [name, bytes] of files) takeAsPython(repo, "a".repeat(40), name, bytes);
  const origin = await FileServer.start(
    Object.fromEntries(files.map(([name, bytes]) => [`Parrot-Chat/${name}`, bytes])),
  );
  const second = `${origin.url}/Parrot-Chat/`;
  expect(await plumb(["pull", second])).toMatchObject({ status: 0 });
  const fetched = origin.requests.length;
  const [store, embedder] = [join(scratch, "ollama"), "bert:latest"];
  const manifest = ollamaManifest(store, { model: goldenBytes("bert/model.gguf") });
  pullAsOllama(store, "manifests/registry.ollama.ai/library/bert/latest", manifest);

  const server = await startReplica(["--context", "512", "--cache-tokens", "1024"]);
  const namesAt = async (path: string) =>
    JSON.parse((await send(server, path)).body).models.map(({ name }: { name: string }) => name);
  const chat = (model?: string, more = {}) =>
    post(server, "/api/chat", { model, messages: user("Hi"), stream: false, ...more });

  expect(await namesAt("/api/tags")).toEqual(expect.arrayContaining([first, second, embedder]));
  expect((await post(server, "/api/show", { model: "bert" })).json).toMatchObject({
    capabilities: ["embedding"],
    details: { family: "bert" },
  });
  expect((await chat()).json).toMatchObject({ model: first, message: { content: GREETING } });
  expect(await namesAt("/api/ps")).toEqual([first]);

  expect((await chat("parrot-chat")).json).toMatchObject({ model: second, message: { content: GREETING } });
  expect((await post(server, "/v1/embeddings", { model: embedder, input: "a" })).status).toBe(200);
  expect(await namesAt("/api/ps")).toEqual([first, second, embedder]);
  expect((await send(server, "/metrics")).body).toContain(`plumbline_cache_pages{model="${second}"} 32`);
  expect((await chat(second, { messages: [], keep_alive: "0s" })).json.done_reason).toBe("unload");
  expect(await namesAt("/api/ps")).toEqual([first, embedder]);

  const path = golden("models/llama/model.gguf");
  for (const name of ["own/absent", path, `file://${path}`, `${second}model.safetensors`, `${second}+q4_0`]) {
    expect((await chat(name)).status, name).toBe(404);
  }
  // Quantized copies of local files are in the cache too, under their paths.
  for (const family of ["llama", "qwen2"])
    await plumb(["pull", golden(`models/${family}/model.gguf`), "--quant", "q8_0"]);
  expect((await chat("model")).json.error).toBe('"model" could be several models. Fix: give its full name.');
  expect((await chat(`${path}+q8_0`)).status).toBe(404);
  expect((await namesAt("/api/tags")).join()).not.toContain("goldens");
  expect((await chat(`${first}+q8_0`)).json.model).toBe(first);
  expect(origin.requests).toHaveLength(fetched);
  server.child.kill("SIGTERM");
  expect(await server.exit).toBe(0);
});
