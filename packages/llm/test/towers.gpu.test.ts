import { expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { wrapGpu } from "../../executor/test/support/wrap-gpu.js";
import { goldenBytes } from "./checkpoint/fixtures.js";
import { EXACT_BOUND } from "./golden-cases.js";
import { errorOf, imageCase, seeing } from "./vision-fixtures.js";

describeGpu("vision towers on the GPU", () => {
  test.each(["gemma3_vision", "gemma4_vision"])("%s gives transformers' logits", async (name) => {
    const model = await seeing(golden(`models/${name}`), { backend: "gpu" });
    expect(await errorOf(model, imageCase(name))).toBeLessThan(EXACT_BOUND);
  });

  test("so does qwen3_5_vision, whose stream and tower then outlive the device", async () => {
    const name = "qwen3_5_vision";
    const devices: GPUDevice[] = [];
    const faults: unknown[] = [];
    const gpu = await wrapGpu((device) => devices.push(device));
    const model = await seeing(golden(`models/${name}`), {
      backend: "gpu",
      gpu,
      onFallback: (event) => faults.push(event),
    });
    const prompt = imageCase(name);
    expect(await errorOf(model, prompt)).toBeLessThan(EXACT_BOUND);
    expect(faults).toEqual([]);

    const { tokens, inputs } = await model.inputsOf(prompt);
    const answer: number[] = [];
    // With `adjust`, no step runs ahead of the loss.
    for await (const token of model.engine.generate(tokens, { ...inputs, maxTokens: 8, adjust() {} })) {
      if (answer.push(token) === 2) devices[0].destroy();
    }
    expect(answer).toEqual(JSON.parse(goldenBytes(`${name}/expected.json`).toString()).greedy);
    expect(model.engine.backend).toBe("cpu");

    // A level that no pixel has makes it another tile, with the same rows.
    const [{ position, tile }] = prompt.tiles;
    const unused = [...tile.levels.keys()].find(
      (level) => !tile.pixels.some((byte, at) => byte + 256 * (at % 3) === level),
    );
    const other = { ...tile, levels: tile.levels.with(unused as number, 9) };
    const again = await model.inputsOf({ ids: prompt.ids, tiles: [{ position, tile: other }] });
    const [before, after] = [inputs, again.inputs].map(({ embeddings = [] }) => embeddings[0].rows);
    expect(Math.max(...after.map((value, at) => Math.abs(value - before[at])))).toBeLessThan(1e-4);
    expect(faults).toHaveLength(2);
  });
});
