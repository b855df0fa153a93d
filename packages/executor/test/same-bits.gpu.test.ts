import { expect, onTestFinished, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { Executor } from "../src/index.js";
import { whereBitsDiffer } from "./support/same-bits.js";
import { tinyModel } from "./support/tiny-model.js";

describeGpu("a request's logits", () => {
  test("are the same bits alone, among 32, and with drafts", async () => {
    const { graph, read } = tinyModel({
      format: "q4_1",
      layers: 1,
      heads: 2,
      kvHeads: 1,
      qkNorm: true,
      postNorms: true,
    });
    const executor = await Executor.create({ backend: "gpu", onNotice() {} });
    onTestFinished(() => executor.dispose());
    const engine = await executor.load(graph, read, { context: 600, check: false, fallback: false });
    // Around the edges between decode and prefill kernels, and between one workgroup's keys and several's.
    expect(await whereBitsDiffer(engine, [5, 32, 33, 70, 510], 32)).toEqual([]);
  });
});
