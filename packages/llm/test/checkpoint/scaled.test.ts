import { cpSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { divisibleInto, readValues, type Tensor } from "../../src/formats/tensor.js";
import { inspectModel, planModel } from "../../src/index.js";
import { contents, opened, parseSafetensors, type RawTensor, refusalOf, safetensors, scratch } from "./fixtures.js";

type Tensors = Record<string, RawTensor>;

const Q = "model.layers.0.self_attn.q_proj";

/** A copy of a checkpoint, with keys of its `quantization_config` replaced, or all of it removed, and tensors edited. */
function variant(name: string, changes: object | null, edit?: (tensors: Tensors) => unknown): string {
  const folder = scratch();
  cpSync(golden(`scaled/${name}`), folder, { recursive: true });
  const [config, weights] = ["config.json", "model.safetensors"].map((file) => join(folder, file));
  const json = JSON.parse(readFileSync(config, "utf8"));
  writeFileSync(
    config,
    JSON.stringify({ ...json, quantization_config: changes && { ...json.quantization_config, ...changes } }),
  );
  const tensors = parseSafetensors(readFileSync(weights));
  edit?.(tensors);
  writeFileSync(weights, safetensors(tensors));
  return folder;
}

function groups(weights: object, inputs?: object, targets = ["Linear"]): object {
  const fp8 = { type: "float", num_bits: 8, strategy: "tensor" };
  const group = { targets, weights: { ...fp8, ...weights }, input_activations: inputs && { ...fp8, ...inputs } };
  return { config_groups: { a: group, b: { targets: ["lm_head"], weights: fp8 } } };
}

describe("a quantized checkpoint", () => {
  test("shows its own formats, and takes about as many bytes as its file", async () => {
    const { tensors, bytes } = await inspectModel(golden("scaled/compressed-fp8-mixed"));
    const formats = Object.fromEntries(tensors.map(({ name, format }) => [name, format]));
    expect(formats).toMatchObject({
      "blk.0.attn_q.weight": "fp8/tensor",
      "blk.0.attn_k.weight": "f32",
      "blk.0.ffn_down.weight": "fp8/channel",
    });
    expect(bytes).toBeLessThan(1.1 * statSync(golden("scaled/compressed-fp8-mixed/model.safetensors")).size);
  });

  test("is planned with its own pipelines", async () => {
    const options = { backend: "cpu", activations: "declared", onNotice() {} } as const;
    const { plan } = await planModel(golden("scaled/compressed-fp8-block"), options);
    const nodes = plan.stages.flatMap(({ groups }) => groups.flatMap((group) => group.nodes));
    // One for each input of its only layer's matmuls, and one more for the queries, which are among the output rows.
    expect(nodes.filter(({ op }) => op === "act_quant:fp8/g64")).toHaveLength(5);
    expect(nodes.find(({ op }) => op === "linear:q")?.pipeline.steps[1].value).toMatchObject({
      stored: "fp8/block32x64",
      operand: "e4m3",
    });
  });

  test("reads any rows alike, across the edges of blocks, and widens to the same values", async () => {
    const { stored } = await opened(golden("scaled/compressed-fp8-block"));
    const up = stored.tensors.get("blk.0.ffn_up.weight") as Tensor;
    const all = await readValues(up, 0, up.rows);
    expect(await readValues(up, 31, 35)).toEqual(all.subarray(31 * up.columns, 66 * up.columns));
    const widened = divisibleInto(up, 16);
    expect([up.format, widened.format]).toEqual(["fp8_64", "f32"]);
    expect(await readValues(widened, 0, up.rows)).toEqual(all);
  });

  test("is the same from hf_quant_config.json alone, or layer by layer, or with the scales of a cache", async () => {
    const expected = await contents(golden("scaled/modelopt-nvfp4"));
    expect(await contents(variant("modelopt-nvfp4", null))).toEqual(expected);
    const modules = ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"];
    const layers = Object.fromEntries(modules.map((name) => [`model.layers.0.${name}_proj`, { quant_algo: "NVFP4" }]));
    const mixed = variant("modelopt-nvfp4", { quant_algo: "MIXED_PRECISION", quantized_layers: layers }, (tensors) => {
      tensors["model.layers.0.self_attn.k_proj.k_scale"] = tensors[`${Q}.input_scale`];
    });
    expect(await contents(mixed)).toEqual(expected);
  });

  test("takes the fp8 method with one scale a matrix", async () => {
    const folder = variant("modelopt-fp8", { quant_method: "fp8", activation_scheme: "static" });
    expect(await contents(folder)).toEqual(await contents(golden("scaled/modelopt-fp8")));
    expect((await opened(folder)).weights.get("blk.0.attn_q.weight")?.activations?.scales).toBeDefined();
  });

  test("has the same experts, stacked or apart", async () => {
    const prefix = "model.layers.0.mlp.experts";
    const stack = (tensors: Tensors, from: string, to: string): void => {
      const names = [0, 1, 2].map((expert) => `${prefix}.${expert}.down_proj.${from}`);
      const { dtype, shape } = tensors[names[0]];
      tensors[`${prefix}.down_proj${to}`] = {
        dtype,
        shape: [3, ...shape],
        bytes: Buffer.concat(names.map((name) => tensors[name].bytes)),
      };
      for (const name of names) delete tensors[name];
    };
    const folder = variant("compressed-nvfp4-moe", {}, (tensors) => {
      stack(tensors, "weight_packed", "");
      for (const part of ["weight_scale", "weight_global_scale", "input_global_scale"])
        stack(tensors, part, `_${part}`);
    });
    expect(await contents(folder)).toEqual(await contents(golden("scaled/compressed-nvfp4-moe")));
  });

  test("keeps its formats under quant, which takes only the floats", async () => {
    const { weights } = await opened(golden("scaled/transformers-fp8"), { quant: "q8_0" });
    expect(weights.get("blk.0.attn_q.weight")).toMatchObject({ format: "f32", origin: "fp8/block16x16" });
    expect(weights.get("output.weight")?.format).toBe("q8_0");
  });
});

describe("refusals name", () => {
  test.each<[string, object, RegExp]>([
    ["modelopt-fp8", { quant_method: "hqq" }, /^unsupported-model: quantization_config.quant_method is "hqq"/],
    ["modelopt-fp8", { quant_algo: "W4A16_AWQ" }, /^unsupported-model: .*quant_algo is "W4A16_AWQ"/],
    ["modelopt-fp8", { quant_algo: "MIXED_PRECISION" }, /has codes for .*quantization_config leaves out/],
    ["modelopt-fp8", { quant_algo: "NVFP4" }, /has no weight_global_scale or weight_scale_2 for/],
    ["modelopt-nvfp4", { quant_algo: "FP8" }, /"U8".*fp8\/tensor needs \d+ of F8_E4M3/],
    ["modelopt-nvfp4", { group_size: 32 }, /group_size is 32/],
    ["transformers-fp8", { scale_fmt: "ue8m0" }, /scale_fmt is "ue8m0"/],
    ["transformers-fp8", { weight_block_size: [0, 1] }, /^corrupt-model: .*weight_block_size/],
    ["transformers-fp8", { weight_block_size: [32, 32] }, /has 12 scales in .*fp8\/block32x32 needs 4/],
    ["compressed-fp8-mixed", { format: "int-quantized" }, /format is "int-quantized"/],
    ["compressed-fp8-mixed", { sparsity_config: { format: "sparse-24-bitmask" } }, /sparse-24-bitmask/],
    ["compressed-fp8-mixed", { transform_config: { config_groups: {} } }, /transform_config/],
    ["compressed-fp8-mixed", groups({ type: "int" }, {}), /config_groups.a.input_activations is/],
    ["compressed-fp8-mixed", groups({}, { symmetric: false }), /input_activations.symmetric is false/],
    ["compressed-fp8-mixed", groups({}, {}, ["re:(.*)*x"]), /could take too long to match/],
    ["compressed-fp8-mixed", groups({}, {}, ["re:["]), /expected names and regular expressions/],
  ])("the setting: %s with %j", async (name, changes, expected) => {
    expect(await refusalOf(variant(name, changes))).toMatch(expected);
  });

  test("codes that nothing describes", async () => {
    const folder = variant("modelopt-fp8", null);
    rmSync(join(folder, "hf_quant_config.json"));
    expect(await refusalOf(folder)).toMatch(/unsupported type "F8_E4M3"/);
  });

  test.each([
    ["modelopt-fp8", "weight", /a NaN in/],
    ["modelopt-fp8", "weight_scale", /a scale of NaN in/],
    ["modelopt-nvfp4", "weight_scale", /a NaN or a negative scale in/],
  ])("a NaN: in %s's %s", async (name, part, expected) => {
    const folder = variant(name, {}, (tensors) => tensors[`${Q}.${part}`].bytes.fill(0xff, 0, 4));
    await expect(contents(folder)).rejects.toThrow(expected);
  });
});
