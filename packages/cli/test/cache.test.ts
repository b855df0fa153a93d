import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { filesUnder, goldenBytes } from "../../llm/test/checkpoint/fixtures.js";
import { FileServer } from "../../llm/test/checkpoint/servers.js";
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
