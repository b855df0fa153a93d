import { type BackendDefinition, checkProgram, webGpuBackend } from "@plumbline/conform";
import { defineProgram, type Expr, type Program, wgsl } from "@plumbline/ir";
import { expect, test } from "vitest";
import { describeGpu } from "../../../../test/support/gpu.js";
import { deriveBounds } from "../../src/programs/bounds/derive.js";
import { copyInputs } from "../../src/programs/sizes.js";
import { miscompiling, tampering } from "./backends.js";

type Float = Expr<"f32">;

function mapping(fn: (x: Float) => Float, count = 1): Program {
  return defineProgram("mapping", { workgroupSize: count }, (k) => {
    const x = k.let("x", k.buffer("input", "f32", "read").at(k.localIndex));
    k.buffer("out", "f32", "read_write").store(k.localIndex, fn(x));
  });
}

function boundAt(x: number, fn: (x: Float) => Float): { error?: number; inDoubt: boolean } {
  const program = mapping(fn);
  const { errors, inDoubt } = deriveBounds(program, copyInputs(program, [Float32Array.of(x)]));
  return { error: errors.get("out")?.[0], inDoubt };
}

function offBy(ulps: number): BackendDefinition {
  return tampering(`${ulps} ULP off`, ([out]) => {
    new Int32Array(out.buffer)[0] += ulps;
    return {};
  });
}

test.for<[string, number, (x: Float) => Float, number]>([
  ["a product", 1.1, (x) => x.mul(x), 1],
  ["a quotient", 1.1, (x) => x.div(0.9), 2],
  ["exp", 2.1, wgsl.exp, 7],
  ["exp2", 20.1, wgsl.exp2, 43],
  ["log", 60, wgsl.log, 3],
  ["inverseSqrt", 0.9, wgsl.inverseSqrt, 2],
  ["sqrt", 1.1, wgsl.sqrt, 4],
])("%s may be as far off as WGSL says, and not much further", async ([, x, fn, ulps]) => {
  const check = (off: number): Promise<unknown> =>
    checkProgram(mapping(fn), [Float32Array.of(x)], { backends: [offBy(off)] });
  for (const sign of [1, -1]) {
    await expect(check(sign * ulps)).resolves.toMatchObject([{ status: "passed", checked: 1 }]);
    await expect(check(sign * (2 * ulps + 1))).rejects.toThrow(/out\[0\] is .* within/);
  }
});

test("copies and whole numbers are exact; subnormals may flush; an overflow has no bound", () => {
  expect(boundAt(0.1, (x) => wgsl.max(x.neg(), -3)).error).toBe(0);
  expect(boundAt(4000, (x) => x.mul(x).sub(1)).error).toBe(0);
  expect(boundAt(5001, (x) => x.mul(x)).error).toBeGreaterThan(2);
  expect(boundAt(2 ** -130, (x) => x).error).toBe(2 ** -130);
  expect(boundAt(1e30, (x) => wgsl.min(x.mul(x), 1)).error).toBe(Infinity);
  expect(boundAt(-1, wgsl.sqrt).error).toBe(Infinity);
});

test("an error survives cancellation, and grows at a step", () => {
  expect(boundAt(0.1, (x) => x.add(2 ** 20).sub(2 ** 20)).error).toBeGreaterThan(2 ** -3);
  expect(boundAt(6, (x) => wgsl.floor(x.div(3))).error).toBe(1);
  expect(boundAt(7, (x) => wgsl.floor(x.div(3))).error).toBe(0);
});

test.for<[string, (x: Float) => Float]>([
  ["comparison", (x) => wgsl.select(0, 1, x.div(3).lt(2))],
  ["conversion", (x) => wgsl.f32(wgsl.i32(x.div(3)))],
])("a %s is in doubt only where rounding can turn it", ([, fn]) => {
  expect([6, 7].map((x) => boundAt(x, fn).inDoubt)).toEqual([true, false]);
});

const LENGTH = 512;
const sumOfSquares = defineProgram("sum_of_squares", { workgroupSize: 16 }, (k) => {
  const x = k.buffer("x", "f32", "read");
  const out = k.buffer("out", "f32", "read_write");
  const partial = k.workgroup("partial", "f32", 16);
  const total = k.var("total", wgsl.f32(0));
  k.for("i", { from: k.localIndex, below: LENGTH, step: 16 }, (i) => total.set(wgsl.fma(x.at(i), x.at(i), total)));
  partial.store(k.localIndex, total);
  k.barrier();
  k.if(k.localIndex.eq(0), () => k.for("i", { below: 16 }, (i) => out.store(0, out.at(0).add(partial.at(i)))));
});
const terms = Float32Array.from({ length: LENGTH }, (_, i) => Math.sin(i + 1));

test("a bound follows a sum through variables, loops and memory, and is too tight for f16", async () => {
  const throughHalf = miscompiling("fma", (call) => wgsl.f32(wgsl.f16({ node: call })).node);
  await expect(checkProgram(sumOfSquares, [terms], { backends: [offBy(20)] })).resolves.toHaveLength(1);
  await expect(checkProgram(sumOfSquares, [terms], { backends: [throughHalf] })).rejects.toThrow(/out\[0\]/);
});

test("the caller's tolerance replaces the derived one", async () => {
  const check = (ulps: number): Promise<unknown> =>
    checkProgram(
      mapping((x) => x),
      [Float32Array.of(1.5)],
      { backends: [offBy(9)], tolerance: { ulps } },
    );
  await expect(check(9)).resolves.toHaveLength(1);
  await expect(check(8)).rejects.toMatchObject({ code: "mismatch" });
  await expect(check(-1)).rejects.toMatchObject({ code: "bad-argument" });
});

describeGpu("a GPU keeps within the bound", () => {
  test.for<[string, (x: Float) => Float]>([
    ["remainder", (x) => x.mul(9).mod(0.7)],
    ["half precision", (x) => wgsl.f32(wgsl.exp(wgsl.f16(x)).mul(wgsl.f16(x)))],
    ["unpacked halves", (x) => wgsl.unpack2x16float(wgsl.pack2x16float(wgsl.vec2f(wgsl.floor(x)))).y],
    ["subgroup sums", (x) => wgsl.subgroupAdd(wgsl.subgroupShuffleXor(wgsl.subgroupMax(wgsl.exp(x)), 1))],
  ])("of %s", async ([, fn], { skip }) => {
    const inputs = [terms.slice(0, 4), new Float32Array(4)];
    const [verdict] = await checkProgram(mapping(fn, 4), inputs, { backends: [await webGpuBackend()] });
    skip(verdict.status === "unsupported", verdict.reason);
    expect(verdict).toMatchObject({ status: "passed", checked: 4 });
  });
});
