import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Executor } from "@plumbline/executor";
import { describe, expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { locateBlobs } from "../src/hub/blobs.js";
import type { PlacedTile } from "../src/models/parts/vision.js";
import { TileEncoder } from "../src/vision/encoder.js";
import { openTower } from "../src/vision/open.js";
import { edited, goldenBytes, opened, parseSafetensors, safetensors, scratch } from "./checkpoint/fixtures.js";
import { EXACT_BOUND } from "./golden-cases.js";
import { drawnTile, errorOf, type ImageCase, imageCase, type Seeing, seeing } from "./vision-fixtures.js";

const CPU = { backend: "cpu" } as const;
const path = (name: string): string => golden(`models/${name}`);

async function answer(model: Seeing, prompt: Pick<ImageCase, "ids" | "tiles">, options = {}) {
  const { tokens, inputs } = await model.inputsOf(prompt);
  const stream = model.engine.generate(tokens, { ...inputs, maxTokens: 8, ...options });
  const found: number[] = [];
  for (let next = await stream.next(); ; next = await stream.next()) {
    if (next.done) return { tokens: found, cached: next.value.cachedTokens, rows: inputs.embeddings?.[0]?.rows };
    found.push(next.value);
  }
}

describe("transformers' logits from the processor's pixels", () => {
  const withGguf = ["qwen3_5_vision", "gemma3_vision", "gemma4_vision", "gemma4_vision_large"];
  const sources = [
    ...withGguf.flatMap((name) => [name, `${name}/model.gguf`]),
    "gemma4_vision_unified",
    "smolvlm_vision",
    "qwen4_moe_vision",
  ];
  test.each(sources)("%s", async (source) => {
    const model = await seeing(path(source), CPU);
    expect(await errorOf(model, imageCase(source.split("/")[0]))).toBeLessThan(EXACT_BOUND);
  });

  test.each(["gemma4_vision_unified", "smolvlm_vision"])("%s's projector gives its folder's rows", async (name) => {
    const checkpoint = await opened(path(name));
    const { folder, entries } = locateBlobs([new Blob([goldenBytes(`${name}/mmproj.gguf`)])]);
    const asGguf = { ...checkpoint, container: "gguf", projector: () => folder.open(entries[0]) } as const;
    const executor = await Executor.create({ ...CPU, onNotice() {} });
    const [{ tile }] = imageCase(name).tiles;
    const [{ rows: expected }, { rows: found }] = await Promise.all(
      [checkpoint, asGguf].map(async (each) =>
        new TileEncoder(await openTower(each), executor, { threads: 1, numerics: "exact" }, 0).encode(tile),
      ),
    );
    await executor.dispose();
    expect(Math.max(...expected.map((value, at) => Math.abs(value - found[at])))).toBeLessThan(1e-4);
  });
});

describe.each(["qwen3_5_vision", "gemma3_vision"])("%s in the engine", (name) => {
  const prompt = imageCase(name);
  const expected = JSON.parse(goldenBytes(`${name}/expected.json`).toString());
  const [, second] = prompt.tiles;

  test("an image that comes again is neither encoded nor computed again", async () => {
    const model = await seeing(path(name), CPU);
    expect(model.vision.memoryBytes).toBe(0);
    const first = await answer(model, prompt);
    expect(first).toMatchObject({ tokens: expected.greedy, cached: 0 });
    expect(model.vision.memoryBytes).toBeGreaterThan(0);

    const later = { ids: [...prompt.ids, ...first.tokens, 40, 41], tiles: structuredClone(prompt.tiles) };
    const again = await answer(model, later);
    expect(again.rows).toBe(first.rows);
    expect(again.cached).toBeGreaterThanOrEqual(prompt.ids.length);
    expect(again.tokens).toEqual((await answer(model, later, { reusePrefix: false })).tokens);
  });

  test("an image that differs in its last pixel shares nothing with it", async () => {
    const model = await seeing(path(name), CPU);
    await answer(model, prompt);
    const pixels = second.tile.pixels.with(-1, second.tile.pixels[second.tile.pixels.length - 1] ^ 128);
    const tiles = prompt.tiles.with(1, { ...second, tile: { ...second.tile, pixels } });
    expect((await answer(model, { ...prompt, tiles })).cached).toBeLessThanOrEqual(second.position);
  });

  test("drafts after an image, right or wrong, change no token", async () => {
    const model = await seeing(path(name), CPU);
    const speculate = (tokens: readonly number[]): number[] => [
      ...expected.greedy.slice(tokens.length - prompt.ids.length).slice(0, 2),
      7,
    ];
    expect((await answer(model, prompt, { speculate })).tokens).toEqual(expected.greedy);
  });
});

test("an image that attends both ways is never cut: by a step's limit, a window, other streams or the cache", async () => {
  const name = "gemma4_vision_large";
  const model = await seeing(path(name), CPU);
  // Its 156 tokens are more than a step of text has, and start within a page.
  const tiles: PlacedTile[] = [{ position: 101, tile: drawnTile(name, 0, 156, 144) }];
  const prompt = { ids: Array.from({ length: 265 }, (_, index) => 20 + (index % 97)), tiles };
  const { tokens, inputs } = await model.inputsOf(prompt);
  const last = async (options: object): Promise<Float32Array> => {
    for await (const { values } of model.engine.evaluate(tokens, { ...inputs, lastOnly: true, ...options }))
      return values.logits;
    throw new Error("No row came.");
  };
  const other = answer(model, { ids: [20, 21], tiles: [] }, { maxTokens: 30 });
  const crowded = await last({ chunk: 7 });
  await other;
  const alone = await seeing(path(name), { backend: "reference" });
  for await (const { values } of alone.engine.evaluate(tokens, { ...inputs, lastOnly: true })) {
    const distance = (logits: Float32Array): number =>
      Math.max(...logits.map((value, at) => Math.abs(value - values.logits[at])));
    expect(distance(crowded)).toBeLessThan(1e-4);
    expect(distance(await last({}))).toBeLessThan(1e-4);
    const causal = inputs.embeddings?.map((each) => ({ ...each, bidirectional: false }));
    expect(distance(await last({ embeddings: causal }))).toBeGreaterThan(0.01);
  }
  expect.assertions(3);
});

describe("what a tower refuses, from headers alone", () => {
  const refusal = async (source: string): Promise<unknown> =>
    openTower(await opened(source)).catch(({ message }) => message);
  const vision = JSON.parse(goldenBytes("qwen3_5_vision/config.json").toString()).vision_config;

  test("a model with none", async () => {
    expect(await refusal(path("qwen3"))).toMatch(/This qwen3 model cannot take an image.*Fix:/s);
    expect(await refusal(path("llama"))).toMatch(/has no vision_config/);
    expect(await refusal(path("qwen3_5/model.gguf"))).toMatch(/no mmproj file/);
  });

  test("a setting or a tensor that changes the maths", async () => {
    expect(await refusal(edited("qwen3_5_vision", { vision_config: { ...vision, hidden_act: "silu" } }))).toMatch(
      /vision_config.hidden_act/,
    );
    expect(await refusal(edited("qwen3_5_vision", { vision_config: { ...vision, depth: 1 } }))).toMatch(
      /v\.blk\.1.*no use/,
    );
    const folder = edited("qwen3_5_vision");
    const tensors = parseSafetensors(readFileSync(join(folder, "model.safetensors")));
    const deepstack = {
      "model.visual.deepstack_merger_list.0.norm.weight": tensors["model.visual.merger.norm.weight"],
    };
    writeFileSync(join(folder, "model.safetensors"), safetensors({ ...tensors, ...deepstack }));
    expect(await refusal(folder)).toMatch(/deepstack_merger_list/);
  });

  test("another model's projector", async () => {
    const folder = scratch();
    copyFileSync(path("gemma3_vision/model.gguf"), join(folder, "model.gguf"));
    copyFileSync(path("qwen3_5_vision/mmproj.gguf"), join(folder, "mmproj.gguf"));
    expect(await refusal(folder)).toMatch(/qwen3vl_merger.*gemma3/);
  });
});
