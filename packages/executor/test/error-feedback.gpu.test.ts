import { getCodec } from "@plumbline/codecs";
import type { Task } from "@plumbline/codecs/internal/feedback";
import { expect, test, vi } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { type ComputeOp, Executor } from "../src/index.js";

type Product = Extract<Task, { depth: number }>;

/** More rows than one submission takes, of columns that move together. */
const columns = 96;
const inputs = Float32Array.from(
  { length: 2100 * columns },
  (_, index) => Math.sin(index ** 2) + Math.sin(Math.floor(index / columns) ** 2) * (1 + (index % columns) / 20),
);

async function sharesAfter(executor?: Executor): Promise<number[]> {
  const codec = getCodec("q4_0", { columns, calibration: "inputs" });
  await (executor ? codec.bind({ backend: executor }) : codec).train(inputs);
  return (codec.save().state as { shares: number[] }).shares;
}

describeGpu("error feedback", () => {
  test("trains on an executor's GPU, and lands on the CPU when the device is lost", async () => {
    const onFallback = vi.fn();
    const executor = await Executor.create({ backend: "gpu", onFallback, onNotice() {} });
    const device = executor.gpuContext?.device as GPUDevice;
    const submit = vi.spyOn(device.queue, "submit");
    const [alone, onGpu] = [await sharesAfter(), await sharesAfter(executor)];
    expect([submit.mock.calls.length, onFallback.mock.calls.length]).toEqual([2, 0]);
    expect(Math.max(...alone)).toBeGreaterThan(0.1);
    // The CPU's moments are of 12-bit values.
    expect(Math.max(...alone.map((share, at) => Math.abs(share - onGpu[at])))).toBeLessThan(1e-3);

    submit.mockImplementationOnce(() => void device.destroy());
    expect(await sharesAfter(executor)).toEqual(alone);
    expect(onFallback).toHaveBeenCalledOnce();
    await executor.dispose();
  });

  test("factors wide rows there, and carries their errors from span to span", async () => {
    const executor = await Executor.create({
      backend: "gpu",
      onFallback: ({ cause }) => expect.fail(cause.message),
      onNotice() {},
    });
    const run = vi.spyOn(executor, "run");
    const wide = 1088;
    const weights = inputs.subarray(0, 3 * wide).toReversed();
    const results = [];
    for (const backend of [executor, Executor.cpuOnly({ onNotice() {} })]) {
      const codec = getCodec("q4_0", { columns: wide, calibration: "inputs" }).bind({ backend });
      await codec.train(inputs.subarray(0, 64 * wide));
      const { shares } = codec.save().state as { shares: number[] };
      await codec.encode(weights);
      results.push(shares);
    }
    expect(run.mock.calls.map(([{ name }]) => name)).toEqual(["input moments", "Cholesky update", "error feedback"]);
    const [onGpu, onCpu] = results;
    expect(onGpu.findIndex((share, at) => !(Math.abs(share - onCpu[at]) < 1e-4))).toBe(-1);
    // A last bit can tip a rounding, so only the products are held to the CPU's.
    const [, , [op, product]] = run.mock.calls as unknown as [ComputeOp<Product, Float32Array>, Product][];
    const { a, b, depth, columns: rows } = product;
    const terms = Array.from(
      { length: depth },
      (_, line) => a.values[line * a.stride + 5] * b.values[line * b.stride + 2],
    );
    const sums = await executor.run(op, product);
    expect(sums[5 * rows + 2] / terms.reduce((sum, term) => sum + term)).toBeCloseTo(1, 3);
    await executor.dispose();
  });
});
