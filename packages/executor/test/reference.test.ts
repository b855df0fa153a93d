import { decodeValues, encodeValues } from "@plumbline/codecs";
import type { NodeOf, Weight } from "@plumbline/ir";
import { formulaOf } from "@plumbline/ir";
import { matmulPipeline, stepValue } from "@plumbline/vocab";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Executor } from "../src/index.js";
import { nodesOf } from "../src/plan/plan.js";
import type { WeightRows } from "../src/reference/op.js";
import { argmax } from "../src/reference/ops/argmax.js";
import { attention as attend } from "../src/reference/ops/attention.js";
import { elementwise } from "../src/reference/ops/elementwise.js";
import { matmul } from "../src/reference/ops/matmul.js";
import { rmsNorm } from "../src/reference/ops/rms-norm.js";
import { roundRow, roundToF16 } from "../src/reference/rounding.js";
import { randomTokens, type TinyModel, tinyModel } from "./support/tiny-model.js";

const place = { name: "node", inputs: ["x"], rows: "tokens", width: 1 } as const;

function matrix(rows: number, columns: number): Weight {
  return { name: "w", format: "f32", rows, columns };
}

test("rounds to f16 as the codec does", () => {
  const halves = fc.integer({ min: -70_000, max: 70_000 }).chain((n) => fc.constantFrom(n, n * 2 ** -26));
  fc.assert(
    fc.property(fc.oneof(fc.float(), halves), (x) => {
      expect(roundToF16(x) + 0).toBe(decodeValues("f16", encodeValues("f16", Float32Array.of(x)))[0] + 0);
    }),
    { numRuns: 2000 },
  );
});

test("int8 activations have one scale for each 32 values", () => {
  const row = new Float32Array(96);
  row.set([127, 1.4, -1.6]);
  row.set([254, 2.9, 3.1], 32);
  const rounded = roundRow(row, "int8/g32");
  expect([...rounded.subarray(0, 3), ...rounded.subarray(32, 35), rounded[64]]).toEqual([127, 1, -2, 254, 2, 4, 0]);
});

test("an activation past f16's range survives an f16 product", () => {
  const x = new Float32Array(256);
  x[0] = 70_000;
  const node: NodeOf<"lm_head"> = { ...place, op: "lm_head", weight: matrix(1, 256) };
  const weights = (): Float32Array => new Float32Array(256).fill(2 ** -8);
  const rounded = roundRow(x, "f16");
  const [[y]] = matmul(node, matmulPipeline("lm_head", "f16", "f32"), [rounded], weights);
  expect(y).toBe(70_016 / 256);
});

test("a product on chosen rows reads only those", () => {
  const bias = { ...matrix(1, 3), name: "bias" };
  const node: NodeOf<"lm_head"> = { ...place, op: "lm_head", weight: matrix(3, 2), bias };
  const rows: Record<number, Float32Array> = { 0: Float32Array.of(1, 2), 2: Float32Array.of(5, 6) };
  const weights: WeightRows = (weight, row) => (weight === bias ? Float32Array.of(100, 200, 300) : rows[row]);
  const pipeline = matmulPipeline("lm_head", "f32", "f32");
  expect(matmul(node, pipeline, [Float32Array.of(1, 10)], weights, [2, 0])).toEqual([Float32Array.of(365, 121)]);
});

test("large values do not overflow a norm, an activation or a softmax", () => {
  const x = new Float32Array(64);
  x[0] = 800;
  const norm: NodeOf<"rms_norm"> = { ...place, op: "rms_norm", weight: matrix(1, 64), epsilon: 1e-6 };
  expect(rmsNorm(norm, x, () => new Float32Array(64).fill(1))[0]).toBe(8);
  expect(elementwise(formulaOf({ op: "gelu", form: "erf" }), [Float32Array.of(1, -3, 20)])).toEqual(
    Float32Array.of(0.8413447460685429, -0.004049694094890283, 20),
  );
  expect(elementwise(formulaOf({ op: "gelu", form: "tanh" }), [Float32Array.of(20.625, -13.24)]).map(Math.abs)).toEqual(
    Float32Array.of(20.625, 0),
  );
  expect(elementwise(formulaOf({ op: "silu_mul" }), [Float32Array.of(-100), Float32Array.of(1)])[0]).toBeCloseTo(0, 30);
  const attention = {
    ...place,
    op: "paged_attention",
    heads: 1,
    kvHeads: 1,
    headDim: 1,
    valueDim: 1,
    scale: 1,
  } as const;
  const history = [2, 4].map((value) => ({ key: Float32Array.of(1000), value: Float32Array.of(value) }));
  expect(attend(attention, Float32Array.of(1), history)[0]).toBe(3);
});

async function logitsOf(model: TinyModel, numerics: "fast" | "exact", chunk?: number): Promise<number[]> {
  const executor = await Executor.create({ backend: "reference", onNotice: () => {} });
  const engine = await executor.load(model.graph, model.read, { numerics, context: 64 });
  const logits: number[] = [];
  for await (const { values } of engine.evaluate(randomTokens(36), { chunk })) logits.push(...values.logits);
  return logits;
}

test("logits do not depend on how a prompt is cut, and fast stays near exact", async () => {
  const model = tinyModel({ format: "q8_0", qkNorm: true, bias: true, layers: 1 });
  const [exact, fast] = [await logitsOf(model, "exact"), await logitsOf(model, "fast")];
  expect(await logitsOf(model, "fast", 1)).toEqual(fast);
  const worst = Math.max(...exact.map((value, index) => Math.abs(value - fast[index])));
  expect(worst).toBeGreaterThan(0);
  expect(worst).toBeLessThan(0.1);
});

test.each([
  ["q4_0", "int8/g32", "int15/g32"],
  ["f16", "f32", "f32"],
] as const)("under fast, %s weights meet %s activations, and %s in the head", async (format, act, head) => {
  const { graph, read } = tinyModel({ format, layers: 1 });
  const executor = await Executor.create({ backend: "reference", onNotice: () => {} });
  const { plan } = await executor.load(graph, read);
  const formats = nodesOf(plan).flatMap(({ pipeline }) => stepValue(pipeline, "act")?.format ?? []);
  expect([new Set(formats.slice(0, -1)), formats.at(-1)]).toEqual([new Set([act]), head]);
});

test("argmax takes the lowest index of the maximum, and never a NaN", () => {
  expect(argmax(Float32Array.of(NaN, -Infinity, NaN))).toBe(1);
  expect(argmax(Float32Array.of(1, 3, NaN, 3))).toBe(1);
});
