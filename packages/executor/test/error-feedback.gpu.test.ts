import { getCodec } from "@plumbline/codecs";
import { expect, test, vi } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { Executor } from "../src/index.js";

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
});
