import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { encodeValues } from "@plumbline/codecs";
import { describe, expect, test } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { readValues, type Tensor } from "../../src/formats/tensor.js";
import { inspectModel } from "../../src/index.js";
import {
  contents,
  edited,
  goldenBytes,
  opened,
  parseSafetensors,
  type RawTensor,
  refusalOf,
  safetensors,
} from "./fixtures.js";

type Tensors = Record<string, RawTensor>;
type Cell = (row: number, column: number) => number;

const DOWN = "model.layers.0.mlp.down_proj";
const [ROWS, COLUMNS] = [128, 256];

/** A golden with keys of its settings replaced, and tensors edited. */
function variant(tool: string, changes: object, edit?: (tensors: Tensors) => unknown): string {
  const key = tool === "mlx" ? "quantization" : "quantization_config";
  const config = JSON.parse(goldenBytes(`llama-${tool}/config.json`).toString());
  const folder = edited(`llama-${tool}`, { [key]: { ...config[key], ...changes } });
  const path = join(folder, "model.safetensors");
  const tensors = parseSafetensors(readFileSync(path));
  edit?.(tensors);
  writeFileSync(path, safetensors(tensors));
  return folder;
}

function compressed(weights: object, more = {}): object {
  const usual = { type: "int", num_bits: 4, strategy: "group", group_size: 64 };
  return { config_groups: { only: { targets: ["Linear"], weights: { ...usual, ...weights }, ...more } } };
}

/** A matrix's items packed into words, bit by bit, along its rows or down its columns. */
function words(height: number, width: number, bits: number, way: "along" | "down", cell: Cell): RawTensor {
  const shape = way === "along" ? [height, (width * bits) / 32] : [(height * bits) / 32, width];
  const packed = new Int32Array(shape[0] * shape[1]);
  for (let at = 0; at < height * width * bits; at++) {
    const [row, column, bit] = [Math.floor(at / bits / width), Math.floor(at / bits) % width, at % bits];
    const place = (way === "along" ? column : row) * bits + bit;
    const word = way === "along" ? row * shape[1] + (place >> 5) : (place >> 5) * width + column;
    packed[word] |= ((cell(row, column) >> bit) & 1) << (place & 31);
  }
  return { dtype: "I32", shape, bytes: new Uint8Array(packed.buffer) };
}

function halves(height: number, width: number, cell: Cell): RawTensor {
  const values = Float32Array.from({ length: height * width }, (_, at) => cell(Math.floor(at / width), at % width));
  return { dtype: "F16", shape: [height, width], bytes: encodeValues("f16", values) };
}

const flipped =
  (cell: Cell): Cell =>
  (row, column) =>
    cell(column, row);

describe("other sizes than the goldens'", () => {
  test.each<[string, number, number, string]>([
    ["gptq", 3, 32, "int3z_f16_32"],
    ["gptq", 8, -1, "int8z_f16_128"],
    ["gptq", 4, 16, "f32"],
    ["gptq_v2", 2, 96, "int2z_f16_32"],
    ["awq", 4, 128, "int4z_f16_128"],
    ["ct-int4", 4, 32, "int4z_f16_32"],
    ["ct-int4", 8, -1, "int8z_f16_128"],
    ["mlx", 6, 32, "int6b_f16_32"],
    ["mlx", 8, 128, "int8b_f16_128"],
  ])("%s of %i bits in groups of %i is read as %s", async (tool, bits, size, format) => {
    const group = size < 0 ? COLUMNS : size;
    const groups = Math.ceil(COLUMNS / group);
    const code: Cell = (row, column) => (((row + 3) * (column + 5) * 37) >> 2) % 2 ** bits;
    const zero: Cell = (row, index) => (5 * row + 3 * index) % 2 ** bits;
    const scale: Cell = (row, index) => (row - 3 * index + 0.5) / 64;
    const awqOrder =
      (cell: Cell): Cell =>
      (input, place) =>
        cell((place & ~7) + [0, 2, 4, 6, 1, 3, 5, 7][place & 7], input);
    const gptq = (less: number) => (): [object, Tensors] => [
      { bits, group_size: size, checkpoint_format: tool },
      {
        qweight: words(COLUMNS, ROWS, bits, "down", flipped(code)),
        qzeros: words(groups, ROWS, bits, "along", (index, row) => zero(row, index) - less),
        scales: halves(groups, ROWS, flipped(scale)),
      },
    ];
    const writers: Record<string, () => [object, Tensors]> = {
      gptq: gptq(1),
      gptq_v2: gptq(0),
      awq: () => [
        { group_size: size },
        {
          qweight: words(COLUMNS, ROWS, bits, "along", awqOrder(code)),
          qzeros: words(groups, ROWS, bits, "along", awqOrder(zero)),
          scales: halves(groups, ROWS, flipped(scale)),
        },
      ],
      "ct-int4": () => [
        compressed({ num_bits: bits, group_size: size, strategy: size < 0 ? "channel" : "group", symmetric: false }),
        {
          weight_packed: words(ROWS, COLUMNS, bits, "along", code),
          weight_zero_point: words(ROWS, groups, bits, "down", zero),
          weight_scale: halves(ROWS, groups, scale),
        },
      ],
      mlx: () => [
        { [DOWN]: { bits, group_size: size } },
        {
          weight: { ...words(ROWS, COLUMNS, bits, "along", code), dtype: "U32" },
          scales: halves(ROWS, groups, scale),
          biases: halves(ROWS, groups, (row, index) => -zero(row, index)),
        },
      ],
    };
    const [changes, parts] = writers[tool]();
    const folder = variant(tool.replace("_v2", ""), changes, (tensors) => {
      for (const name of Object.keys(tensors)) if (name.includes(".layers.")) delete tensors[name];
      for (const [part, tensor] of Object.entries(parts)) tensors[`${DOWN}.${part}`] = tensor;
    });

    const down = (await opened(folder)).stored.tensors.get("blk.0.ffn_down.weight") as Tensor;
    expect(down).toMatchObject({ format, origin: `int${bits}/g${group}`, rows: ROWS, columns: COLUMNS });
    const [first, count] = [5, 14];
    const expected = Float32Array.from({ length: count * COLUMNS }, (_, at) => {
      const [row, column] = [first + Math.floor(at / COLUMNS), at % COLUMNS];
      const [s, z] = [scale, zero].map((cell) => cell(row, Math.floor(column / group)));
      return tool === "mlx" ? s * code(row, column) - z : s * (code(row, column) - z);
    });
    const found = await readValues(down, first, count);
    expect(found.length).toBe(expected.length);
    expect(found.findIndex((value, at) => value !== expected[at])).toBe(-1);
  });
});

test.each(["gptq", "awq", "ct-int4", "mlx"])("%s shows its format, and takes about its file's bytes", async (tool) => {
  const { tensors, bytes } = await inspectModel(golden(`models/llama-${tool}`));
  expect(tensors.find(({ name }) => name === "blk.0.attn_q.weight")?.format).toBe("int4/g64");
  expect(bytes).toBeLessThan(1.02 * goldenBytes(`llama-${tool}/model.safetensors`).length);
});

test("an activation order that leaves the groups in place is the same model", async () => {
  const same = async (tool: string, changes: object): Promise<void> =>
    expect(await contents(variant(tool, changes))).toEqual(await contents(golden(`models/llama-${tool}`)));
  await same("gptq", { desc_act: true, static_groups: true });
  await same("ct-int4", compressed({ actorder: "weight" }));
});

test("the biases that AutoGPTQ adds are taken", async () => {
  const folder = variant("gptq", {}, (tensors) => {
    tensors[`${DOWN}.bias`] = { ...halves(1, ROWS, () => 0), shape: [ROWS] };
  });
  expect((await opened(folder)).weights.has("blk.0.ffn_down.bias")).toBe(true);
});

test("MLX's stacked experts are the same as separate ones", async () => {
  const experts = /^(.+\.mlp)\.experts\./;
  const config = JSON.parse(goldenBytes("qwen3_moe/config.json").toString());
  const count: number = config.num_experts ?? config.num_local_experts;
  const partsOf = (first: number, rows: number, lead: number[]): Tensors => {
    const shaped = (tensor: RawTensor): RawTensor => ({ ...tensor, shape: [...lead, 8, tensor.shape[1]] });
    return {
      weight: { ...shaped(words(rows, 32, 4, "along", (row, column) => (first + row) * column)), dtype: "U32" },
      scales: shaped(halves(rows, 1, (row) => first + row)),
      biases: shaped(halves(rows, 1, (row) => -first - row)),
    };
  };
  const downOf = async (modules: Record<string, Tensors>): Promise<string> => {
    const folder = edited("qwen3_moe", { quantization: { bits: 4, group_size: 32 } });
    const all = Object.entries(parseSafetensors(goldenBytes("qwen3_moe/model.safetensors")));
    const added = Object.entries(modules).flatMap(([module, parts]) =>
      Object.entries(parts).map(([part, tensor]) => [`model.layers.0.mlp.${module}.down_proj.${part}`, tensor]),
    );
    writeFileSync(
      join(folder, "model.safetensors"),
      safetensors(Object.fromEntries([...all.filter(([name]) => !experts.test(name)), ...added])),
    );
    return (await contents(folder))["blk.0.ffn_down_exps.weight"];
  };
  const apart = Array.from({ length: count }, (_, expert) => [`experts.${expert}`, partsOf(8 * expert, 8, [])]);
  const stacked = await downOf({ switch_mlp: partsOf(0, 8 * count, [count]) });
  expect(stacked).toBeTypeOf("string");
  expect(stacked).toBe(await downOf(Object.fromEntries(apart)));
});

describe("refusals name", () => {
  test.each<[string, object, RegExp]>([
    ["gptq", { desc_act: true }, /^unsupported-model: quantization_config.desc_act is true.*activation order/],
    ["gptq", { checkpoint_format: "marlin" }, /checkpoint_format is "marlin"/],
    ["gptq", { dynamic: { "+:.*down.*": { bits: 8 } } }, /dynamic is/],
    ["gptq", { rotation: "hadamard" }, /rotation is "hadamard"/],
    ["gptq", { group_size: 32 }, /^corrupt-model: .*scales.*4 bits in groups of 32/],
    ["gptq", { bits: 8 }, /^corrupt-model: .*8 bits in groups of 64/],
    ["awq", { version: "gemv" }, /version is "gemv"/],
    ["awq", { zero_point: false }, /zero_point is false/],
    ["ct-int4", compressed({ actorder: "group" }), /actorder is "group".*activation order/],
    ["ct-int4", compressed({ symmetric: false }), /has no weight_zero_point/],
    ["ct-int4", compressed({}, { input_activations: { type: "int" } }), /input_activations is/],
    ["ct-int4", { quant_method: "fp8" }, /has integer codes in .*does not describe/],
    ["mlx", { mode: "mxfp4" }, /quantization.mode is "mxfp4"/],
    ["mlx", { bits: 3 }, /3-bit codes do not fill/],
  ])("the setting: %s with %j", async (tool, changes, expected) => {
    expect(await refusalOf(variant(tool, changes))).toMatch(expected);
  });

  test("an activation order that only the tensors show", async () => {
    const gptq = variant("gptq", {}, (tensors) => tensors[`${DOWN}.g_idx`].bytes.fill(1, 0, 1));
    await expect(contents(gptq)).rejects.toThrow(/down_proj.g_idx.*activation order/);
    const other = variant("ct-int4", {}, (tensors) => {
      tensors[`${DOWN}.weight_g_idx`] = words(1, COLUMNS, 32, "along", () => 0);
    });
    expect(await refusalOf(other)).toMatch(/weight_g_idx.*activation order/);
  });

  test("a convolution that MLX has turned", async () => {
    const folder = variant("mlx", {}, (tensors) => {
      tensors["model.layers.0.linear_attn.conv1d.weight"] = { ...halves(8, 4, () => 1), shape: [8, 4, 1] };
    });
    expect(await refusalOf(folder)).toMatch(/conv1d.weight.*as MLX rearranges it/);
  });
});
