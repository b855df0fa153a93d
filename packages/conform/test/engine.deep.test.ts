// The engine on the GPU's kernels. The interpreter fails a race, and its guard words spoil any read of a stale page.
import { expect, test } from "vitest";
import { Engine, type EngineOptions } from "../../executor/src/engine/engine.js";
import { referenceBackend } from "../../executor/src/reference/backend.js";
import { drain } from "../../executor/test/support/rig.js";
import { GREEDY, randomTokens, tinyModel } from "../../executor/test/support/tiny-model.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { DEVICES } from "./support/run.js";

const SHAPE = { vocabulary: 5, width: 8, hidden: 8, layers: 3, heads: 1, kvHeads: 1, headDim: 8 };
const { graph, read } = tinyModel({ ...SHAPE, windows: [5, 0, 5], axes: 3, adapters: 2 });

async function answers(startOnGpu: boolean, options: EngineOptions = {}): Promise<number[][]> {
  const backend = { ...interpretedSubject(DEVICES.compact).backend(), stepRows: { tokens: 40, outputs: 8 } };
  const lease = { backend, isLost: () => false, abandon() {} };
  const backends = {
    startOnGpu,
    hostName: "cpu",
    host: async () => referenceBackend,
    gpu: async () => lease,
    report() {},
  };
  const settings = { numerics: "exact", context: 512, fallback: false, watchdogMs: 2 ** 30, ...options };
  const engine = await Engine.load(backends, graph, read, settings);
  expect(engine.plan.limits.windows).toBeDefined();
  const streams = [210, 33, 3, 4, 5, 6, 7].map((length, index) => {
    const prompt = randomTokens(length, length, SHAPE.vocabulary);
    return engine.generate(prompt, {
      sampling: { ...GREEDY, temperature: 1, seed: index },
      maxTokens: 4,
      speculate: index === 0,
      adapter: index % 3,
      embeddings: [{ position: 1, rows: new Float32Array(2 * SHAPE.width).map((_, i) => Math.sin(i + index)) }],
      ropePositions: prompt.map((_, i) => [i, i >> 1, i % 3]),
    });
  });
  return (await Promise.all(streams.map((stream) => drain(stream)))).map(({ tokens }) => tokens);
}

test.each([{}, { gpuLayers: 2 }])(
  "requests with windows, embeddings, rope positions and adapters give the reference's tokens with %j",
  { timeout: 600_000 },
  async (options) => expect(await answers(true, options)).toEqual(await answers(false)),
);
