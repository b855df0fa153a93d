// The settings of a family that its golden leaves at one value.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import {
  contents,
  edited,
  goldenBytes,
  opened,
  parseSafetensors,
  type RawTensor,
  refusalOf,
  safetensors,
  saved,
} from "./checkpoint/fixtures.js";
import { greatestDifference, logitsOf, model, quantized } from "./quantize/fixtures.js";
import { goldenJson } from "./text-sources.js";

const TOKENS = Array.from({ length: 36 }, (_, index) => (index * 37) % 280);

/** A golden with changes to its language model's config. */
function withText(family: string, changes: Record<string, unknown>): string {
  const { text_config } = goldenJson<{ text_config?: object }>(`models/${family}/config.json`);
  return edited(family, text_config ? { text_config: { ...text_config, ...changes } } : changes);
}

test.each(["mistral3", "lfm2_moe", "lfm3", "muse_glimmer", "glm4_moe_lite"])(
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
  ["lfm3", { layer_types: ["conv", "conv", "full_attention", "conv", "full_attention"] }, /one kind of attention/],
  ["glm4_moe_lite", { rope_interleave: false }, /rope_interleave/],
  ["glm4_moe_lite", { rope_scaling: { rope_type: "yarn", factor: 4 } }, /yarn rope scaling/],
  ["muse_glimmer", { post_norm_eps: 1e-6 }, /post_norm_eps/],
  ["muse_glimmer", { layer_rope_theta: [0, 5e5, 5e5, 0] }, /Layer 0 has an unusual rope/],
  ["qwen4_moe", { output_gate_type: "silu" }, /output_gate_type/],
])("%s with %j is not written, since llama.cpp would run another model", async (name, changes, reason) => {
  await expect(quantized(withText(name, changes), {})).rejects.toThrow(reason);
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

test.each([
  ["lfm3", { use_attention_gate: false }, /no use for blk\.2\.attn_gate/],
  ["lfm3", { use_sandwich_norm: false }, /no use for blk\.0\.post_/],
  ["muse_glimmer", { layer_rope_theta: [1e4, 5e5, 5e5, 0] }, /layer_rope_theta/],
  ["muse_glimmer", { hidden_activation: "gelu" }, /hidden_activation/],
  ["glm4_moe_lite", { n_group: 5, topk_group: 2 }, /n_group/],
  ["glm4_moe_lite", { v_head_dim: 20 }, /v_head_dim/],
  ["qwen4_moe", { indexer_kv_heads: 2 }, /indexer_kv_heads/],
  ["qwen4_moe", { indexer_budget: 18 }, /indexer_budget/],
  ["qwen4_moe", { ple_layer_ids: [1] }, /layers\.0\.ple\.ple_embedding/],
])("%s with %j is refused", async (name, changes, reason) => {
  expect(await refusalOf(withText(name, changes))).toMatch(reason);
});

test("Muse Glimmer counts its full layers from the last, and keeps its rope in a GGUF if the first has none", async () => {
  const counted = await opened(
    withText("muse_glimmer", { num_hidden_layers: 5, layer_types: null, layer_rope_theta: null }),
  );
  expect(counted.config.layers.map(({ window, rope }) => window && rope?.base)).toEqual([
    undefined,
    5e5,
    5e5,
    5e5,
    undefined,
  ]);

  const layer_types = ["full_attention", "sliding_attention", "sliding_attention", "full_attention"];
  const source = withText("muse_glimmer", { layer_types, layer_rope_theta: [0, 5e5, 5e5, 0] });
  const { out } = await quantized(source, { type: "f32" });
  expect(greatestDifference(await logitsOf(out, TOKENS), await logitsOf(source, TOKENS))).toBeLessThan(1e-3);
});

describe("GLM-4.7-Flash", () => {
  const stored = parseSafetensors(goldenBytes("glm4_moe_lite/model.safetensors"));

  function withTensors(changes: Record<string, unknown>, tensors: Record<string, RawTensor>): string {
    const folder = edited("glm4_moe_lite", changes);
    writeFileSync(join(folder, "model.safetensors"), safetensors(tensors));
    return folder;
  }

  test("skips the layer that guesses at further tokens", async () => {
    const draft = Object.entries(stored)
      .filter(([name]) => name.includes(".layers.2."))
      .map(([name, tensor]) => [name.replace(".2.", ".3."), tensor]);
    const tensors = {
      ...stored,
      ...Object.fromEntries(draft),
      "model.layers.3.enorm.weight": stored["model.norm.weight"],
    };
    expect(await contents(withTensors({ num_nextn_predict_layers: 1 }, tensors))).toEqual(
      await contents(model("glm4_moe_lite")),
    );
    expect(await refusalOf(withTensors({}, tensors))).toMatch(/no use for blk\.3\./);
  });

  test("gives the same logits with rope_interleave off and its rotated rows in halves", async () => {
    const inHalves = (name: string, { bytes, shape, dtype }: RawTensor): RawTensor => {
      // The last 8 rows of each head turn.
      const size = name.includes("q_b_proj") ? 32 : 40;
      const rowBytes = 2 * shape[1];
      const rows = Array.from({ length: shape[0] }, (_, row) => {
        const place = (row % size) - (size - 8);
        const from = place < 0 ? row : row - place + 2 * (place % 4) + (place >> 2);
        return bytes.subarray(from * rowBytes, (from + 1) * rowBytes);
      });
      return { dtype, shape, bytes: Buffer.concat(rows) };
    };
    const tensors = Object.entries(stored).map(([name, each]) => [
      name,
      /q_b_proj|with_mqa/.test(name) ? inHalves(name, each) : each,
    ]);
    const source = withTensors({ rope_interleave: false }, Object.fromEntries(tensors));
    expect(
      greatestDifference(await logitsOf(source, TOKENS), await logitsOf(model("glm4_moe_lite"), TOKENS)),
    ).toBeLessThan(1e-3);
  });

  test("routes by sigmoid in a GGUF that does not say so, as the converter writes most", async () => {
    const bytes = goldenBytes("glm4_moe_lite/model.gguf");
    bytes.write("x", bytes.indexOf("expert_gating_func"));
    expect(await logitsOf(saved(bytes), TOKENS)).toEqual(await logitsOf(model("glm4_moe_lite/model.gguf"), TOKENS));
  });

  test("scales whole scores by YaRN's mscale_all_dim", async () => {
    const rope_scaling = { rope_type: "yarn", factor: 40, mscale: 0.5, mscale_all_dim: 0.5 };
    const [{ scale, rope }] = (await opened(edited("glm4_moe_lite", { rope_scaling }))).config.layers;
    expect([scale, rope?.magnitude]).toEqual([expect.closeTo(1.40291 / Math.sqrt(32), 5), 1]);
  });
});
