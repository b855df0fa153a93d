import { describe, expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { type LoadOptions, loadModel } from "../src/index.js";
import { goldenBytes, parseSafetensors } from "./checkpoint/fixtures.js";

const BOUND = 1e-3;
const MODELS = [
  "compressed-fp8-mixed",
  "compressed-fp8-block",
  "compressed-nvfp4-moe",
  "compressed-nvfp4-moe-unnormalized",
  "transformers-fp8",
  "modelopt-fp8",
  "modelopt-nvfp4",
];

/** The greatest difference from each of the expected logits, through the prompt kernels and the decode kernels. */
async function distances(name: string, options: LoadOptions): Promise<{ logits: number; declared: number }> {
  const expected = parseSafetensors(goldenBytes(`../scaled/${name}/expected.safetensors`));
  const tokens = [...new Int32Array(expected.input_ids.bytes.buffer)];
  const settings = {
    numerics: "exact",
    threads: 2,
    context: 32,
    fallback: false,
    tokenizer: false,
    onNotice() {},
  } as const;
  const model = await loadModel(golden(`scaled/${name}`), { ...settings, ...options });
  const found: number[] = [];
  try {
    for (const chunk of [undefined, 1]) for await (const row of model.logits(tokens, { chunk })) found.push(...row);
  } finally {
    await model.dispose();
  }
  const from = (key: string): number => {
    const wanted = new Float32Array(expected[key].bytes.buffer);
    expect(found).toHaveLength(2 * wanted.length);
    return Math.max(...found.map((value, index) => Math.abs(value - wanted[index % wanted.length])));
  };
  return { logits: from("logits"), declared: from("declared") };
}

describe.each(["reference", "cpu"] as const)("FP8 and NVFP4 checkpoints on %s", (backend) => {
  test.each(MODELS)("%s has its weights' logits", async (name) => {
    const { logits, declared } = await distances(name, { backend });
    expect(logits).toBeLessThan(BOUND);
    expect(declared).toBeGreaterThan(10 * BOUND);
  });

  test.each(MODELS)("%s rounds activations as it declares", async (name) => {
    expect((await distances(name, { backend, activations: "declared" })).declared).toBeLessThan(BOUND);
  });
});

test.each([
  ["compressed-fp8-block", "fp8/g64,lm_head:f32"],
  ["modelopt-nvfp4", "nvfp4/g16,lm_head:f32"],
])("%s does the same when given %s, with the checkpoint's scales", async (name, activations) => {
  expect((await distances(name, { backend: "cpu", activations })).declared).toBeLessThan(BOUND);
});

describeGpu("FP8 and NVFP4 checkpoints on the GPU", () => {
  test.each(["compressed-fp8-mixed", "compressed-nvfp4-moe"])(
    "%s passes the load-time check, and rounds as it declares",
    async (name) => {
      expect((await distances(name, { backend: "gpu", activations: "declared" })).declared).toBeLessThan(BOUND);
    },
    300_000,
  );

  test("experts that stay on the CPU keep their own calibrated scales", async () => {
    const options = { backend: "gpu", activations: "declared", cpuExperts: 2, check: false } as const;
    expect((await distances("compressed-nvfp4-moe", options)).declared).toBeLessThan(BOUND);
  }, 300_000);
});
