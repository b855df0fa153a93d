import { decodeValues } from "@plumbline/codecs";
import { isOp } from "@plumbline/ir";
import { describe, expect, test } from "vitest";
import type { PromptOptions } from "../src/engine/prompt.js";
import { type Engine, GpuError } from "../src/index.js";
import { drain, rig } from "./support/rig.js";
import { GREEDY, randomTokens, tinyModel } from "./support/tiny-model.js";

const WIDTH = 16;
const model = tinyModel({ width: WIDTH, hidden: 8, layers: 1, heads: 2, kvHeads: 1, headDim: 8, axes: 3, adapters: 2 });
const sampling = { ...GREEDY, temperature: 1, seed: 5 };
const prompt = randomTokens(70);

/** The table's own rows for these tokens. */
async function rowsFor(tokens: number[]): Promise<Float32Array> {
  const [{ weight }] = model.graph.nodes.filter((node) => isOp(node, "embed"));
  const rows = await Promise.all(tokens.map((token) => model.read(weight, token, 1)));
  return Float32Array.from(rows.flatMap((row) => [...decodeValues("f32", row)]));
}

async function logitsOf(engine: Engine, tokens: number[], options: PromptOptions = {}): Promise<number[]> {
  const logits: number[] = [];
  for await (const { values } of engine.evaluate(tokens, options)) logits.push(...values.logits);
  return logits;
}

/** From position 40, a picture of 4 × 5 patches, as Qwen places one. */
const ropePositions = prompt.map((_, i) => {
  if (i < 40 || i >= 60) return i < 40 ? i : i - 15;
  return [40, 40 + Math.floor((i - 40) / 5), 40 + (i % 5)];
});
const image = async (seed: number) => ({ embeddings: [{ position: 40, rows: await rowsFor(randomTokens(20, seed)) }] });

describe("a prompt's other inputs", () => {
  test("embedding rows take the place of tokens, across the chunks of a prefill", async () => {
    const { engine } = await rig({ model });
    const spelt = prompt.toSpliced(40, 20, ...randomTokens(20, 9));
    expect(await logitsOf(engine, prompt, await image(9))).toEqual(await logitsOf(engine, spelt));
  });

  test("generated tokens go on from the highest rope position, and the next turn finds them cached", async () => {
    const { engine } = await rig({ model });
    const { tokens } = await drain(engine.generate(prompt, { sampling, maxTokens: 10, ropePositions }));
    const turn = [...prompt, ...tokens.slice(0, 5)];
    const options = { sampling, maxTokens: 5, ropePositions: [...ropePositions, 55, 56, 57, 58, 59] };
    const expected = { tokens: tokens.slice(5), finishReason: "length" };
    expect(await drain(engine.generate(turn, options))).toEqual({ ...expected, cachedTokens: 74 });
    expect(await drain(engine.generate(turn, { ...options, reusePrefix: false }))).toMatchObject(expected);
  });

  test("each changes the logits, shares pages only up to where it starts, and survives a lost GPU", async () => {
    const variants: [PromptOptions, number][] = [
      [{}, 0],
      [await image(8), 40],
      [await image(9), 40],
      [{ ropePositions }, 41],
      [{ adapter: 1 }, 0],
      [{ adapter: 2 }, 0],
    ];
    const { engine } = await rig({ model, cacheTokens: 1024 });
    const logits = await Promise.all(variants.map(([options]) => logitsOf(engine, prompt, options)));
    expect(new Set(logits.map((each) => each.slice(-9).join())).size).toBe(variants.length);

    const run = (on: Engine, options: PromptOptions) =>
      drain(on.generate(prompt, { sampling, maxTokens: 6, ...options }));
    const answers: number[][] = [];
    for (const [options, common] of variants) {
      const [first, again] = [await run(engine, options), await run(engine, options)];
      expect(first.cachedTokens).toBeLessThanOrEqual(common);
      expect(again).toMatchObject({ tokens: first.tokens, cachedTokens: 69 });
      answers.push(first.tokens);
    }
    const onStep = (index: number) => (index === 8 ? Promise.reject(new GpuError("lost", "Injected.")) : undefined);
    const failing = (await rig({ model, cacheTokens: 1024, gpu: { onStep } })).engine;
    const together = await Promise.all(variants.map(([options]) => run(failing, options)));
    expect([failing.backend, together.map(({ tokens }) => tokens)]).toEqual(["cpu", answers]);
  });

  test("the caller may change its rows once the request has begun", async () => {
    const { engine } = await rig({ model });
    const options = await image(9);
    const expected = await logitsOf(engine, prompt, options);
    const running = logitsOf(engine, prompt, options);
    options.embeddings[0].rows.fill(0);
    expect(await running).toEqual(expected);
  });

  const row = new Float32Array(WIDTH);
  test.each<[PromptOptions, RegExp]>([
    [{ adapter: 3 }, /adapter is 3.*0 to 2/],
    [{ embeddings: [{ position: 2, rows: row }] }, /position is 2/],
    [{ embeddings: [{ position: 0, rows: row.subarray(1) }] }, /rows of 16/],
    [{ embeddings: [{ position: 0, rows: row.with(3, Number.NaN) }] }, /finite/],
    [{ embeddings: [0, 0].map((position) => ({ position, rows: row })) }, /overlap/],
    [{ ropePositions: [0] }, /one for each token/],
    [{ ropePositions: [0, [1, 2]] }, /ropePositions\[1\].*3 of them/],
  ])("a bad one never reaches a backend: %#", async (options, message) => {
    const { engine, gpu } = await rig({ model });
    await expect(engine.generate([1, 2], options).next()).rejects.toThrow(message);
    expect(gpu.steps).toEqual([]);
  });
});
