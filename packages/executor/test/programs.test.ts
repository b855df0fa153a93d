import { defineProgram, interpret, type Program, type ProgramInput, wgsl } from "@plumbline/ir";
import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { chainOp, Executor, programOp } from "../src/index.js";

const cpu = Executor.cpuOnly({ onNotice() {} });
const floats = (bytes: Uint8Array<ArrayBuffer>): number[] => [...new Float32Array(bytes.buffer)];
const counting = (length: number): Float32Array => Float32Array.from({ length }, (_, i) => Math.sin(i));

async function expectInterpreted(program: Program, inputs: ProgramInput[]): Promise<void> {
  const { outputs } = interpret(program, inputs);
  for (const threads of [1, 2]) expect(await cpu.run(program, inputs, { threads })).toEqual(outputs);
}

describe("a program on the CPU gives the interpreter's bytes", () => {
  const side = fc.integer({ min: 1, max: 9 });
  const triple = fc.tuple(side, side, fc.integer({ min: 1, max: 3 }));

  test("for every id, whatever the workgroup's shape", async () => {
    const holds = fc.asyncProperty(triple, triple, fc.boolean(), async (workgroupSize, workgroups, waits) => {
      const [width, height, depth] = workgroups.map((count, axis) => count * workgroupSize[axis]);
      const program = defineProgram("ids", { workgroupSize, workgroups }, (k) => {
        const out = k.buffer("out", "vec4u", "read_write");
        const { x, y, z } = k.globalId;
        const at = k.let("at", z.mul(height).add(y).mul(width).add(x).mul(2));
        if (waits) k.barrier();
        out.store(at, wgsl.vec4u(k.localId, k.localIndex));
        out.store(at.add(1), wgsl.vec4u(k.workgroupId, k.subgroupId.mul(100).add(k.subgroupLane)));
      });
      const inputs = [new Uint32Array(8 * width * height * depth)];
      const [found] = await cpu.run(program, inputs);
      expect(Buffer.compare(found, interpret(program, inputs).outputs[0])).toBe(0);
    });
    await fc.assert(holds, { numRuns: 25 });
  });

  test.each([1, 6, 32, 70])("for subgroup operations under divergence, in a workgroup of %i", (workgroupSize) => {
    const program = defineProgram("subgroups", { workgroupSize, workgroups: 3 }, (k) => {
      const x = k.buffer("x", "f32", "read_write");
      const mine = k.var("mine", x.at(k.globalId.x));
      mine.set(mine.add(wgsl.subgroupShuffle(mine, 0)));
      if (workgroupSize % 2 === 0) mine.set(wgsl.subgroupShuffleXor(mine, 1));
      k.for("round", { below: k.localIndex.mod(4) }, () => {
        k.if(mine.lt(0.5), () => mine.set(mine.add(wgsl.subgroupAdd(mine)).mul(0.1)));
        mine.set(mine.add(wgsl.subgroupMax(mine)).sub(wgsl.subgroupBroadcastFirst(mine)));
      });
      x.store(k.globalId.x, mine.add(wgsl.subgroupMin(mine)));
    });
    return expectInterpreted(program, [counting(3 * workgroupSize)]);
  });

  test("for every half, and for floats rounded to one", () => {
    const program = defineProgram("halves", { workgroupSize: 64, workgroups: 0x7c00 / 32 }, (k) => {
      const [halves, out] = [k.buffer("halves", "f16", "read"), k.buffer("out", "vec4h", "read_write")];
      const x = k.let("x", wgsl.f32(halves.at(k.globalId.x)));
      out.store(k.globalId.x, wgsl.vec4h(...[1, 1 + 2 ** -11, 1.5, 0.3].map((factor) => wgsl.f16(x.mul(factor)))));
    });
    const halves = Uint16Array.from({ length: 2 * 0x7c00 }, (_, i) => (i >> 1) | ((i & 1) << 15));
    const inputs = [halves, new Uint16Array(4 * halves.length)];
    const [expected] = interpret(program, inputs).outputs;
    return expect(cpu.run(program, inputs).then(([found]) => Buffer.compare(found, expected))).resolves.toBe(0);
  });

  test("for accesses out of bounds, which read zeros and write nothing", () => {
    const program = defineProgram("stray", { workgroupSize: 16 }, (k) => {
      const [x, out] = [k.buffer("x", "f32", "read"), k.buffer("out", "f32", "read_write")];
      k.buffer("after", "f32", "read_write").store(0, 7);
      out.store(k.localIndex, x.at(k.localIndex.sub(2)).add(x.at(k.localIndex)).add(x.at(99)));
    });
    return expectInterpreted(program, [counting(5), new Float32Array(13), new Float32Array(4)]);
  });

  test("for atomics that threads race for", async () => {
    const program = defineProgram("tally", { workgroupSize: 8, workgroups: 60_000 }, (k) => {
      const tally = k.buffer("tally", "atomic<u32>", "read_write");
      tally.atomicAdd(0, 1);
      tally.atomicMax(1, k.globalId.x);
    });
    const [bytes] = await cpu.run(program, [new Uint32Array(2)], { threads: 2 });
    expect([...new Uint32Array(bytes.buffer)]).toEqual([480_000, 479_999]);
  });
});

test("a matmul of one thread a workgroup runs at full size", async () => {
  const N = 256;
  const matmul = defineProgram("matmul", { workgroupSize: 1, workgroups: [N, N, 1] }, (k) => {
    const [a, b, c] = [k.buffer("a", "f32", "read"), k.buffer("b", "f32", "read"), k.buffer("c", "f32", "read_write")];
    const { x, y } = k.globalId;
    const sum = k.var("sum", wgsl.f32(0));
    k.for("i", { below: N }, (i) => sum.set(sum.add(a.at(y.mul(N).add(i)).mul(b.at(i.mul(N).add(x))))));
    c.store(y.mul(N).add(x), sum);
  });
  const a = counting(N * N);
  const reversal = new Float32Array(N * N).map((_, i) => Number(Math.floor(i / N) + (i % N) === N - 1));
  const [c] = await cpu.run(matmul, [a, reversal, new Float32Array(N * N)]);
  expect(floats(c).filter((value, i) => value !== a[i - (i % N) + N - 1 - (i % N)])).toEqual([]);
});

const double = defineProgram("double", { workgroupSize: 2 }, (k) => {
  const [from, to] = [k.buffer("source", "f32", "read"), k.buffer("target", "f32", "read_write")];
  to.store(k.globalId.x, from.at(k.globalId.x).mul(2));
});

test("a signal stops an endless loop while the event loop runs, and the runs behind it go on", async () => {
  const endless = defineProgram("endless", { workgroupSize: 1 }, (k) => {
    const x = k.buffer("x", "u32", "read_write");
    k.while(x.at(0).ne(1), () => x.store(0, x.at(0).add(2)));
  });
  await cpu.run(double, [counting(2), counting(2)]);
  const stuck = cpu.run(endless, [], { signal: AbortSignal.timeout(300) });
  const queued = cpu.run(endless, [], { signal: AbortSignal.timeout(1) });
  const behind = cpu.run(double, [Float32Array.of(1, 2), new Float32Array(2)]);
  await expect(queued).rejects.toMatchObject({ name: "TimeoutError" });
  await expect(stuck).rejects.toMatchObject({ name: "TimeoutError" });
  expect(floats((await behind)[0])).toEqual([2, 4]);
});

const WRONG_INPUTS = [[Float64Array.of(1, 2)], [[1, 2]], [Int32Array.of(1, 2)], ["12345678"], [null]];

function refusesWrongInputs(create: () => Promise<Executor>): void {
  test.each(WRONG_INPUTS)("%o is refused for a buffer of f32", async (input) => {
    const refusal = { code: "invalid-input", message: expect.stringMatching(/source is of type .* holds f32/) };
    await expect((await create()).run(double, [input, counting(2)])).rejects.toMatchObject(refusal);
    expect(() => interpret(double, [input, counting(2)])).toThrow(/source is of type/);
  });
}

const quadruple = chainOp(
  [
    { program: double, workgroups: 2, bind: { source: "x", target: "middle" } },
    { program: double, workgroups: 2, bind: { source: "middle", target: "y" } },
  ],
  ["y"],
);
const BUFFERS = { x: Float32Array.of(1, 2, 3, 4), middle: new Float32Array(4), y: new Float32Array(4) };

describe("on the CPU", () => {
  refusesWrongInputs(async () => cpu);

  test("a chain passes its results on, and leaves its inputs as they were", async () => {
    expect(floats((await cpu.run(quadruple, BUFFERS)).y)).toEqual([4, 8, 12, 16]);
    expect([...BUFFERS.x, ...BUFFERS.middle]).toEqual([1, 2, 3, 4, 0, 0, 0, 0]);
  });

  test("a chain names a buffer that is missing, unknown, or both read and written", async () => {
    await expect(cpu.run(quadruple, { ...BUFFERS, middle: undefined })).rejects.toThrow(/the input middle/);
    await expect(cpu.run(quadruple, { ...BUFFERS, z: BUFFERS.x })).rejects.toThrow(/"z"; expected one of the chain's/);
    expect(() => chainOp([{ program: double, bind: { source: "target" } }], ["target"])).toThrow(/binds only once/);
    expect(() => programOp(double, { workgroups: 1.5 })).toThrow(/count of workgroups/);
  });
});

describeGpu("on a device", () => {
  const onFallback = vi.fn();
  async function create(): Promise<Executor> {
    const executor = await Executor.create({ backend: "gpu", onFallback, onNotice() {} });
    onTestFinished(() => executor.dispose());
    return executor;
  }
  refusesWrongInputs(create);

  test("a chain reads back only its outputs, and falls back as a whole", async () => {
    const executor = await create();
    const device = executor.gpuContext?.device as GPUDevice;
    const [createBuffer, submit] = [vi.spyOn(device, "createBuffer"), vi.spyOn(device.queue, "submit")];
    expect(floats((await executor.run(quadruple, BUFFERS)).y)).toEqual([4, 8, 12, 16]);
    expect([createBuffer.mock.calls.length, submit.mock.calls.length, onFallback.mock.calls]).toEqual([4, 1, []]);

    submit.mockImplementationOnce(() => device.destroy());
    expect(floats((await executor.run(quadruple, BUFFERS)).y)).toEqual([4, 8, 12, 16]);
    expect(onFallback).toHaveBeenCalledExactlyOnceWith(expect.objectContaining({ op: "double, double" }));
  });
});
