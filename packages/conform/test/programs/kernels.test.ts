import { readFileSync } from "node:fs";
import { checkKernel, checkOp, type KernelOutput } from "@plumbline/conform";
import { type ComputeOp, Executor, programOp } from "@plumbline/executor";
import { expect, test } from "vitest";
import { describeGpu } from "../../../../test/support/gpu.js";
import { doubling, doublingInputs } from "./backends.js";

const read = (path: string): string => readFileSync(new URL(path, import.meta.url), "utf8");

test("the README shows the example that runs, under another runner, and it is under 15 lines", () => {
  const example = read("./example.ts");
  expect(read("../../README.md")).toContain(`${example.slice(example.indexOf("\n\n"))}\`\`\``);
  expect(example.trimEnd().split("\n").length).toBeLessThan(15);
});

describeGpu("the README's example", async () => {
  await import("./example.js");
});

describeGpu("checkKernel", () => {
  const x = Float32Array.from({ length: 10 }, (_, i) => i + 1);
  const check = (body: string, output: Partial<KernelOutput> = {}, device?: GPUDevice): Promise<void> => {
    const wgsl = `
      @group(0) @binding(0) var<storage> x: array<f32>;
      @binding(1) @group(0) var<storage, read_write> y: array<f32>; // Not arrayLength(&y).
      @compute @workgroup_size(16) fn twice(@builtin(local_invocation_index) i: u32) { ${body} }`;
    return checkKernel({
      wgsl,
      device,
      workgroups: 1,
      buffers: [x, { expected: x.map((value) => 2 * value), ...output }],
    });
  };

  test.for([
    ["y[i] = 2 * x[i];", "The kernel wrote word 10 of y, which has 10."],
    ["if (i < 9) { y[i] = 2 * x[i]; }", "y[9], which was never written, is NaN; expected 20"],
    ["if (i < 10) { y[i] = 2 * min(x[i], 7); }", "y[7] is 14; expected 16 within 0.00000191 (3 of 10 values differ)."],
    ["y[i] = 2 * z[i];", "unresolved value 'z'"],
  ])("fails %s", async ([body, message]) => {
    await expect(check(body)).rejects.toThrow(message);
  });

  test("passes a kernel that asks for its output's length, and one that accumulates", async () => {
    await expect(check("if (i < arrayLength(&y)) { y[i] = 2 * x[i]; }")).resolves.toBeUndefined();
    await expect(check("if (i < 10) { y[i] += x[i]; }", { initial: x })).resolves.toBeUndefined();
    await expect(check("y[i] += x[i % 10];", { initial: x })).rejects.toMatchObject({ code: "overrun" });
  });

  test("takes the caller's device and bound", async () => {
    const executor = await Executor.create({ backend: "gpu", onNotice() {} });
    const rough = (output: Partial<KernelOutput>): Promise<void> =>
      check("if (i < 10) { y[i] = 2.001 * x[i]; }", output, executor.gpuContext?.device);
    await expect(rough({ tolerance: { relative: 1e-3 } })).resolves.toBeUndefined();
    await expect(rough({ tolerance: (_, index) => (index < 4 ? 1 : 0) })).rejects.toThrow("y[4] is");
    await expect(rough({ tolerance: 0.1 as never })).rejects.toMatchObject({ code: "bad-argument" });
    await executor.dispose();
  });
});

describeGpu("checkOp", () => {
  const answering = (onGpu: unknown, onCpu: unknown): ComputeOp<null, unknown> => ({
    name: "mine",
    gpu: () => onGpu,
    cpu: () => onCpu,
  });

  test("passes an op whose paths agree, or agree within the tolerance", async () => {
    await expect(checkOp(programOp(doubling), doublingInputs)).resolves.toBeUndefined();
    await expect(checkOp(answering(1.01, 1), null, { tolerance: { absolute: 0.1 } })).resolves.toBeUndefined();
    await expect(checkOp(answering(2, 1), null, { expected: 2 })).resolves.toBeUndefined();
  });

  test.for([
    [{ y: Float32Array.of(1, 3) }, { y: Float32Array.of(1, 2) }, "output.y[1] is 3; expected 2"],
    [Uint32Array.of(1, 2, 0), Uint32Array.of(1, 2), "output has 3 elements; expected exactly 2"],
    [Int32Array.of(1), Uint32Array.of(1), "output is of type Int32Array; expected Uint32Array"],
    [undefined, 1, "output is of type undefined; expected Number"],
  ] as const)("names the first difference of %o and %o", async ([onGpu, onCpu, message]) => {
    await expect(checkOp(answering(onGpu, onCpu), null)).rejects.toThrow(message);
  });

  test("fails for a device error, where an executor would fall back", async () => {
    const op: ComputeOp<null, number> = {
      name: "mine",
      gpu: ({ device }) => device.createBuffer({ size: 4, usage: 0 }).size,
      cpu: () => 4,
    };
    await expect(checkOp(op, null)).rejects.toMatchObject({ fault: "validation" });
  });
});
