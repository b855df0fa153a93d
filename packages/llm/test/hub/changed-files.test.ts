import {
  chmodSync,
  cpSync,
  linkSync,
  openAsBlob,
  renameSync,
  rmSync,
  statSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { describeGpu } from "../../../../test/support/gpu.js";
import type { ModelSource, OpenOptions } from "../../src/checkpoint/checkpoint.js";
import { loadModel } from "../../src/index.js";
import { filesUnder, goldenBytes, isolate, opened, refusalOf, saved, scratch } from "../checkpoint/fixtures.js";
import { FileServer, MockHub } from "../checkpoint/servers.js";

const MODEL = goldenBytes("llama/model.gguf");
const ALTERED = Buffer.from(MODEL).fill(1, MODEL.length >> 1);
const CHANGED = { code: "storage-failed", message: expect.stringMatching(/changed/) };

let home: string;
beforeEach(() => {
  home = isolate();
});

/** Loads a model, and gives what a fallback to the CPU does later: a read of every weight, which must be as it was. */
async function loaded(source: ModelSource, options?: OpenOptions): Promise<() => Promise<void>> {
  const checkpoint = await opened(source, options);
  await checkpoint.prepare();
  const readAll = async (): Promise<Buffer> => {
    const weights: Uint8Array[] = [];
    for (const weight of checkpoint.weights.values()) weights.push(await checkpoint.read(weight, 0, weight.rows));
    return Buffer.concat(weights);
  };
  const first = await readAll();
  return async () => expect((await readAll()).equals(first)).toBe(true);
}

function overwrite(path: string): void {
  writeFileSync(path, Buffer.alloc(statSync(path).size, 1), { flag: "r+" });
}

describe("a loaded model's file", () => {
  const savedLongAgo = (): string => {
    const path = saved(MODEL);
    utimesSync(path, 1e9, 1e9);
    return path;
  };

  test.each([
    ["overwritten", overwrite],
    ["cut short", (path: string) => truncateSync(path, 1000)],
    ["overwritten, with its date put back", (path: string) => [overwrite(path), utimesSync(path, 1e9, 1e9)]],
  ])("that is %s is an error", async (_, change) => {
    const path = savedLongAgo();
    const readAgain = await loaded(path);
    change(path);
    await expect(readAgain()).rejects.toMatchObject(CHANGED);
  });

  test.each([
    ["removed", (path: string) => rmSync(path)],
    ["renamed", (path: string) => renameSync(path, `${path}.old`)],
    ["replaced by a rename", (path: string) => renameSync(saved(ALTERED), path)],
    ["linked", (path: string) => linkSync(path, `${path}.link`)],
    ["made read-only", (path: string) => chmodSync(path, 0o400)],
  ])("that is %s is read as it was", async (_, change) => {
    const path = savedLongAgo();
    const readAgain = await loaded(path);
    change(path);
    await readAgain();
  });
});

describeGpu("a model whose file is overwritten, and whose GPU is then lost", () => {
  test("fails, and does not go on with other weights", async () => {
    const path = saved(MODEL);
    const model = await loadModel(path, { backend: "gpu", check: false, greedy: true, onNotice() {} });
    onTestFinished(() => model.dispose());
    writeFileSync(path, ALTERED, { flag: "r+" });
    model.executor.gpuContext?.device.destroy();
    await expect(model.generate("Hello", { maxTokens: 4 }).collect()).rejects.toMatchObject(CHANGED);
  });
});

describe("a change is noticed in", () => {
  const largestUnder = (folder: string): string =>
    filesUnder(folder).sort((a, b) => statSync(b).size - statSync(a).size)[0];

  test("a folder's safetensors", async () => {
    const folder = scratch();
    cpSync(golden("models/llama"), folder, { recursive: true });
    const readAgain = await loaded(folder);
    overwrite(join(folder, "model.safetensors"));
    await expect(readAgain()).rejects.toMatchObject(CHANGED);
  });

  test.each(["the Hub's cache", "a URL's download", "a quantized copy"])("%s", async (kind) => {
    const { storage } = await MockHub.start({ "m.gguf": MODEL });
    const source = { "the Hub's cache": "owner/model", "a URL's download": `${storage.url}/m.gguf` }[kind];
    const readAgain = await loaded(source ?? `${saved(MODEL)}+q8_0`);
    overwrite(largestUnder(home));
    await expect(readAgain()).rejects.toMatchObject(CHANGED);
  });

  test("a Blob of a file", async () => {
    const path = saved(MODEL);
    utimesSync(path, 1e9, 1e9);
    const readAgain = await loaded(await openAsBlob(path));
    overwrite(path);
    await expect(readAgain()).rejects.toMatchObject(CHANGED);
  });

  test("a URL that cannot be cached; one that could not show a change is refused", async () => {
    writeFileSync(join(home, "plumbline"), "");
    const server = await FileServer.start({ "m.gguf": MODEL });
    const readAgain = await loaded(`${server.url}/m.gguf`);
    server.files["m.gguf"] = ALTERED;
    await expect(readAgain()).rejects.toMatchObject({ ...CHANGED, code: "download-failed" });
    server.isTerse = true;
    expect(await refusalOf(`${server.url}/m.gguf`)).toMatch(/^storage-failed: .*cannot be written/);
  });
});
