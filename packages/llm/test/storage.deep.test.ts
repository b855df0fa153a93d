import { describe, expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { type LoadOptions, planModel } from "../src/index.js";
import { divergence, measure, type Run } from "./golden-cases.js";
import { logitsOf } from "./golden-logits.js";

const run: Run = (model, options, tokens) => logitsOf(golden(`models/${model}`), options, tokens);

/** The mean KL divergence from transformers' logits, whole and token by token, after a load-time check with no remark. */
async function divergences(model: string, options: LoadOptions): Promise<number[]> {
  const notices: string[] = [];
  const settings = {
    ...options,
    numerics: "exact",
    check: true,
    onNotice: (line) => notices.push(line),
  } satisfies LoadOptions;
  const paths = await measure(run, { model, expected: `${model}/expected.safetensors` }, settings, divergence);
  expect(notices).toEqual([expect.stringMatching(/^Running on/)]);
  return Object.values(paths).map((rows) => rows.reduce((sum, row) => sum + row) / rows.length);
}

/** A format costs the same on every backend, however the prompt is cut, though single values round apart. */
async function expectReferenceCost(model: string, options: LoadOptions): Promise<void> {
  const [reference] = await divergences(model, { ...options, backend: "reference" });
  for (const found of await divergences(model, options)) expect(found / reference).toBeCloseTo(1, 0);
}

function formatTests(backend: LoadOptions["backend"]): void {
  test.each(["q8_0", "fp8"] as const)("a %s cache loses what the reference's does", (kv) =>
    expectReferenceCost("qwen3", { backend, kv }),
  );

  test.each([
    ["bf16", "nemotron_h"],
    ["fp8", "qwen3_5"],
  ] as const)("a %s state of %s loses what the reference's does", (state, model) =>
    expectReferenceCost(model, { backend, state }),
  );
}

describe("on the CPU", () => formatTests("cpu"));
describeGpu("on the GPU", () => formatTests("gpu"));

test("a state's loss goes with the square of its format's spacing", async () => {
  const lossIn = async (state: LoadOptions["state"]): Promise<number> =>
    (await divergences("qwen3_5", { backend: "cpu", state }))[0];
  const [f16, bf16, fp8] = [await lossIn("f16"), await lossIn("bf16"), await lossIn("fp8")];
  // Three bits of mantissa fewer, and then four; to the nearest bit.
  expect([bf16 / f16, fp8 / bf16].map((ratio) => Math.round(Math.log2(ratio) / 2))).toEqual([3, 4]);
});

async function memoryOf(model: string, options: LoadOptions): Promise<Record<string, number>> {
  return (await planModel(golden(`models/${model}`), { backend: "cpu", onNotice: () => {}, ...options })).memory;
}

test("the plan counts a cache's codes and scales", async () => {
  const kinds = ["f32", "f16", "q8_0", "fp8"] as const;
  const sizes = await Promise.all(kinds.map(async (kv) => (await memoryOf("qwen3", { kv })).cache));
  // Bytes for a head of 32 values.
  expect(sizes.map((bytes) => (128 * bytes) / sizes[0])).toEqual([128, 64, 36, 36]);
});

test("the plan counts a state in its format", async () => {
  const kinds = ["f32", "f16", "bf16", "fp8"] as const;
  const [f32, f16, bf16, fp8] = await Promise.all(
    kinds.map(async (state) => (await memoryOf("qwen3_5", { state })).state),
  );
  expect(bf16).toBe(f16);
  // Words are whole, and an fp8 column has a scale.
  expect(f16 / f32).toBeCloseTo(0.53, 1);
  expect(fp8 / f32).toBeCloseTo(0.3, 1);
});

test.each(["f16", "fp8"] as const)("a %s state gives the same bits however a prompt is cut", async (state) => {
  const tokens = Array.from({ length: 40 }, (_, index) => (7 * index) % 50);
  const { byPath } = await run("nemotron_h", { backend: "reference", numerics: "exact", state }, tokens);
  expect(byPath["token by token"]).toEqual(byPath["whole prompt"]);
});
