import { beforeAll, expect, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { Executor, type FallbackEvent } from "../src/index.js";
import { drain } from "./support/rig.js";
import { randomTokens, tinyModel } from "./support/tiny-model.js";
import { replaced, wrapGpu } from "./support/wrap-gpu.js";

const { graph, read } = tinyModel({ layers: 1 });
/** The first stream crosses into a second page as it goes. */
const prompts = [randomTokens(28), randomTokens(5, 2)];

interface Outcome {
  readonly streams: number[][];
  readonly backend: string;
  readonly events: FallbackEvent[];
}

async function generate(gpu?: GPU, onToken?: (count: number) => void): Promise<Outcome> {
  const events: FallbackEvent[] = [];
  const onFallback = (event: FallbackEvent): unknown => events.push(event);
  const executor = await Executor.create({ backend: gpu ? "gpu" : "reference", gpu, onFallback, onNotice: () => {} });
  const engine = await executor.load(graph, read, { numerics: "exact", context: 128, threads: 1 });
  const results = await Promise.all(
    prompts.map((prompt) => drain(engine.generate(prompt, { maxTokens: 20 }), onToken)),
  );
  const { backend } = engine;
  await executor.dispose();
  return { streams: results.map((result) => result.tokens), backend, events };
}

/** Calls `act` in place of the creation of each buffer. */
function onAllocation(
  act: (create: GPUDevice["createBuffer"], descriptor: GPUBufferDescriptor, device: GPUDevice) => GPUBuffer,
): Promise<GPU> {
  return wrapGpu((device) => {
    const create = device.createBuffer.bind(device);
    replaced(device, "createBuffer", (descriptor) => act(create, descriptor, device));
  });
}

describeGpu("a model on a failing device", () => {
  let streams: number[][];
  beforeAll(async () => {
    ({ streams } = await generate());
  });

  test("is answered by the CPU whichever allocation fails", async () => {
    for (let doomed = 0; ; doomed++) {
      let count = 0;
      // A buffer with no usage is invalid and raises a scoped error, as one that does not fit does.
      const gpu = await onAllocation((create, wanted) => create(count++ === doomed ? { ...wanted, usage: 0 } : wanted));
      const outcome = await generate(gpu);
      if (count <= doomed) {
        expect(doomed).toBeGreaterThan(5);
        expect(outcome).toEqual({ streams, backend: "gpu", events: [] });
        return;
      }
      expect(outcome, `allocation ${doomed}`).toMatchObject({ streams, backend: "cpu", events: [{ kind: "backend" }] });
    }
  });

  test.each(["during the prompt", "after token 5", "during a read-back"])("outlives its loss %s", async (when) => {
    let device: GPUDevice;
    let readbacks = 0;
    const gpu = await onAllocation((create, descriptor, owner) => {
      device = owner;
      const buffer = create(descriptor);
      const map = buffer.mapAsync.bind(buffer);
      return replaced(buffer, "mapAsync", (...range) => {
        if (when === "during the prompt") device.destroy();
        const mapping = map(...range);
        if (when === "during a read-back" && ++readbacks === 12) device.destroy();
        return mapping;
      });
    });
    const outcome = await generate(gpu, (count) => {
      if (when === "after token 5" && count === 5) device.destroy();
    });
    expect(outcome).toMatchObject({ streams, backend: "cpu", events: [{ cause: { fault: "lost" } }] });
  });
});
