import { readFileSync } from "node:fs";
import { decodeValues, encodeValues } from "@plumbline/codecs";
import { Executor } from "@plumbline/executor";
import { hasTrait } from "@plumbline/ir";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { unpacked } from "../../src/checkpoint/build.js";
import { compareModels } from "../../src/compare/index.js";
import type { Tensor } from "../../src/formats/tensor.js";
import { type Formats, fits, isMatrix } from "../../src/quantize/assign.js";
import { type Batch, emphasisOf, samplesOf } from "../../src/quantize/batches.js";
import { Encoders } from "../../src/quantize/encoders.js";
import { readImatrix } from "../../src/quantize/imatrix.js";
import { roundedByLayers } from "../../src/quantize/rounding.js";
import { Trials } from "../../src/quantize/trials.js";
import { opened } from "../checkpoint/fixtures.js";
import { greatestDifference, model, QUIET, quantized, smallLlama, TEXT } from "./fixtures.js";

const FAMILIES = ["gemma4", "qwen3_5_moe", "glm4_moe_lite", "qwen4_moe"];

describe("rounding a layer at a time", () => {
  // Shared caches and a table for each layer; states and experts; matrices for each head; n-grams and streams.
  test.each(FAMILIES)("gives %s the values of a whole run, and brings it nearer to its base", async (family) => {
    const checkpoint = await opened(model(`${family}/model.gguf`));
    const [executor, encoders] = [Executor.cpuOnly(QUIET), new Encoders(1)];
    onTestFinished(() => encoders.close());
    const trials = new Trials(checkpoint, executor, { threads: 1 });
    const passages = [0, 1, 2, 3].map((seed) => Array.from({ length: 32 }, (_, at) => (at * at + 7 * seed) % 24));
    const matrices = [...checkpoint.stored.tensors.values()].filter((each) => isMatrix(each) && fits(each, "q5_0"));
    const formats: Formats = new Map(matrices.map(({ name }) => [name, "q5_0"]));
    const runs = vi.spyOn(trials, "values");
    const { rounded } = await roundedByLayers(trials, encoders, passages, formats);
    const multiplied = trials.graph.nodes.filter((node) => hasTrait(node, "matmul")).map(({ weight }) => weight.name);
    expect(multiplied.filter((name) => formats.has(name) && !rounded.has(name))).toEqual([]);

    const [[name, byLayers]] = await runs.mock.results[runs.mock.results.length - 1].value;
    const whole = await trials.run({ outputs: [name] }, async (engine) => {
      const rows: number[] = [];
      for await (const { values } of engine.evaluate(passages[3], { read: [name] })) rows.push(...values[name]);
      return rows;
    });
    expect(greatestDifference([[...byLayers.slice(-whole.length)]], [whole])).toBeLessThan(1e-4);

    const logitsWith = (tensors: readonly Tensor[]): Promise<number[]> =>
      trials.run({ changed: tensors.flatMap((each) => unpacked(each, checkpoint.stored)) }, async (engine) => {
        const logits: number[] = [];
        for await (const { values } of engine.evaluate(passages[0])) logits.push(...values.logits);
        return logits;
      });
    const base = await logitsWith([]);
    // The median, since a row whose routing flips has an error of another order.
    const errorWith = async (tensors: readonly Tensor[]): Promise<number> =>
      (await logitsWith(tensors)).map((logit, at) => (logit - base[at]) ** 2).sort((a, b) => a - b)[base.length >> 1];
    const plain = matrices.filter(({ name }) => rounded.has(name)).map((each) => encoders.encoded(each, "q5_0"));
    expect(await errorWith([...rounded.values()])).toBeLessThan(await errorWith(plain));
  });

  test("a passage's first token counts as a quarter of it, for each expert that it is routed to", () => {
    const emphasis = emphasisOf([Array(8).fill(1)]).subarray(0, 2);
    const node = {
      op: "expert_down",
      inputs: ["x", "routes"],
      experts: 2,
      used: 2,
      perRoute: true,
      weight: { columns: 1 },
    };
    const values = new Map([
      ["x", Float32Array.of(10, 11, 20, 21)],
      ["routes", Float32Array.of(1, 0, 0.5, 0.5, 0, 1, 0.5, 0.5)],
    ]);
    const samples = [...samplesOf(node as unknown as Batch["node"], values, emphasis)];
    expect(samples.map((each) => [...each.inputs, ...(each.emphasis ?? [])])).toEqual([
      [11, 20, 2, 1],
      [10, 21, 2, 1],
    ]);
  });

  test("names the place of a value that is too large", async () => {
    const source = smallLlama({
      ...{ hidden: 32, inner: 64 },
      edit: (name, values) => name.includes("up_proj") && values.fill(1e12, 3 * 32 + 7, 3 * 32 + 8),
    });
    await expect(quantized(source, { maxBytes: 1e6, overrides: { "*": "q4_0" } })).rejects.toThrow(
      "blk.0.ffn_up.weight cannot be stored as q4_0, at row 3, column 7",
    );
  });

  test("writes the same bytes on any number of threads, and its progress only rises", async () => {
    const seen: number[] = [];
    const options = { type: "q4_0", calibration: TEXT, calibrationTokens: 256 };
    const one = await quantized(model("llama"), {
      ...options,
      onProgress: ({ phase, loaded, total }) => phase === "calibrate" && seen.push(loaded / total),
    });
    const two = await quantized(model("llama"), { ...options, threads: 2 });
    expect(readFileSync(two.out).equals(readFileSync(one.out))).toBe(true);
    expect(seen).toEqual(seen.toSorted((a, b) => a - b));
    expect([seen[0], seen.at(-1)]).toEqual([0, 1]);
  });

  test("stops at a signal", async () => {
    const controller = new AbortController();
    const onProgress = ({ loaded }: { loaded: number }): unknown => loaded > 0 && controller.abort();
    const work = quantized(model("llama"), { type: "q4_0", calibration: TEXT, signal: controller.signal, onProgress });
    await expect(work).rejects.toMatchObject({ name: "AbortError" });
  });
});

describe("an importance matrix of llama.cpp's", () => {
  const source = model("qwen3_moe/model.gguf");
  const [gguf, dat] = ["gguf", "dat"].map((ending) => readFileSync(golden(`imatrix/qwen3_moe.${ending}`)));
  const matricesOf = async (path: string): Promise<Tensor[]> =>
    [...(await opened(path)).stored.tensors.values()].filter(isMatrix);

  test("says the same in both formats", async () => {
    const matrices = await matricesOf(source);
    const [newer, older] = await Promise.all([gguf, dat].map((bytes) => readImatrix(bytes, matrices, expect.fail)));
    const name = "blk.1.attn_output.weight";
    const [a, b] = [newer, older].map((each) => [...(each.get(name) ?? [])].map((value, _, all) => value / all[0]));
    expect(a).toHaveLength(matrices.find((each) => each.name === name)?.columns as number);
    expect(a).toEqual(b.map((value) => expect.closeTo(value, 4)));
  });

  test("weighs each expert by its own inputs, and brings the model nearer to its base", async () => {
    const [plain, weighted] = [
      await quantized(source, { type: "q4_0" }),
      await quantized(source, { type: "q4_0", imatrix: gguf }),
    ];
    const name = "blk.0.ffn_up_exps.weight";
    const [before, after] = await Promise.all(
      [source, weighted.out].map(async (path) => (await opened(path)).stored.tensors.get(name) as Tensor),
    );
    const importance = (await readImatrix(gguf, [before], expect.fail)).get(name)?.slice(-before.columns);
    const lastRow = decodeValues(before.format, await before.read(before.rows - 1, 1));
    expect(await after.read(before.rows - 1, 1)).toEqual(encodeValues("q4_0", lastRow, { importance }));

    const [base, ...models] = [source, plain.out, weighted.out].map(
      (each) => ({ source: each, backend: "cpu", numerics: "exact" }) as const,
    );
    const result = await compareModels({ base, models, text: TEXT, context: 64, threads: 1, ...QUIET });
    expect(result.models[1].kl.value).toBeLessThan(result.models[0].kl.value);
  });

  test.each([
    ["cut short", dat.subarray(0, 900), /is cut short/],
    ["text", new TextEncoder().encode(TEXT), /is cut short, or is not one/],
    ["a model", readFileSync(source), /some other kind of GGUF/],
    ["empty", new Uint8Array(4), /names no matrix/],
  ])("is refused if it is %s", async (_, imatrix, message) => {
    await expect(quantized(source, { imatrix, dryRun: true })).rejects.toThrow(message);
  });

  test("is refused for a model of other sizes, or beside a text", async () => {
    await expect(quantized(model("llama-kquant/model-Q8_0.gguf"), { imatrix: dat })).rejects.toThrow(/values for blk/);
    await expect(quantized(source, { imatrix: dat, calibration: TEXT })).rejects.toThrow("Both a text");
  });
});
