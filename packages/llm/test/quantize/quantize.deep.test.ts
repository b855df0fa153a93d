import { copyFileSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { BLOCK_FORMATS } from "@plumbline/vocab";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { compareModels } from "../../src/compare/index.js";
import { spend } from "../../src/quantize/budget.js";
import type { QuantizeOptions } from "../../src/quantize/index.js";
import { opened, scratch } from "../checkpoint/fixtures.js";
import { formatsOf, model, QUIET, quantized, smallLlama, TEXT } from "./fixtures.js";

describe("formats", () => {
  test.each(["Q4_K_M", "Q8_0", "Q4_0"])("%s has those that llama-quantize chose", async (type) => {
    const { weights } = await opened(model(`llama-kquant/model-${type}.gguf`));
    const result = await quantized(model("llama-kquant/model-Q8_0.gguf"), { type, dryRun: true });
    expect(formatsOf(result)).toMatchObject(
      Object.fromEntries([...weights].map(([name, { format }]) => [name, format])),
    );
    expect(result.bytes).toBe(statSync(model(`llama-kquant/model-${type}.gguf`)).size);
  });

  test.each(["f16", "bf16", ...BLOCK_FORMATS])("%s can be written", async (type) => {
    const { out } = await quantized(smallLlama({ hidden: 32, inner: 256 }), { type, pure: true });
    const { weights } = await opened(out);
    expect(weights.get("blk.0.ffn_down.weight")?.format).toBe(type);
    expect(weights.get("blk.0.attn_norm.weight")?.format).toBe("f32");
  });

  test.each([
    { inner: 172, type: "q8_0", format: "f16", multiple: 32 },
    { inner: 896, type: "q4_k", format: "q5_0", multiple: 256 },
  ])("rows of $inner get $format for $type, with a notice", async ({ inner, type, format, multiple }) => {
    const result = await quantized(smallLlama({ hidden: 64, inner }), { type, pure: true });
    expect((await opened(result.out)).weights.get("blk.0.ffn_down.weight")?.format).toBe(format);
    expect(result.notices).toContain(
      `blk.0.ffn_down.weight has rows of ${inner} values, and ${type} needs a multiple of ${multiple}: using ${format}.`,
    );
  });

  test("overrides match whole parts of names, and the later wins", async () => {
    const overrides = { "blk.1": "q8_0", "blk.*.ffn_*": "Q4_1", output: "f16" };
    expect(formatsOf(await quantized(model("llama"), { type: "q4_0", overrides, dryRun: true }))).toMatchObject({
      "blk.0.attn_output.weight": "q4_0",
      "blk.1.attn_q.weight": "q8_0",
      "blk.1.ffn_up.weight": "q4_1",
      "blk.1.ffn_norm.weight": "f32",
      "output.weight": "f16",
    });
  });
});

describe("the output", () => {
  test.each<[QuantizeOptions, RegExp]>([
    [{ type: "q4_z" }, /"q4_z"; expected one of f32/],
    [{ overrides: { ffn_dwon: "q8_0" } }, /matches no matrix/],
    [{ overrides: { ffn_down: "q4_k_m" } }, /"q4_k_m"; expected one of/],
    [{ type: "q8_0", maxBytes: 1e6 }, /Both a type and a size/],
    [{ maxBytes: 1000 }, /needs at least \d+/],
    [{ calibration: "" }, /tokens to calibrate on/],
    [{ threads: 0 }, /threads is 0/],
  ])("is not made for %j", async (options, message) => {
    const folder = scratch();
    await expect(quantized(model("llama"), { ...options, out: join(folder, "x.gguf") })).rejects.toThrow(message);
    expect(readdirSync(folder)).toEqual([]);
  });

  test("is not made by a dry run", async () => {
    const folder = scratch();
    await quantized(model("llama"), { out: join(folder, "x.gguf"), dryRun: true });
    expect(readdirSync(folder)).toEqual([]);
  });

  test.each([
    ["q8_0", Number.NaN],
    ["f32", Number.NaN],
    ["f16", 1e6],
  ])("is left as it was when %s cannot hold %d", async (type, value) => {
    const edit = (name: string, values: Float32Array): unknown => name.includes("up_proj") && values.set([value], 69);
    const folder = scratch();
    const out = join(folder, "x.gguf");
    writeFileSync(out, "earlier");
    await expect(quantized(smallLlama({ hidden: 32, inner: 32, edit }), { type, out })).rejects.toThrow(
      `blk.0.ffn_up.weight cannot be stored as ${type}, at row 2, column 5`,
    );
    expect(readdirSync(folder)).toEqual(["x.gguf"]);
    expect(readFileSync(out, "utf8")).toBe("earlier");
  });

  test("leaves nothing after an abort", async () => {
    const folder = scratch();
    const controller = new AbortController();
    const options = { out: join(folder, "x.gguf"), signal: controller.signal, onProgress: () => controller.abort() };
    await expect(quantized(model("llama"), options)).rejects.toMatchObject({ name: "AbortError" });
    expect(readdirSync(folder)).toEqual([]);
  });

  test("never replaces the input, under any name", async () => {
    const folder = scratch();
    const [source, link] = [join(folder, "in.gguf"), join(folder, "link.gguf")];
    copyFileSync(model("gpt2/model.gguf"), source);
    symlinkSync(source, link);
    await expect(quantized(source, { out: source })).rejects.toThrow("it is the model being read");
    await expect(quantized(link, { out: source })).rejects.toThrow("it is the model being read");
    await expect(quantized(source, { out: join(folder, "config.json") })).rejects.toThrow("does not end in .json");
    await expect(quantized(source, { out: folder })).rejects.toThrow("it is a folder");
    await expect(quantized(source, { out: join(folder, "absent/x.gguf") })).rejects.toThrow("does not exist");
  });
});

describe("running the model", () => {
  test.each(["llama", "gpt2"])("calibration brings %s nearer to its base", async (family) => {
    const plain = await quantized(model(family), { type: "q4_0", pure: true });
    const calibrated = await quantized(model(family), { type: "q4_0", pure: true, calibration: TEXT });
    expect(calibrated.bytes).toBe(plain.bytes);
    const [base, ...models] = [model(family), plain.out, calibrated.out].map(
      (source) => ({ source, backend: "cpu", numerics: "exact" }) as const,
    );
    const result = await compareModels({ base, models, text: TEXT, context: 128, threads: 1, ...QUIET });
    expect(result.models[1].kl.value).toBeLessThan(result.models[0].kl.value);
  });

  test("a size is spent on the matrices that matter", async () => {
    // With its output projection silent, attention has no effect.
    const edit = (name: string, values: Float32Array): unknown => name.includes("o_proj.weight") && values.fill(0);
    const source = smallLlama({ hidden: 64, inner: 64, edit });
    const { bytes: maxBytes } = await quantized(source, { type: "q5_1", pure: true, dryRun: true });
    const result = await quantized(source, { maxBytes, overrides: { ffn_gate: "q4_0" } });
    expect(statSync(result.out).size).toBeLessThanOrEqual(maxBytes);
    expect(formatsOf(result)).toMatchObject({
      "blk.0.attn_q.weight": "iq4_nl",
      "blk.0.attn_v.weight": "iq4_nl",
      "blk.0.ffn_gate.weight": "q4_0",
      "blk.0.ffn_down.weight": "q8_0",
    });
  });

  test("a budget is never passed, and no affordable improvement is left", () => {
    const offer = fc.record({ format: fc.constant("f16" as const), bytes: fc.nat(50), harm: fc.nat(50) });
    const lists = fc.array(fc.array(offer, { minLength: 1 }));
    const property = fc.property(lists, fc.nat(200), (offers, spare) => {
      const budget = offers.reduce((sum, list) => sum + Math.min(...list.map(({ bytes }) => bytes)), spare);
      const taken = spend(offers, budget);
      const left = taken.reduce((rest, { bytes }) => rest - bytes, budget);
      expect(left).toBeGreaterThanOrEqual(0);
      const better = offers.flatMap((list, index) =>
        list.filter(({ bytes, harm }) => harm < taken[index].harm && bytes - taken[index].bytes <= left),
      );
      expect(better).toEqual([]);
    });
    fc.assert(property);
  });
});
