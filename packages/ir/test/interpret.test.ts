import { type BufferRef, type Expr, interpret, type ProgramBuilder, wgsl } from "@plumbline/ir";
import { type InterpretOptions, SUBGROUP_SIZES } from "@plumbline/ir/internal";
import { describe, expect, test } from "vitest";
import { halfFromBits, halfToBits } from "../src/program/numbers.js";
import { codeOf, kernel, sumRows } from "./examples.js";

const { bitcast, f16, f32, i32, matrixType, subgroupAdd, subgroupShuffle, u32, vec2u, vec4u, zeroMatrix } = wgsl;

type Body = (k: ProgramBuilder, memory: Record<"out" | "tile", BufferRef<"u32">>, t: Expr<"u32">) => void;

/** Runs eight invocations, with eight words each of storage and of workgroup memory. */
function run(body: Body, options?: InterpretOptions): { words: number[]; hazards: string[] } {
  const program = kernel(8, (k) =>
    body(k, { out: k.buffer("out", "u32", "read_write"), tile: k.workgroup("tile", "u32", 8) }, k.localIndex),
  );
  const { outputs, hazards } = interpret(program, [new Uint32Array(8)], { subgroupSize: 4, ...options });
  const words = [...new Uint32Array(outputs[0].buffer)];
  return { words, hazards: hazards.map(({ kind, buffer }) => (buffer ? `${kind} ${buffer}` : kind)) };
}

test.each(SUBGROUP_SIZES)("1 to 256 sum to 32896 in subgroups of %i", (subgroupSize) => {
  const rows = new Float32Array(8192).map((_, i) => (i % 16 ? 0 : ((i / 16) % 256) + 1));
  const { outputs, hazards } = interpret(sumRows, [rows, new Float32Array(2)], { subgroupSize, workgroups: 2 });
  expect([[...new Float32Array(outputs[0].buffer)], hazards]).toEqual([[32896, 32896], []]);
});

test("flushF16 takes subnormal halves for zero wherever WGSL allows it, and nowhere else", () => {
  const body: Body = (k, { out }, t) =>
    k.if(t.eq(0), () => {
      // The largest subnormal, and above it the least normal half.
      const word = k.let("word", t.add(0x040003ff));
      const halves = k.let("halves", bitcast("vec2h", word));
      const unpacked = k.let("unpacked", wgsl.unpack2x16float(word).mul(2 ** 24));
      out.store(0, u32(unpacked.x).add(u32(unpacked.y)));
      out.store(1, wgsl.pack2x16float(wgsl.vec2f(f32(t).add(1023), 1024).mul(2 ** -24)));
      out.store(2, bitcast("u32", halves.mul(2)));
      out.store(3, bitcast("u32", halves.mul(0.5)).shr(16));
      out.store(4, bitcast("u32", halves));
    });
  expect(run(body).words.slice(0, 5)).toEqual([2047, 0x040003ff, 0x080007fe, 0x200, 0x040003ff]);
  expect(run(body, { flushF16: true }).words.slice(0, 5)).toEqual([1024, 0x04000000, 0x08000000, 0, 0x040003ff]);
});

describe("arithmetic", () => {
  // The operand is a let, so that the builder cannot fold.
  const cases: [string, (zero: Expr<"u32">) => Expr, number][] = [
    ["addition wraps", (zero) => zero.add(0xffffffff).add(2), 1],
    ["products keep their low bits", (zero) => zero.not().mul(0xffffffff), 1],
    ["x / 0 is x", (zero) => u32(7).div(zero), 7],
    ["x % 0 is 0", (zero) => u32(7).mod(zero), 0],
    ["the least i32 over −1 is itself", (zero) => i32(zero.add(2 ** 31)).div(-1), 2 ** 31],
    ["shift counts wrap", (zero) => u32(3).shl(zero.add(33)), 6],
    [
      "f32 rounds each step",
      (zero) =>
        u32(
          f32(zero)
            .add(2 ** 24)
            .add(1)
            .add(1),
        ),
      2 ** 24,
    ],
    ["f16 rounds each step", (zero) => u32(f16(zero).add(2048).add(1).add(1)), 2048],
    ["f16 overflows", (zero) => f32(f16(zero).add(800).mul(800)), 0x7f800000],
    ["a large float saturates", (zero) => u32(f32(zero).add(1e20)), 2 ** 32 - 256],
    ["a negative float saturates", (zero) => u32(f32(zero).sub(5)), 0],
  ];
  test.each(cases)("%s", (_name, value, bits) => {
    expect(run((k, { out }, t) => out.store(t, bitcast("u32", value(k.let("zero", u32(0)))))).words[0]).toBe(bits);
  });

  test("every half keeps its bits, and midpoints round to even", () => {
    const finite = Array.from({ length: 0x7c00 }, (_, bits) => bits);
    expect([1, 0x3c00, 0xc000, 0x7bff].map(halfFromBits)).toEqual([2 ** -24, 1, -2, 65504]);
    expect(finite.filter((bits) => halfToBits(-halfFromBits(bits)) !== (bits | 0x8000))).toEqual([]);
    const midpoint = (bits: number): number => (halfFromBits(bits) + halfFromBits(bits + 1)) / 2;
    expect(finite.filter((bits) => halfToBits(midpoint(bits)) !== bits + (bits & 1))).toEqual([]);
    expect([65519.99, 65520].map(halfToBits)).toEqual([0x7bff, 0x7c00]);
  });
});

describe("control flow", () => {
  test("a let keeps its value, and a variable can be assigned its own components", () => {
    const { words } = run((k, { out }, t) => {
      const pair = k.var("pair", vec2u(t, 1));
      const before = k.let("before", pair.x);
      pair.set(vec2u(pair.y, pair.x));
      out.store(t, before.mul(100).add(pair.x.mul(10)).add(pair.y));
    });
    expect(words.slice(2, 4)).toEqual([212, 313]);
  });

  test("break leaves one loop, and return leaves them all", () => {
    const { words } = run((k, { out }, t) =>
      k.for("outer", { below: 2 }, () => {
        const n = k.var("n", u32(0));
        k.while(true, () => {
          k.if(n.eq(t), () => k.block(() => k.break()));
          k.if(n.eq(5), () => k.return());
          n.addAssign(1);
        });
        out.store(t, out.at(t).add(n));
      }),
    );
    expect(words).toEqual([0, 2, 4, 6, 8, 10, 0, 0]);
  });

  test("a subgroup operation sees only the active lanes of its subgroup", () => {
    const { words } = run((k, { out }, t) => k.if(t.and(1).eq(1), () => out.store(t, subgroupAdd(t))));
    expect(words).toEqual([0, 4, 0, 4, 0, 12, 0, 12]);
  });

  test("an endless loop ends in a typed error", () => {
    expect(codeOf(() => run((k) => k.while(true, () => {}), { maxSteps: 1000 }))).toBe("step-budget");
  });
});

describe("hazards", () => {
  const exchange =
    (buffer: "out" | "tile", between: (k: ProgramBuilder) => void): Body =>
    (k, memory, t) => {
      memory[buffer].store(t, t);
      between(k);
      k.let("other", memory[buffer].at(t.xor(1)));
    };
  const inGroup = (k: ProgramBuilder, id: number, body: () => void): void =>
    k.if(k.workgroupId.x.eq(id).and(k.localIndex.eq(0)), body);
  const matrix = matrixType("result", "u32", 8, 8);

  const cases: [string, Body, string[], InterpretOptions?][] = [
    ["a load past the end", (k, { out }, t) => k.let("x", out.at(t.add(1))), ["out-of-bounds-load out"]],
    ["a negative index", (_k, { tile }, t) => tile.store(i32(t).sub(1), 1), ["out-of-bounds-store tile"]],
    ["a component past the end", (k, _memory, t) => k.let("x", vec4u(t).at(t)), ["out-of-bounds-load"]],
    ["a load guarded by &&", (k, { out }, t) => k.let("x", t.lt(7).and(out.at(t.add(1)).eq(0))), []],
    ["two stores to one place", (_k, { out }, t) => out.store(0, t), ["race out"]],
    ["a missing barrier", exchange("tile", () => {}), ["race tile"]],
    ["a barrier", exchange("tile", (k) => k.barrier()), []],
    ["a storage barrier for workgroup memory", exchange("tile", (k) => k.storageBarrier()), ["race tile"]],
    ["a workgroup barrier for storage", exchange("out", (k) => k.barrier()), ["race out"]],
    ["a storage barrier", exchange("out", (k) => k.storageBarrier()), []],
    [
      "a store by the last of several readers",
      (k, { out }, t) => k.if(out.at(0).add(t).eq(7), () => out.store(0, 1)),
      ["race out"],
    ],
    [
      "a store to what an earlier workgroup read, barrier or not",
      (k, { out }) => {
        k.let("x", out.at(0));
        k.storageBarrier();
        inGroup(k, 1, () => out.store(0, 1));
      },
      ["race out"],
      { workgroups: 2 },
    ],
    ["atomics", (k) => k.buffer("count", "atomic<u32>", "read_write").atomicAdd(0, 1), [], { workgroups: 2 }],
    [
      "workgroup memory that only an earlier workgroup wrote",
      (k, { tile }) => {
        inGroup(k, 0, () => tile.store(0, 1));
        inGroup(k, 1, () => k.let("x", tile.at(0)));
      },
      ["unwritten-read tile"],
      { workgroups: 2 },
    ],
    [
      "storage marked unwritten",
      (_k, { out }, t) => out.store(t, out.at(t)),
      ["unwritten-read out"],
      { unwritten: ["out"] },
    ],
    ["the same once it is written", exchange("out", (k) => k.storageBarrier()), [], { unwritten: ["out"] }],
    ["a shuffle from past the subgroup", (k, _memory, t) => k.let("x", subgroupShuffle(t, 4)), ["inactive-lane"]],
    [
      "a shuffle from a masked lane",
      (k, _memory, t) => k.if(t.ne(0), () => k.let("x", subgroupShuffle(t, 0))),
      ["inactive-lane"],
    ],
    [
      "two subgroups storing one matrix",
      (k) => k.workgroup("big", "u32", 64).storeMatrix(zeroMatrix(matrix), { offset: 0, stride: 8 }),
      ["race big"],
    ],
    [
      "a matrix offset that differs within a subgroup",
      (k, _memory, t) =>
        k.workgroup("big", "u32", 512).storeMatrix(zeroMatrix(matrix), { offset: t.mul(64), stride: 8 }),
      ["matrix-misuse"],
    ],
  ];
  test.for(cases)("%s", ([, body, hazards, options]) => expect(run(body, options).hazards).toEqual(hazards));

  test("out of bounds, a load gives 0 and a store is dropped", () => {
    const program = kernel(4, (k) => {
      const [x, y] = [k.buffer("x", "u32", "read"), k.buffer("y", "u32", "read_write")];
      y.store(k.localIndex, x.at(k.localIndex).add(1));
    });
    const { outputs, hazards } = interpret(program, [Uint32Array.of(5, 6), new Uint32Array(3)]);
    expect([...new Uint32Array(outputs[0].buffer)]).toEqual([6, 7, 1]);
    expect(hazards.map(({ message, count }) => [message, count])).toEqual([
      ["Invocation 2 of workgroup (0, 0, 0) loads x[2], which is out of bounds.", 2],
      ["Invocation 3 of workgroup (0, 0, 0) stores to y[3], which is out of bounds.", 1],
    ]);
  });
});

describe("inputs", () => {
  const copy = kernel(1, (k) => {
    const x = k.buffer("x", "u32", "read");
    k.buffer("y", "vec2u", "read_write").store(0, x.at(0));
  });
  const seven = Uint32Array.of(7);

  test("are left unchanged, and may be unaligned", () => {
    const [unaligned, target] = [Uint8Array.of(9, 7, 0, 0, 0).subarray(1), Buffer.alloc(12)];
    expect([...new Uint32Array(interpret(copy, [unaligned, target]).outputs[0].buffer)]).toEqual([7, 7, 0]);
    expect(target).toEqual(Buffer.alloc(12));
  });

  test("an empty or absent read-write input is one element", () => {
    for (const inputs of [[seven], [seven, new ArrayBuffer(0)]])
      expect(interpret(copy, inputs).outputs[0]).toHaveLength(8);
  });

  test("a bad dispatch is refused", () => {
    const options = [{ subgroupSize: 12 }, { workgroups: 65536 }, { workgroups: 0.5 }, { unwritten: ["z"] }];
    for (const each of options) expect(codeOf(() => interpret(copy, [seven], each))).toBe("bad-dispatch");
    for (const inputs of [[], [seven, seven, seven], [[7] as never]]) {
      expect(codeOf(() => interpret(copy, inputs))).toBe("bad-dispatch");
    }
  });
});
