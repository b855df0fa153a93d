import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { compareModels } from "../../src/compare/index.js";
import { movesOf, recordOf } from "../../src/formats/rescaled.js";
import { readValues, type Tensor } from "../../src/formats/tensor.js";
import { opened, parseSafetensors, safetensors, scratch } from "../checkpoint/fixtures.js";
import { trained } from "../lora-fixtures.js";
import { greatestDifference, logitsOf, model, QUIET, quantized, smallLlama, TEXT } from "./fixtures.js";

const [HIDDEN, COLUMN, OUTLIER] = [64, 5, 400];

/** The small GPT-2 with a huge input to its head, as the real one has. `spread` scales how that column of the table varies. */
async function withOutlier(spread: number): Promise<string> {
  const folder = scratch();
  for (const name of ["config.json", "tokenizer.json", "tokenizer_config.json"]) {
    copyFileSync(model(`gpt2/${name}`), join(folder, name));
  }
  const floats = await opened((await quantized(model("gpt2"), { type: "f32" })).out);
  const tensors = parseSafetensors(readFileSync(model("gpt2/model.safetensors")));
  for (const [ending, name, change] of [
    ["ln_f.bias", "output_norm.bias", () => OUTLIER],
    ["wte.weight", "token_embd.weight", (value: number) => 0.2 + spread * value],
  ] as const) {
    const key = Object.keys(tensors).find((each) => each.endsWith(ending)) as string;
    const tensor = floats.stored.tensors.get(name) as Tensor;
    const values = (await readValues(tensor, 0, tensor.rows)).map((value, at) =>
      at % HIDDEN === COLUMN ? change(value) : value,
    );
    tensors[key] = { ...tensors[key], dtype: "F32", bytes: new Uint8Array(values.buffer) };
  }
  writeFileSync(join(folder, "model.safetensors"), safetensors(tensors));
  return folder;
}

/** A small Llama with one neuron this many times too large, and a tiny column for it in the down matrix. */
function withHugeNeuron(gain: number): string {
  return smallLlama({
    ...{ hidden: HIDDEN, inner: 128 },
    edit(name, values) {
      for (const [at, value] of values.entries()) {
        if (name.includes("up_proj") && Math.floor(at / HIDDEN) === COLUMN) values[at] = gain * value;
        if (name.includes("down_proj") && at % 128 === COLUMN) values[at] = value / 100;
      }
    },
  });
}

async function calibrated(source: string) {
  const result = await quantized(source, { type: "q8_0", calibration: TEXT });
  const bias = (await opened(result.out)).stored.tensors.get("output_norm.bias") as Tensor;
  return { ...result, bias: (await readValues(bias, 0, 1))[COLUMN] };
}

test("a head's huge input is moved into its weights, so that 8-bit activations keep the predictions", async () => {
  const source = await withOutlier(0.003);
  const [plain, balanced] = [await quantized(source, { type: "q8_0" }), await calibrated(source)];
  expect(balanced.bias).toBeLessThan(OUTLIER / 8);
  expect(balanced.notices).toContainEqual(expect.stringContaining("output_norm"));

  const rounding = { backend: "cpu", numerics: "fast", activations: "int8/g32" } as const;
  const { models } = await compareModels({
    base: { source, backend: "cpu", numerics: "exact" },
    models: [plain, balanced].map(({ out }) => ({ source: out, ...rounding })),
    ...{ text: TEXT, context: 64, threads: 1, ...QUIET },
  });
  expect(models[1].kl.value).toBeLessThan(models[0].kl.value / 10);
});

test("a column that tells tokens apart is left as it is, since the table is read by the first layer too", async () => {
  expect((await calibrated(await withOutlier(1))).bias).toBe(OUTLIER);
});

test("a neuron that is huge, and whose column of the down matrix is tiny, is rescaled so that it survives rounding", async () => {
  const source = withHugeNeuron(1000);
  const overrides = { "*": "q8_0", ffn_down: "q5_0" };
  const [plain, balanced] = [
    await quantized(source, { overrides }),
    await quantized(source, { maxBytes: 1e6, overrides }),
  ];
  const tokens = Array.from({ length: 32 }, (_, token) => token);
  const base = (await logitsOf(source, tokens)).flat();
  const errorOf = async (path: string): Promise<number> =>
    (await logitsOf(path, tokens)).flat().reduce((sum, logit, at) => sum + (logit - base[at]) ** 2, 0);
  expect((await errorOf(balanced.out)) / (await errorOf(plain.out))).toBeLessThan(0.1);
});

test("an adapter that was trained on the source follows the rescaling, in that file and in one made from it", async () => {
  const source = withHugeNeuron(200);
  const { adapter, merged } = trained(source, { targets: /mlp\.(up|down)_proj/ });
  const { out } = await quantized(source, { maxBytes: 1e6, overrides: { "*": "q8_0" } });
  const { metadata } = (await opened(out)).stored.text;
  expect(movesOf(metadata.string("plumbline.rescaled"))).toEqual([
    ["blk.0.ffn_down.weight", [[COLUMN, 8]], "blk.0.ffn_up.weight"],
  ]);
  const tokens = Array.from({ length: 32 }, (_, token) => token);
  const [wanted, plain] = [await logitsOf(merged, tokens), await logitsOf(source, tokens)];
  for (const path of [out, (await quantized(out, { type: "f32" })).out]) {
    const error = greatestDifference(await logitsOf(path, tokens, { lora: adapter }), wanted);
    expect(error / greatestDifference(plain, wanted)).toBeLessThan(0.05);
  }
});

test("a record gathers moves, and one with no room for them says that they are not known", () => {
  const move = ["a", [[1, 2]], "b"] as const;
  const [two, tooMany] = [recordOf(recordOf(undefined, [move]), [move]), recordOf(undefined, [move], 80)];
  expect([two, tooMany, recordOf(tooMany, []), "[[1]]"].map((record) => movesOf(record))).toEqual([
    [move, move],
    undefined,
    undefined,
    undefined,
  ]);
});
