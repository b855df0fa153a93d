import {
  type BackendResult,
  backendRegistry,
  checkProgram,
  defineBackend,
  registerBackend,
  webGpuBackend,
  withEveryBackend,
} from "@plumbline/conform";
import { defineProgram, wgsl } from "@plumbline/ir";
import { describe, expect, test, vi } from "vitest";
import { describeGpu } from "../../../../test/support/gpu.js";
import { doubling, doublingInputs, tampering } from "./backends.js";

const DOUBLED = [new Uint8Array(Uint32Array.of(2, 4, 6, 8).buffer)];
const [reference] = backendRegistry();
const honest = tampering("honest", () => ({}));

describe("the registry", () => {
  test("always holds the reference, and holds a name once", async () => {
    expect(backendRegistry().map(({ name }) => name)).toEqual(["reference", "wasm"]);
    for (const backend of [honest, honest, reference]) registerBackend(backend);
    backendRegistry().length = 0;
    const seen: unknown[] = [];
    await withEveryBackend(doubling, doublingInputs, (name, result) => seen.push([name, result]));
    const result = { ok: true, outputs: DOUBLED, byteLength: 16 };
    expect(seen).toEqual([
      ["reference", result],
      ["honest", result],
      ["wasm", result],
    ]);
  });

  test("refuses another reference, and what is no backend", () => {
    expect(() => registerBackend(tampering("reference", () => ({})))).toThrow(/belongs to the interpreter/);
    expect(() => registerBackend(Promise.resolve(honest) as never)).toThrow(/lacks a name/);
  });
});

describe("withEveryBackend", () => {
  test("goes on past a backend that throws, hangs, answers nonsense or spoils its inputs", async () => {
    const spoil = (_: unknown, inputs: Uint8Array[]): never => {
      inputs[0].fill(9);
      throw "spoilt";
    };
    const backends = [
      { name: "spoils", runWithByteLength: spoil },
      { name: "hangs", runWithByteLength: () => new Promise<never>(() => {}) },
      { name: "nonsense", runWithByteLength: () => undefined as never },
      honest,
    ];
    const results: BackendResult[] = [];
    await withEveryBackend(doubling, doublingInputs, (_, result) => results.push(result), { backends, timeoutMs: 20 });
    expect(results).toMatchObject([
      { error: { message: "spoilt" } },
      { error: { code: "timeout" } },
      { error: { code: "bad-backend" } },
      { outputs: DOUBLED },
    ]);
  });

  test("throws a handler's first error after the last backend", async () => {
    const handler = vi.fn(async (name: string) => Promise.reject(new Error(name)));
    await expect(
      withEveryBackend(doubling, doublingInputs, handler, { backends: [reference, honest] }),
    ).rejects.toThrow("reference");
    expect(handler).toHaveBeenCalledTimes(2);
  });
});

describe("the output's size", () => {
  test.for([
    [{ byteLength: 256 }, /padded: found 256 bytes; expected exactly 16/],
    [{ byteLength: 12 }, /truncated: found 12 bytes; expected exactly 16/],
    [{ outputs: [new Uint8Array(12)] }, /buffer out .* truncated: found 12 bytes; expected exactly 16/],
    [{ outputs: [] }, /gave 0 outputs for doubling; expected 1/],
    [{ byteLength: 2 ** 30 + 1 }, /1073741825 bytes of output; the limit is 1073741824/],
  ] as const)("fails for the wrong answer %#", async ([answer, message]) => {
    const backend = defineBackend(tampering("wrong", () => answer));
    await expect(backend.run(doubling, doublingInputs)).rejects.toThrow(message);
  });

  test("counts an empty or absent input as one element", async () => {
    const program = defineProgram("pair", { workgroupSize: 1 }, (k) => {
      k.buffer("a", "vec3f", "read_write").store(0, 1);
      k.buffer("b", "f16", "read_write").store(0, 1);
    });
    expect(await reference.runWithByteLength(program, [new Uint8Array(0)])).toMatchObject({ byteLength: 16 + 2 });
  });

  test("is free when there is no read-write buffer", async () => {
    const program = defineProgram("nothing", { workgroupSize: 1 }, () => {});
    expect(await defineBackend(tampering("padded", () => ({ byteLength: 4 }))).run(program, [])).toEqual([]);
  });

  test("is refused over 1 GiB before any input is touched", async () => {
    const runWithByteLength = vi.fn();
    // It has a length and no bytes, so any attempt to copy it would end in another error.
    const huge = { byteLength: 2 ** 30 + 4 } as ArrayBuffer;
    const refusal = { code: "output-too-large" };
    const backend = defineBackend({ name: "spy", runWithByteLength });
    await expect(backend.run(doubling, [doublingInputs[0], huge])).rejects.toMatchObject(refusal);
    await expect(checkProgram(doubling, [doublingInputs[0], huge], { backends: [backend] })).rejects.toMatchObject(
      refusal,
    );
    expect(runWithByteLength).not.toHaveBeenCalled();
  });
});

describe("checkProgram", () => {
  test("holds integers exactly, whatever the tolerance", async () => {
    const offByOne = tampering("off", ([out]) => ({ outputs: [out.with(8, 7)] }));
    const check = checkProgram(doubling, doublingInputs, { backends: [offByOne], tolerance: { absolute: 5 } });
    await expect(check).rejects.toThrow(
      "doubling fails on off: out[2] is 7; expected 6 exactly (1 of 4 values differ).",
    );
  });

  test("does not pass a program of which no output can be checked", async () => {
    const overflowing = defineProgram("overflowing", { workgroupSize: 1 }, (k) => {
      const x = k.buffer("x", "f32", "read_write");
      x.store(0, x.at(0).mul(x.at(0)));
    });
    await expect(checkProgram(overflowing, [Float32Array.of(1e30)])).rejects.toMatchObject({ code: "undecided" });
    expect((await checkProgram(overflowing, [Float32Array.of(3)])).at(-1)).toMatchObject({
      backend: "wasm",
      checked: 1,
    });
  });

  test("refuses a racy program, and a check of the reference against itself", async () => {
    const racy = defineProgram("racy", { workgroupSize: 2 }, (k) =>
      k.buffer("out", "u32", "read_write").store(0, k.localIndex),
    );
    await expect(checkProgram(racy, [], { backends: [honest] })).rejects.toMatchObject({ code: "hazard" });
    await expect(checkProgram(doubling, doublingInputs, { backends: [reference] })).rejects.toThrow(
      /no backend to compare/,
    );
  });
});

describeGpu("the WebGPU backend", () => {
  const halves = defineProgram("halves", { workgroupSize: 3 }, (k) => {
    k.buffer("out", "f16", "read_write").store(k.localIndex, wgsl.f16(k.localIndex).div(3));
  });

  test("runs on the probed device, and gives a length that is no whole word exactly", async ({ skip }) => {
    const backend = await webGpuBackend();
    expect(await backend.run(doubling, doublingInputs)).toEqual(DOUBLED);
    const [verdict] = await checkProgram(halves, [new Uint16Array(3)], { backends: [backend] });
    skip(verdict.status === "unsupported", "the adapter has no shader-f16");
    expect(verdict).toMatchObject({ status: "passed", checked: 3 });
  });

  test("on the caller's device, tells a missing feature from a failure, and reports its loss", async () => {
    const { create } = await import("webgpu");
    // Dawn crashes if this is collected before its devices.
    const gpu = Object.assign(globalThis, { dawn: create([]) }).dawn;
    const device = (await (await gpu.requestAdapter())?.requestDevice()) as GPUDevice;
    const backend = await webGpuBackend({ device, name: "mine" });
    expect(await checkProgram(halves, [new Uint16Array(3)], { backends: [backend] })).toMatchObject([
      { backend: "mine", status: "unsupported" },
    ]);

    const tooWide = { ...doubling, workgroupSize: [1024, 1, 1] } as const;
    const [bad, good] = await Promise.allSettled(
      [tooWide, doubling].map((program) => backend.run(program, doublingInputs)),
    );
    expect([bad.status, good]).toEqual(["rejected", { status: "fulfilled", value: DOUBLED }]);

    device.destroy();
    await expect(backend.run(doubling, doublingInputs)).rejects.toMatchObject({ fault: "lost" });
  });
});
