import { type Expr, type ProgramBuilder, printWgsl, requiredFeatures, wgsl } from "@plumbline/ir";
import { describe, expect, test } from "vitest";
import { codeOf, kernel, sumRows } from "./examples.js";

const { f16, f32, i32, select, u32, vec2b, vec4f, vec4u } = wgsl;

type Words = Record<"a" | "b" | "c", Expr<"u32">>;

function printed(build: (words: Words, k: ProgramBuilder) => Expr): string | undefined {
  const program = kernel(1, (k) => {
    const [a, b, c] = ["a", "b", "c"].map((name) => k.let(name, k.localIndex));
    k.let("result", build({ a, b, c }, k));
  });
  return /let result = (.*);/.exec(printWgsl(program))?.[1];
}

test("a kernel prints with its author's names", () => {
  expect(printWgsl(sumRows)).toMatchInlineSnapshot(`
    "// sum_rows
    enable subgroups;
    diagnostic(off, subgroup_uniformity);

    @group(0) @binding(0) var<storage, read> x: array<vec4f>;
    @group(0) @binding(1) var<storage, read_write> sums: array<f32>;
    var<workgroup> partial: array<f32, 64>;

    @compute @workgroup_size(256, 1, 1)
    fn main(
      @builtin(local_invocation_index) localIndex: u32,
      @builtin(workgroup_id) workgroupId: vec3u,
      @builtin(subgroup_invocation_id) subgroupLane: u32,
      @builtin(subgroup_size) subgroupSize: u32,
    ) {
      let t = localIndex;
      let row = workgroupId.x;
      var total = 0.0;
      for (var i = t; i < 1024u; i += 256u) {
        total += dot(x[row * 1024u + i], vec4f(1.0));
      }
      total = subgroupAdd(total);
      if (subgroupLane == 0u) {
        partial[t / subgroupSize] = total;
      }
      workgroupBarrier();
      if (t == 0u) {
        for (var i_2 = 1u; i_2 < 256u / subgroupSize; i_2 += 1u) {
          total += partial[i_2];
        }
        sums[row] = total;
      }
    }
    "
  `);
});

describe("an expression prints as", () => {
  const cases: Record<string, (words: Words, k: ProgramBuilder) => Expr> = {
    "a * b + c - a": ({ a, b, c }) => a.mul(b).add(c).sub(a),
    "a - (b - c)": ({ a, b, c }) => a.sub(b.sub(c)),
    "(a + b) * c": ({ a, b, c }) => a.add(b).mul(c),
    "(a >> 4u) & b & c": ({ a, b, c }) => a.shr(4).and(b).and(c),
    "(a & b) | c": ({ a, b, c }) => a.and(b).or(c),
    "(a < b && b < c) || !(a == c)": ({ a, b, c }) => a.lt(b).and(b.lt(c)).or(a.eq(c).not()),
    "a < (b >> c)": ({ a, b, c }) => a.lt(b.shr(c)),
    "vec2<bool>((a < b), b > c)": ({ a, b, c }) => vec2b(a.lt(b), b.gt(c)),
    "-(-i32(a))": ({ a }) => i32(a).neg().neg(),
    "(vec4u(a) >> vec4u(b)) & vec4u(15u)": ({ a, b }) => vec4u(a).shr(b).and(15),
    "(f32(a) * vec4f(0.1)).zw": ({ a }) => f32(a).mul(vec4f(0.1)).zw,
    "select(0u, a, a < b)": ({ a, b }) => select(0, a, a.lt(b)),
    "words[a][b]": ({ a, b }, k) => k.buffer("words", "vec4u", "read").at(a).at(b),
    "a + b": ({ a, b }) => u32(0).add(a.mul(1).shr(0)).add(b.sub(0).div(1)),
    "a + 14u": ({ a }) => a.add(u32(3).shl(2).add(2)),
    "0xffffffffu": () => u32(0).sub(1),
    "f32(a) + 0.0": ({ a }) => f32(a).add(0),
    "a / constant": ({ a }) => a.div(0),
    "i32(-2147483648)": () => i32(-(2 ** 31)),
  };
  test.each(Object.keys(cases))("%s", (text) => expect(printed(cases[text])).toBe(text));
});

test("repeated, reserved and unspellable names are made usable, and bindings keep theirs in the program", () => {
  const program = kernel(1, (k) => {
    for (const name of ["x", "x", "x_2", "shared", "max", "blk.0.q", "2nd", "late"]) k.let(name, u32(1));
    k.buffer("late", "u32", "read");
    k.buffer("target", "u32", "read");
  });
  const names = [...printWgsl(program).matchAll(/(?:let|>) (\w+)[ :]/g)].map((match) => match[1]);
  expect(names.join(" ")).toBe("late target_2 x x_2 x_2_2 shared_2 max_2 blk_0_q v2nd late_2");
  expect(program.buffers.map(({ name }) => name)).toEqual(["late", "target"]);
});

test("only what a program uses is enabled", () => {
  const needs = (build: (k: ProgramBuilder) => void): string[] => requiredFeatures(kernel(1, build));
  expect(printWgsl(kernel(1, (k) => k.let("x", wgsl.unpack2x16float(1))))).not.toMatch(/enable|requires|diagnostic/);
  expect(printWgsl(kernel(1, (k) => k.let("x", wgsl.unpack4xI8(1))))).toContain("requires packed_4x8");
  expect(needs((k) => k.let("x", f16(1)))).toEqual(["shader-f16"]);
  expect(needs((k) => k.buffer("unused", "vec4h", "read"))).toEqual(["shader-f16"]);
  expect(needs((k) => k.let("x", k.subgroupSize))).toEqual(["subgroups"]);
  expect(needs((k) => k.let("x", wgsl.zeroMatrix(wgsl.matrixType("left", "f16", 8, 8))))).toEqual([
    "shader-f16",
    "chromium-experimental-subgroup-matrix",
  ]);
});

describe("the builder refuses", () => {
  const cases: Record<string, () => unknown> = {
    "mixed types": () => f32(1).add(u32(1) as never),
    "a fraction as an integer": () => u32(1).add(0.5),
    "a negative u32": () => u32(-1),
    "an infinite literal": () => f32(1e39),
    "too few components": () => vec4f(1, 2),
    "a missing component": () => wgsl.vec2f(1).z,
    "a float index": () => vec4f(1).at(f32(0) as never),
    "a bitcast that changes size": () => wgsl.bitcast("vec2u", f32(1)),
  };
  test.each(Object.keys(cases))("%s", (name) => expect(codeOf(cases[name])).toBe("type-mismatch"));
});
