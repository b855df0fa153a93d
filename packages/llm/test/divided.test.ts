import { describe, expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { drain, rig } from "../../executor/test/support/rig.js";
import { cramped, failing } from "../../executor/test/support/tampering.js";
import { type LoadOptions, loadModel, openGraph, planModel } from "../src/index.js";
import { EXACT_BOUND, largestDifference, measure, type Run } from "./golden-cases.js";
import { logitsOf } from "./golden-logits.js";

const run: Run = (model, options, tokens) => logitsOf(golden(`models/${model}`), options, tokens);
const MOE = golden("models/qwen3_moe");
const QUIET = { numerics: "exact", tokenizer: false, threads: 2, onNotice: () => {} } satisfies LoadOptions;

async function generate(options: LoadOptions): Promise<{ tokens: number[]; backend: string }> {
  const model = await loadModel(MOE, { ...QUIET, check: false, ...options });
  try {
    const tokens: number[] = [];
    const stream = model.generate([5], { maxTokens: 12, temperature: 0, ignoreEos: true });
    for await (const { token } of stream) tokens.push(token);
    return { tokens, backend: model.backend };
  } finally {
    await model.dispose();
  }
}

describeGpu("experts divided between the GPU and the CPU", () => {
  test.each([
    ["qwen3_moe/model.gguf", 3],
    ["qwen3_5_moe", 1],
    ["nemotron_h_moe", 8],
    ["gpt_oss", 3],
  ])(
    "%s with %i on the CPU passes the load-time check, and gives the logits of transformers",
    async (model, cpuExperts) => {
      const notices: string[] = [];
      const options: LoadOptions = {
        backend: "gpu",
        numerics: "exact",
        cpuExperts,
        check: true,
        onNotice: (line) => notices.push(line),
      };
      const expected = `${model.split("/")[0]}/expected.safetensors`;
      for (const [path, rows] of Object.entries(await measure(run, { model, expected }, options, largestDifference))) {
        expect(Math.max(...rows), path).toBeLessThanOrEqual(EXACT_BOUND);
      }
      expect(notices).toEqual([expect.stringMatching(/^Running on the GPU/)]);
    },
  );

  test("each side plans for its own experts' weights alone", async () => {
    const plan = (cpuExperts: number) => planModel(MOE, { ...QUIET, backend: "gpu", cpuExperts });
    const [whole, one, three] = await Promise.all([0, 1, 3].map(plan));
    expect(whole.plan.offloaded).toBeUndefined();
    expect(three.plan.offloaded?.backend).toBe("cpu");
    expect(three.memory.cpuWeights).toBe(3 * (whole.memory.weights - one.memory.weights));
    expect(three.memory.cpuWeights).toBe(whole.memory.weights - three.memory.weights);
    expect(three.memory.cpuWeights).toBeGreaterThan(0);
  });

  test("by default, a GPU that is too small gives up experts and no layer", async () => {
    const options = { backend: "gpu", context: 32 } as const;
    // The whole model takes 1.7 MB with the kernels' scratch memory, and its experts 0.4 MB.
    const gpu = await cramped(1.55e6);
    const notices: string[] = [];
    const found = await generate({ ...options, gpu, onNotice: (line) => notices.push(line) });
    expect(found).toEqual({ ...(await generate({ backend: "reference" })), backend: "gpu" });
    expect(notices.slice(1)).toEqual([expect.stringMatching(/does not fit.*\(cpuExperts: \d\)\.$/)]);
  });

  test("a device lost in mid-stream lands the whole model on the CPU, with the same tokens", async () => {
    const { tokens } = await generate({ backend: "reference" });
    const healthy = await failing();
    expect(await generate({ backend: "gpu", gpu: healthy.gpu, cpuExperts: 3 })).toEqual({ tokens, backend: "gpu" });
    const { gpu } = await failing("lost", healthy.chances.lost - 41);
    const events: unknown[] = [];
    const onFallback = (event: unknown): void => void events.push(event);
    expect(await generate({ backend: "gpu", gpu, cpuExperts: 3, onFallback })).toEqual({ tokens, backend: "cpu" });
    expect(events).toMatchObject([{ op: "step", cause: { fault: "lost" } }]);
  });
});

describeGpu("layers divided between the CPU and the GPU", () => {
  test.each([
    ["gemma3", { gpuLayers: 1 }],
    ["qwen3_5_moe", { gpuLayers: 1, cpuExperts: 2 }],
  ])("%s with %j gives the logits of transformers", async (model, split) => {
    const options: LoadOptions = { backend: "gpu", numerics: "exact", fallback: false, check: false, ...split };
    const expected = `${model}/expected.safetensors`;
    for (const [path, rows] of Object.entries(await measure(run, { model, expected }, options, largestDifference))) {
      expect(Math.max(...rows), path).toBeLessThanOrEqual(EXACT_BOUND);
    }
  });
});

describe("cpuExperts", () => {
  test.each([
    ["qwen3_moe", 3],
    ["qwen3_5_moe", 1],
    ["nemotron_h_moe", 8],
  ])("gives the tokens of the whole of %s with %i, on two reference backends", async (name, cpuExperts) => {
    const { graph, read, close } = await openGraph(golden(`models/${name}`));
    const rigs = await Promise.all([0, cpuExperts].map((count) => rig({ model: { graph, read }, cpuExperts: count })));
    const [whole, split] = await Promise.all(
      rigs.map(({ engine }) => drain(engine.generate([5, 6, 7], { maxTokens: 4 }))),
    );
    await close();
    expect(split).toEqual(whole);
    expect(rigs.map(({ cpu }) => cpu.steps.length > 0)).toEqual([false, true]);
  });

  test("changes nothing without a GPU", async () => {
    expect(await generate({ backend: "cpu", cpuExperts: 3 })).toEqual(await generate({ backend: "cpu" }));
  });

  test.each([
    ["qwen3_moe", 99, /cpuExperts is 99.*0 to \d+/],
    ["qwen3", 1, /no experts/],
  ])("is refused for %s if it is %i", (model, cpuExperts, message) =>
    expect(loadModel(golden(`models/${model}`), { ...QUIET, backend: "cpu", cpuExperts })).rejects.toThrow(message),
  );
});
