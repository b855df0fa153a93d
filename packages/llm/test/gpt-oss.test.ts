import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { decodeValues } from "@plumbline/codecs";
import { isOp } from "@plumbline/ir";
import { expect, test } from "vitest";
import { buildModel } from "../src/checkpoint/build.js";
import {
  edited,
  goldenBytes,
  opened,
  parseSafetensors,
  type RawTensor,
  refusalOf,
  safetensors,
} from "./checkpoint/fixtures.js";
import { model } from "./quantize/fixtures.js";

const E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6];

function withTensors(edit: (tensors: Record<string, RawTensor>) => void, changes = {}): string {
  const tensors = parseSafetensors(goldenBytes("gpt_oss/model.safetensors"));
  edit(tensors);
  const folder = edited("gpt_oss", changes);
  writeFileSync(join(folder, "model.safetensors"), safetensors(tensors));
  return folder;
}

/** As transformers saves a fine-tune: floats, with a column for each of an expert's outputs. */
function dequantize(tensors: Record<string, RawTensor>): void {
  for (const name of Object.keys(tensors).flatMap((key) => /^(.+)_blocks$/.exec(key)?.[1] ?? [])) {
    const [codes, scales] = [tensors[`${name}_blocks`], tensors[`${name}_scales`]];
    const [experts, outputs, inputs] = [scales.shape[0], scales.shape[1], 32 * scales.shape[2]];
    const values = Float32Array.from({ length: experts * inputs * outputs }, (_, index) => {
      const [expert, input] = [Math.floor(index / (inputs * outputs)), Math.floor(index / outputs) % inputs];
      const at = (expert * outputs + (index % outputs)) * inputs + input;
      const code = codes.bytes[at >> 1] >> (4 * (at & 1));
      return (code & 8 ? -1 : 1) * E2M1[code & 7] * 2 ** (scales.bytes[at >> 5] - 127);
    });
    tensors[name] = { dtype: "F32", shape: [experts, inputs, outputs], bytes: new Uint8Array(values.buffer) };
    delete tensors[`${name}_blocks`];
    delete tensors[`${name}_scales`];
  }
}

test("experts have the converter's values from any row, in MXFP4 and as floats", async () => {
  const sources = [
    model("gpt_oss/model.gguf"),
    model("gpt_oss"),
    withTensors(dequantize, { quantization_config: undefined }),
  ];
  const [converted, ...others] = await Promise.all(
    sources.map(async (source) => {
      const { weights, read } = await opened(source);
      const experts = ["gate", "up", "down"].flatMap((part) => weights.get(`blk.1.ffn_${part}_exps.weight`) ?? []);
      const rows = await Promise.all(
        experts.map(async (weight) => decodeValues(weight.format, await read(weight, 61, 6))),
      );
      // Adding zero makes −0 into 0.
      return { format: experts[0].format, values: rows.flatMap((values) => Array.from(values, (value) => value + 0)) };
    }),
  );
  expect(others).toEqual([converted, { ...converted, format: "f32" }]);
});

test("swiglu_limit and swiglu_alpha reach the graph", async () => {
  const { nodes } = buildModel(await opened(edited("gpt_oss", { swiglu_limit: 3, swiglu_alpha: 2 }))).graph;
  expect(nodes.find((node) => isOp(node, "clamped_swiglu"))).toMatchObject({ constants: { limit: 3, alpha: 2 } });
});

test.each<[string, (tensors: Record<string, RawTensor>) => void, RegExp]>([
  [
    "no scales",
    (all) => delete all["model.layers.0.mlp.experts.down_proj_scales"],
    /^corrupt-model: .*down_proj_scales/,
  ],
  [
    "scales of another shape",
    (all) => all["model.layers.0.mlp.experts.down_proj_scales"].shape.reverse(),
    /^corrupt-model: .*down_proj_scales/,
  ],
  [
    "no bias for its experts",
    (all) => delete all["model.layers.1.mlp.experts.down_proj_bias"],
    /ffn_down_exps.bias is missing/,
  ],
  ["no sinks", (all) => delete all["model.layers.1.self_attn.sinks"], /lacks the tensor blk.1.attn_sinks/],
])("a checkpoint with %s is refused", async (_, edit, reason) => {
  expect(await refusalOf(withTensors(edit))).toMatch(reason);
});
