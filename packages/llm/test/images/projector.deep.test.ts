import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test, vi } from "vitest";
import type { ModelSource, OpenOptions } from "../../src/checkpoint/checkpoint.js";
import { readText } from "../../src/hub/files.js";
import { chooseProjector } from "../../src/hub/projector.js";
import { listCachedModels, pullModel, removeCachedModel } from "../../src/index.js";
import { filesUnder, goldenBytes, isolate, opened } from "../checkpoint/fixtures.js";
import { FileServer, MockHub } from "../checkpoint/servers.js";
import { ollamaManifest, pullAsOllama } from "../hub/other-clients.js";

const MODEL = goldenBytes("llama/model.gguf");
const TOWER = Buffer.from("a tower");

let home: string;
beforeEach(() => {
  home = isolate();
});

async function projectorOf(source: ModelSource, options?: OpenOptions): Promise<string | undefined> {
  const file = await (await opened(source, options)).projector();
  await file?.download?.();
  return file && readText(file);
}

test.each([
  ["g-3-4b-Q4_K_M.gguf", ["mmproj-BF16.gguf", "mmproj-F32.gguf", "mmproj-F16.gguf"], "mmproj-F16.gguf"],
  ["g-3-4b-UD-Q4_K_XL.gguf", ["mmproj-model-f16.gguf", "g-3-4b.mmproj-Q8_0.gguf"], "g-3-4b.mmproj-Q8_0.gguf"],
  [
    "Q-3.5-2B-Q8_0.gguf",
    ["Q-3.5-4B.gguf", "mmproj-Q-3.5-4B-f16.gguf", "mmproj-Q-3.5-2B-f32.gguf"],
    "mmproj-Q-3.5-2B-f32.gguf",
  ],
  ["Q-3.5-2B-Q8_0.gguf", ["Q-3.5-4B.gguf", "mmproj-Q-3.5-4B-f16.gguf"], undefined],
  ["renamed.gguf", ["mmproj-Q-3.5-4B-f16.gguf"], "mmproj-Q-3.5-4B-f16.gguf"],
  ["Q8_0/m-Q8_0-00001-of-00002.gguf", ["F16/mmproj-F16.gguf", "mmproj-F32.gguf"], "mmproj-F32.gguf"],
  ["m.gguf", ["._mmproj-F16.gguf", "mmproj-F16.gguf.part"], undefined],
])("beside %s, of %j, is %s", (model, others, chosen) => {
  expect(chooseProjector(model, [model, ...others])).toBe(chosen);
});

test("a projector is found beside a file, under a URL, among Blobs and in Ollama's manifest, or is given", async () => {
  const [model, other] = [join(home, "m.gguf"), join(home, "tower.bin")];
  writeFileSync(model, MODEL);
  expect(await projectorOf(model)).toBeUndefined();
  writeFileSync(join(home, "mmproj-m.gguf"), TOWER);
  writeFileSync(other, "another");
  const { url } = await FileServer.start({ "m.gguf": MODEL, "mmproj-F16.gguf": TOWER });
  const store = join(home, "ollama");
  vi.stubEnv("OLLAMA_MODELS", store);
  pullAsOllama(
    store,
    "manifests/registry.ollama.ai/library/seer/latest",
    ollamaManifest(store, { model: MODEL, projector: TOWER }),
  );
  const files = [new File([TOWER], "mmproj.gguf"), new File([MODEL], "m.gguf")];
  for (const source of [model, `${url}/m.gguf`, files, "seer"]) expect(await projectorOf(source)).toBe("a tower");
  for (const mmproj of [other, new Blob(["another"])]) expect(await projectorOf(model, { mmproj })).toBe("another");
  await expect(projectorOf(model, { mmproj: home })).rejects.toMatchObject({ code: "bad-option" });
});

test("one on the Hub is fetched only when it is asked for, and is then part of the cached model", async () => {
  const hub = await MockHub.start({ "m-Q8_0.gguf": MODEL, "mmproj-F16.gguf": TOWER });
  const { name, bytes } = await pullModel("owner/model");
  expect(hub.requests.filter(({ path }) => path.includes("mmproj"))).toEqual([]);
  await expect(projectorOf(name, { offline: true })).rejects.toMatchObject({ code: "offline" });

  expect((await pullModel(name, { images: true })).bytes).toBe(bytes + TOWER.length);
  hub.isDown = true;
  expect([await projectorOf(name), await projectorOf(name, { offline: true })]).toEqual(["a tower", "a tower"]);
  await removeCachedModel(name);
  expect([await listCachedModels(), filesUnder(join(home, "hf"))]).toEqual([[], []]);
});
