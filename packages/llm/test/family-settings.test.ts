// The settings of a family that its golden leaves at one value.
import { describe, expect, test } from "vitest";
import { contents, edited, opened, refusalOf } from "./checkpoint/fixtures.js";
import { greatestDifference, logitsOf, model, quantized } from "./quantize/fixtures.js";
import { goldenJson } from "./text-sources.js";

const TOKENS = Array.from({ length: 36 }, (_, index) => (index * 37) % 280);

/** A multimodal golden with changes to its language model's config. */
function withText(family: string, changes: Record<string, unknown>): string {
  const { text_config } = goldenJson<{ text_config: object }>(`models/${family}/config.json`);
  return edited(family, { text_config: { ...text_config, ...changes } });
}

test.each(["mistral3", "lfm2_moe"])(
  "%s is written with the converter's tensors, and keeps its logits",
  async (name) => {
    const [theirs, { out }] = [model(`${name}/model.gguf`), await quantized(edited(name), { type: "bf16" })];
    expect(await contents(out)).toEqual(await contents(theirs));
    expect(greatestDifference(await logitsOf(out, TOKENS), await logitsOf(theirs, TOKENS))).toBeLessThan(1e-4);
  },
);

test.each([
  ["lfm2_moe", { norm_topk_prob: false }, /norm_topk_prob/],
  ["lfm2_moe", { routed_scaling_factor: 2 }, /routed_scaling_factor/],
])("%s with %j is not written, since llama.cpp would run another model", async (name, changes, reason) => {
  await expect(quantized(edited(name, changes), {})).rejects.toThrow(reason);
});

describe("a mistral3 config", () => {
  test("takes the defaults of the language model that it names", async () => {
    const layerOf = async (model_type: string) => {
      const source = withText("mistral3", { model_type, rope_parameters: undefined, sliding_window: undefined });
      return (await opened(source)).config.layers[0];
    };
    const [ministral, mistral] = [await layerOf("ministral3"), await layerOf("mistral")];
    expect(ministral).toMatchObject({ temperature: { scale: 0.1, length: 16384 }, rope: { base: 1e6, magnitude: 1 } });
    expect([ministral.window, mistral.window, mistral.temperature]).toEqual([undefined, 4096, undefined]);
  });

  test("is refused if that is another model", async () => {
    expect(await refusalOf(withText("mistral3", { model_type: "mistral4" }))).toMatch(/^unsupported-model.*mistral4/);
  });
});

test("LFM2's mixture has a bias on its routing only if its config says so", async () => {
  expect(await refusalOf(edited("lfm2_moe", { use_expert_bias: false }))).toMatch(/exp_probs_b\.bias is present/);
});
