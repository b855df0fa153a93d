import {
  defineProgram,
  type Expr,
  interpret,
  PROGRAM_LIMITS,
  type Program,
  type ProgramBuilder,
  validateProgram,
  wgsl,
} from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { halfToBits } from "../src/program/numbers.js";
import { openDevice, type TestDevice } from "./device.js";
import { barrierCases, codeOf, kernel, sumRows } from "./examples.js";

const { bitcast, bool, clamp, extractBits, f16, f32, i32, matrixType, select, u32, vec2b, vec4i, vec4u } = wgsl;

/** Draws nested branches, loops, exits and operators from a stream of numbers. */
function randomBody(k: ProgramBuilder, draw: (below: number) => number, state: Var<"u32">[]): void {
  const pick = <T>(options: readonly T[]): T => options[draw(options.length)];
  const arithmetic = ["add", "sub", "mul", "div", "mod", "and", "or", "xor", "shl", "shr"] as const;
  const word = (depth: number): Expr<"u32"> => {
    if (depth === 0) return pick([...state, k.localIndex, u32(pick([0, 1, 5, 32, 0xffffffff]))]);
    return pick([
      () => word(depth - 1)[pick(arithmetic)](word(depth - 1)),
      () => word(depth - 1)[pick(arithmetic)](word(draw(depth))),
      () => word(depth - 1).not(),
      () => u32(i32(word(depth - 1)).neg()),
      () => select(word(depth - 1), word(0), truth(depth - 1)),
      () => u32(vec2b(truth(0), truth(0)).at(word(0).and(1))),
    ])();
  };
  const truth = (depth: number): Expr<"bool"> => {
    if (depth === 0) return word(draw(2))[pick(["lt", "gt", "le", "ge", "eq", "ne"] as const)](word(draw(2)));
    return draw(4) === 0 ? truth(depth - 1).not() : truth(depth - 1)[pick(["and", "or", "eq"] as const)](truth(0));
  };
  const block = (depth: number, inLoop: boolean): void => {
    for (let i = 0; i < 3; i++) {
      pick(state).addAssign(k.let("term", word(2)));
      if (depth === 0) continue;
      const inner = (): void => block(depth - 1, inLoop);
      pick([
        () => k.if(truth(1), inner, inner),
        () => k.for("i", { from: k.localIndex.mod(3), below: 4 }, () => block(depth - 1, true)),
        () => k.if(k.localIndex.add(word(1)).mod(7).eq(0), () => (inLoop && draw(3) ? k.break() : k.return())),
      ])();
    }
  };
  block(2, false);
}

describeGpu("whole programs give the same bytes on a GPU", () => {
  let device: TestDevice;
  beforeAll(async () => {
    device = await openDevice();
  });
  afterAll(() => device.destroy());

  async function expectAgreement(program: Program, inputs: ArrayBufferView[]): Promise<void> {
    const { outputs, hazards } = interpret(program, inputs, { subgroupSize: device.subgroupSize });
    const words = (buffers: Uint8Array[]): number[][] => buffers.map(({ buffer }) => [...new Uint32Array(buffer)]);
    expect(hazards).toEqual([]);
    expect(words(await device.run(program, inputs))).toEqual(words(outputs));
  }

  test("a subgroup reduction", async ({ skip }) => {
    skip(!device.supports(sumRows), "the adapter has no subgroups");
    await expectAgreement(sumRows, [new Float32Array(4096).map((_, i) => i % 97), new Float32Array(1)]);
  });

  test("random control flow and operators", async () => {
    const property = fc.asyncProperty(fc.noShrink(fc.infiniteStream(fc.noBias(fc.nat()))), async (numbers) => {
      const program = kernel(32, (k) => {
        const out = k.buffer("out", "u32", "read_write");
        const state = [k.var("a", k.localIndex.mul(2654435761)), k.var("b", u32(7))];
        const save = (): void => out.store(k.localIndex, state[0].xor(state[1]));
        k.for("round", { below: 2 }, () => {
          randomBody(k, (below) => numbers.next().value % below, state);
          save();
        });
      });
      await expectAgreement(program, [new Uint32Array(32)]);
    });
    await fc.assert(property, { numRuns: 12 });
  });

  test("ids, uniforms, padded vectors, atomics and an unused binding", async () => {
    const program = defineProgram("ids", { workgroupSize: [4, 3, 2], workgroups: [2, 3, 2] }, (k) => {
      const params = k.buffer("params", "vec4u", "uniform", 2);
      k.buffer("unused", "f32", "read");
      const places = k.buffer("target", "vec3u", "read_write");
      const totals = k.buffer("totals", "atomic<i32>", "read_write");
      const count = k.workgroup("count", "atomic<u32>", 1);
      const limit = k.workgroup("limit", "u32", 1);
      const { x, y, z } = k.globalId;
      const place = k.let("place", z.mul(9).add(y).mul(8).add(x));
      k.if(k.localIndex.eq(0), () => count.atomicStore(0, 0));
      k.barrier();
      count.atomicAdd(0, params.at(1).at(k.localId.x));
      k.barrier();
      k.if(k.localIndex.eq(5), () => limit.store(0, count.atomicLoad(0)));
      const total = k.let("total", k.uniformLoad(limit, 0));
      k.if(total.gt(0), () => k.storageBarrier());
      places.store(place, k.localId.add(k.workgroupId.mul(16)).add(k.workgroupCount.mul(total)));
      const value = k.let("value", i32(place).sub(100).mul(2));
      for (const [i, fn] of (["atomicAdd", "atomicMax", "atomicMin", "atomicOr", "atomicAnd"] as const).entries()) {
        totals[fn](i, value);
      }
    });
    const params = Uint32Array.of(0, 0, 0, 0, 1, 2, 3, 4);
    await expectAgreement(program, [
      params,
      new Float32Array(1),
      new Uint32Array(288 * 4),
      Int32Array.of(1, 0, 0, 0, -1),
    ]);
  });

  test("subgroup operations under divergence", async ({ skip }) => {
    const program = kernel(64, (k) => {
      const out = k.buffer("out", "vec4u", "read_write");
      const t = k.localIndex;
      k.if(t.mod(3).ne(0), () =>
        out.store(t, vec4u(wgsl.subgroupAdd(t), wgsl.subgroupMin(t), wgsl.subgroupBroadcastFirst(t), k.subgroupId)),
      );
    });
    skip(!device.supports(program), "the adapter has no subgroups");
    await expectAgreement(program, [new Uint32Array(256)]);
  });

  test("constants that WGSL would refuse at compile time", async () => {
    const program = kernel(4, (k) => {
      const out = k.buffer("out", "vec4u", "read_write");
      const tile = k.workgroup("tile", "u32", 4);
      const t = k.localIndex.add(9);
      const rows = [
        vec4u(t.div(0), t.mod(0), t.shl(33), t.shr(64)),
        vec4u(0xffffffff)
          .add(vec4u(1, 2, 3, 4))
          .mul(vec4u(2 ** 31))
          .div(vec4u(0, 1, 0, 2)),
        vec4u(
          vec4i(-(2 ** 31))
            .div(-1)
            .sub(i32(t).sub(-(2 ** 31))),
        ),
        vec4u(extractBits(t, 30, 5), extractBits(t, t, 40), clamp(t, 5, 2), u32(f32(-3))),
        bitcast("vec4u", wgsl.vec4f(3.4028234663852886e38, -0, 1.17549435e-38, 0.1)),
      ];
      for (const [i, row] of rows.entries()) out.store(k.localIndex.add(4 * i), row);
      k.if(t.eq(0), () => {
        const overflows = f32(3e38)
          .mul(3e38)
          .add(bitcast("f32", 0x7f800000))
          .add(wgsl.sqrt(f32(-1)));
        tile.store(4, u32(overflows).add(out.at(i32(-1)).at(7)));
      });
    });
    await expectAgreement(program, [new Uint32Array(80)]);
  });

  test("a float divided by a constant zero, and a binding that only dead code uses", async () => {
    const program = kernel(1, (k) => {
      const [dead, out] = [k.buffer("dead", "f32", "read"), k.buffer("out", "f32", "read_write")];
      k.if(k.localIndex.eq(1), () => out.store(0, out.at(0).div(0).mod(0)));
      k.return();
      out.store(0, dead.at(0));
    });
    await expectAgreement(program, [Float32Array.of(1), Float32Array.of(2)]);
  });

  test("a program nested as deeply as the limits allow", async () => {
    const program = kernel(4, (k) => {
      const out = k.buffer("out", "u32", "read_write");
      let value: Expr<"u32"> = k.localIndex;
      for (let depth = 1; depth < PROGRAM_LIMITS.expressionDepth; depth++) {
        value = depth % 2 ? wgsl.max(1, value) : wgsl.min(100, value);
      }
      const nest = (depth: number): void =>
        depth === 0 ? out.store(k.localIndex, value) : k.if(k.localIndex.lt(3), () => nest(depth - 1));
      nest(PROGRAM_LIMITS.blockDepth);
    });
    await expectAgreement(program, [new Uint32Array(4)]);
  });

  test.for(Object.entries(barrierCases))(
    "the compiler judges a barrier alike: %s",
    async ([, { program }], { skip }) => {
      skip(!device.supports(program), "the adapter has no subgroups");
      const compiles = await device.run(program, [new Uint32Array(64), new Uint32Array(64)]).then(
        () => "accepted",
        (error: Error) => (error.message.includes("uniform") ? "divergent-barrier" : error.message),
      );
      expect(codeOf(() => validateProgram(program))).toBe(compiles);
    },
  );

  const products = [
    { component: "f16", result: "f32", element: "f16", perElement: 1 },
    { component: "f16", result: "f32", element: "vec4h", perElement: 4 },
    { component: "i8", result: "i32", element: "u32", perElement: 4 },
    { component: "u8", result: "u32", element: "u32", perElement: 4 },
  ] as const;
  test.for(products)("a subgroup matrix product of $component from $element", async (product, { skip }) => {
    const { component, result, element, perElement } = product;
    const size = device.matrixSize(component, result);
    if (!size) return skip("the adapter has no such subgroup matrices");
    const { M, N, K } = size;
    const program = kernel(2 * device.subgroupSize, (k) => {
      const input = k.buffer("input", element, "read");
      const out = k.buffer("out", result, "read_write");
      const stride = (2 * K) / perElement;
      const sum = k.var("sum", wgsl.zeroMatrix(matrixType("result", result, M, N)));
      k.for("i", { below: stride, step: K / perElement }, (i) => {
        const offset = k.subgroupId.mul(M * stride).add(i);
        const left = k.let("left", input.loadMatrix(matrixType("left", component, M, K), { offset, stride }));
        const layout = { offset: i.add(2 * M * stride), stride, columnMajor: true };
        const right = input.loadMatrix(matrixType("right", component, K, N), layout);
        sum.set(wgsl.subgroupMatrixMultiplyAccumulate(left, right, sum));
      });
      out.storeMatrix(sum, { offset: k.subgroupId.mul(M), stride: 2 * M, columnMajor: true });
    });
    const values = Array.from({ length: (2 * M + N) * 2 * K }, (_, i) => ((i * 37) % 23) - 11);
    const input = component === "f16" ? Uint16Array.from(values, halfToBits) : Int8Array.from(values);
    await expectAgreement(program, [input, new Uint8Array(4 * 2 * M * N)]);
  });

  test("half-precision storage and literals", async ({ skip }) => {
    const program = kernel(8, (k) => {
      const halves = k.buffer("halves", "f16", "read_write");
      halves.store(
        k.localIndex,
        halves
          .at(k.localIndex)
          .mul(0.1)
          .add(select(f16(-2), 3e-4, bool(k.localIndex))),
      );
    });
    skip(!device.supports(program), "the adapter has no f16");
    await expectAgreement(program, [Uint16Array.from([0, 1, -2, 4, 8, -16, 0.5, 1024], halfToBits)]);
  });
});
