import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { filesUnder, goldenBytes } from "../../llm/test/checkpoint/fixtures.js";
import { FileServer } from "../../llm/test/checkpoint/servers.js";
import { ollamaManifest, pullAsOllama } from "../../llm/test/hub/other-clients.js";
import { expectRefusal, plumb, scratch } from "./plumb.js";

const MODEL = goldenBytes("llama/model.gguf");

test("two processes finish one cut pull, and list and rm know the model by its name", async () => {
  const server = await FileServer.start({ "model.gguf": MODEL });
  const name = `${server.url}/model.gguf`;
  server.cutAt = Math.floor(0.4 * MODEL.length);
  expectRefusal(await plumb(["pull", name]), /broke off at byte/);
  expect((await plumb(["list"])).stdout).toMatch(/model\.gguf .* incomplete/);

  server.cutAt = Number.POSITIVE_INFINITY;
  const pulls = await Promise.all([plumb(["pull", name]), plumb(["pull", "-m", name])]);
  expect(pulls).toMatchObject([{ status: 0 }, { status: 0 }]);
  const kept = filesUnder(scratch).filter((path) => !path.endsWith(".json"));
  expect(kept.map((path) => readFileSync(path).equals(MODEL))).toEqual([true]);
  const models = [{ name, bytes: MODEL.length, sharedBytes: 0, complete: true }];
  expect(JSON.parse((await plumb(["list", "--json"])).stdout)).toMatchObject({ models });

  expect(await plumb(["rm", name])).toMatchObject({ status: 0, stdout: expect.stringContaining("freed") });
  expect(filesUnder(scratch)).toEqual([]);
  expectRefusal(await plumb(["rm", name]), /The cache has no model/);
});

test("list shows quantized copies and Ollama's models, under names that run and rm take", async () => {
  const store = join(scratch, "ollama");
  pullAsOllama(store, "manifests/registry.ollama.ai/library/tiny3.2/latest", ollamaManifest(store, { model: MODEL }));
  expect(await plumb(["pull", "tiny3.2", "--quant", "q8_0"])).toMatchObject({ status: 0 });
  const rows = (await plumb(["list"])).stdout.trim().split("\n").slice(1);
  expect(rows).toEqual([
    expect.stringMatching(/^tiny3\.2:latest +0\.8 MB +in Ollama's store$/),
    expect.stringMatching(/^tiny3\.2:latest\+q8_0 +0\.\d MB +quantized copy$/),
  ]);
  for (const name of rows.map((row) => row.split(" ")[0])) {
    const { status, stderr } = await plumb(["run", name.replace(":latest", ""), "Hi there", "--max-tokens", "1"]);
    expect({ status, stderr }).toEqual({ status: 0, stderr: expect.stringContaining(`Answering with ${name}.`) });
    expect(stderr).not.toMatch(/Quantizing|Warning/);
  }
  expect(await plumb(["rm", "tiny3.2+q8_0"])).toMatchObject({ status: 0 });
  expectRefusal(await plumb(["rm", "tiny3.2"]), /ollama rm/);
});
