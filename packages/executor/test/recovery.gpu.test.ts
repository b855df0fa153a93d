import { encodeValues } from "@plumbline/codecs";
import { expect, onTestFinished, test, vi } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import type { WeightReader } from "../src/index.js";
import { soak } from "./support/soak.js";
import { generate, miscompiling } from "./support/tampering.js";
import { randomTokens, tinyModel } from "./support/tiny-model.js";
import { replaced, wrapGpu } from "./support/wrap-gpu.js";

const REQUEST = { prompts: [randomTokens(5)], maxTokens: 6 };

describeGpu("a model on a faulty device", () => {
  test("gives the fault-free tokens after a loss, a failed allocation, a validation error or a hang", async () => {
    for await (const { fault, doomed, expected, outcome } of soak([0, 1, 2, 3, 4, 5, 6, 7])) {
      // A failed allocation is injected as an invalid one.
      const events = [{ cause: { fault: fault === "out-of-memory" ? "validation" : fault } }];
      expect(outcome, `${fault} at ${doomed}`).toMatchObject({ streams: expected, backend: "cpu", events });
    }
  });

  test("is not taken for hung while its kernels compile, however long they take in all", async () => {
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
    onTestFinished(() => void vi.useRealTimers());
    const gpu = await wrapGpu((device) => {
      const compile = device.createComputePipelineAsync.bind(device);
      let previous: Promise<unknown> = Promise.resolve();
      replaced(device, "createComputePipelineAsync", (descriptor) => {
        const compiled = previous.then(() => compile(descriptor)).finally(() => vi.advanceTimersByTime(60_000));
        previous = compiled;
        return compiled;
      });
    });
    const outcome = await generate(tinyModel({ layers: 1 }), { ...REQUEST, gpu, check: false });
    expect(outcome).toMatchObject({ backend: "gpu", events: [] });
  });

  test("emits no token from a step in which a value turns infinite", async () => {
    const model = tinyModel({ layers: 1 });
    // From position 8 on, the embedding's scale is infinite.
    const gpu = await miscompiling(/embed/, (code) =>
      code.replace(
        /(outputs\[.*\] = )(.*);/g,
        "$1($2) * bitcast<f32>(select(0x3f800000u, 0x7f800000u, record.y >= 8u));",
      ),
    );
    const { streams } = await generate(model, { ...REQUEST, backend: "reference" });
    const events = [{ op: "step", cause: { fault: "non-finite" } }];
    expect(await generate(model, { ...REQUEST, gpu, check: false })).toMatchObject({ streams, backend: "cpu", events });
  });

  test("goes on with an f32 cache when a value overflows the f16 one", async () => {
    const plain = tinyModel({ layers: 1 });
    const read: WeightReader = async (weight, firstRow, count) =>
      weight.name === "blk.0.v.weight"
        ? encodeValues("f32", new Float32Array(count * weight.columns).fill(1e6))
        : plain.read(weight, firstRow, count);
    const model = { ...plain, read };
    const { streams } = await generate(model, { ...REQUEST, backend: "reference" });
    const outcome = await generate(model, { ...REQUEST, numerics: "fast", check: false });
    expect(outcome).toMatchObject({
      streams,
      backend: "cpu",
      events: [{ op: "step", cause: { fault: "non-finite" } }],
    });
  });

  test("splits a table that is larger than a binding, and checks each part", async () => {
    const model = tinyModel({ layers: 0, width: 256, vocabulary: 4197 });
    const gpu = await wrapGpu((device) => {
      const { maxBufferSize, maxComputeWorkgroupStorageSize } = device.limits;
      const limits = { maxBufferSize, maxComputeWorkgroupStorageSize, maxStorageBufferBindingSize: 2 ** 21 };
      replaced(device, "limits", limits as GPUSupportedLimits);
    });
    // 2,048 rows fill a binding. These tokens are on both sides of each seam.
    const request = { prompts: [[2047], [2048], [4095], [4096]], maxTokens: 3, context: 32 };
    const { streams } = await generate(model, { ...request, backend: "reference" });
    expect(await generate(model, { ...request, gpu })).toMatchObject({ streams, backend: "gpu", notices: [] });
  });
});
