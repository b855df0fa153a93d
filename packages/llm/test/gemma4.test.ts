import { isOp } from "@plumbline/ir";
import { expect, test } from "vitest";
import { buildModel, unpacked } from "../src/checkpoint/build.js";
import type { Tensor } from "../src/formats/tensor.js";
import { ropeOf } from "../src/models/parts/rope.js";
import { readText } from "../src/text/read.js";
import { edited, opened, refusalOf } from "./checkpoint/fixtures.js";
import { model, quantized, TEXT } from "./quantize/fixtures.js";
import { goldenJson } from "./text-sources.js";

/** A golden with changes to its language model's config. */
function changed(name: string, changes: Record<string, unknown>, top: Record<string, unknown> = {}): string {
  const { text_config } = goldenJson(`models/${name}/config.json`);
  return edited(name, { ...top, text_config: { ...(text_config as object), ...changes } });
}

async function configOf(source: string): Promise<unknown> {
  return (await opened(source)).config;
}

test("the last layers read the latest cache of their own kind, and a windowed cache keeps only its window", async () => {
  const { nodes } = buildModel(await opened(model("gemma4"))).graph;
  expect(nodes.filter((node) => isOp(node, "kv_write")).map(({ keep }) => keep)).toEqual([12, 12, undefined]);
  const caches = nodes.filter((node) => isOp(node, "paged_attention")).map(({ inputs }) => inputs[1]);
  expect(caches).toEqual([0, 1, 2, 1, 1, 2].map((layer) => `blk.${layer}.kv_write`));
});

test.each<[string, Record<string, unknown>, Record<string, unknown>?]>([
  [
    "per_layer_config",
    {
      global_head_dim: undefined,
      num_global_key_value_heads: undefined,
      per_layer_config: { "02": { head_dim: 32, num_key_value_heads: 1 } },
    },
  ],
  ["no ropes", { rope_parameters: undefined }],
  ["a last layer that is said to slide", { layer_types: Array(3).fill("sliding_attention") }],
  ["the 12B model's type and defaults", { hidden_size_per_layer_input: undefined }, { model_type: "gemma4_unified" }],
])("a config with %s is the same model", async (_, changes, top) => {
  expect(await configOf(changed("gemma4_moe", changes, top))).toEqual(await configOf(model("gemma4_moe")));
});

test("num_global_key_value_heads counts only with attention_k_eq_v", async () => {
  expect(await configOf(changed("gemma4", { num_global_key_value_heads: 2 }))).toEqual(await configOf(model("gemma4")));
});

test("proportional rope turns the first pairs at a whole head's frequencies, over its factor", async () => {
  const full_attention = { rope_type: "proportional", partial_rotary_factor: 0.2, rope_theta: 65_536, factor: 2 };
  const { config } = await opened(
    changed("gemma4", { rope_parameters: { full_attention, sliding_attention: { rope_theta: 9 } } }),
  );
  const { rope } = config.layers[2];
  const expected = [0.5, 0.25, 0.125, ...Array(13).fill(0)];
  expect(rope && ropeOf(rope).frequencies).toEqual(expected.map((frequency) => expect.closeTo(frequency, 20)));
});

test.each([
  [{ use_bidirectional_attention: "all" }, /^unsupported-model: use_bidirectional_attention is "all"/],
  [{ hidden_activation: "silu" }, /^unsupported-model: hidden_activation/],
  [{ attn_logit_softcapping: 50 }, /^unsupported-model: attn_logit_softcapping/],
  [
    { per_layer_config: { 2: { head_dim: 32, sliding_window: 4 } } },
    /^unsupported-model: per_layer_config.2.sliding_window/,
  ],
  [
    { rope_parameters: { sliding_attention: { rope_type: "dynamic" } } },
    /^unsupported-model: rope_parameters.sliding_attention.rope_type/,
  ],
  [{ num_kv_shared_layers: 4 }, /^corrupt-model: num_kv_shared_layers is 4/],
  [{ attention_k_eq_v: true }, /no use for blk.2.attn_v.weight/],
  [{ hidden_size_per_layer_input: 0 }, /no use for .*(per_layer|inp_gate)/],
  [{ hidden_size_per_layer_input: 8 }, /^corrupt-model: per_layer_model_proj.weight is 96×64/],
])("%j is refused", async (changes, reason) => {
  expect(await refusalOf(changed("gemma4", changes))).toMatch(reason);
});

test("a full layer whose rope is not proportional cannot be written for llama.cpp", async () => {
  const rope_parameters = { full_attention: { rope_theta: 9 }, sliding_attention: { rope_theta: 9 } };
  await expect(quantized(changed("gemma4", { rope_parameters }), {})).rejects.toThrow(/no proportional rope/);
});

test("a table of the layers' inputs that outgrows a WebAssembly memory is cut between layers", async () => {
  const { stored } = await opened(model("gemma4"));
  const table = stored.tensors.get("per_layer_token_embd.weight") as Tensor;
  const parts = unpacked({ ...table, rows: 2 ** 25 + 1 }, stored);
  expect(parts.map(({ columns }) => columns)).toEqual([32, 32, 32]);
  const rows = [3, 4].flatMap((row) =>
    parts.map(async (part) => (await part.read(3, 2)).subarray(64 * (row - 3), 64 * (row - 2))),
  );
  expect(Buffer.concat(await Promise.all(rows))).toEqual(Buffer.from(await table.read(3, 2)));

  const weights = new Map((await opened(model("gemma4"))).weights);
  for (const part of parts) weights.set(part.name, part);
  const { nodes } = buildModel({ ...stored, weights }).graph;
  expect(nodes.filter((node) => isOp(node, "concat")).map(({ seam }) => seam)).toEqual([32, 64]);
});

test("calibration passes over the keys and values of layers that share a cache", async () => {
  const { calibrationTokens } = await quantized(model("gemma4"), {
    type: "q4_0",
    calibration: TEXT,
    calibrationTokens: 16,
  });
  expect(calibrationTokens).toBe(16);
});

test("a GGUF's markers are special tokens, as in the folder, whatever type the converter gave them", async () => {
  const [folder, file] = await Promise.all(
    ["gemma4", "gemma4/model.gguf"].map(async (path) => {
      const { tokenizer } = await readText((await opened(model(path))).text, true);
      return tokenizer?.added.filter(({ special }) => special).map(({ content }) => content);
    }),
  );
  expect(file).toEqual(folder);
  expect(file).toContain("<|turn>");
});
