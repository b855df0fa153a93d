import { getCodec } from "@plumbline/codecs";
import { Executor } from "@plumbline/executor";
import { expect, test, vi } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";

const options = { dimensions: 8, subspaces: 2, centroids: 10 };
/** Ten clusters 10 apart, with noise up to 0.01, so that no vector is nearly as close to two centroids. */
const vectors = Float32Array.from(
  { length: 300 * 8 },
  (_, i) => 10 * ((Math.floor(i / 8) * 3 + i) % 10) + Math.sin(i) / 100,
);

async function expectTrainsThrough(executor: Executor): Promise<void> {
  const run = vi.spyOn(executor, "run");
  const [bound, alone] = [getCodec("pq", options), getCodec("pq", options)];
  await bound.bind({ backend: executor }).train(vectors);
  await alone.train(vectors);
  expect(run).toHaveBeenCalled();
  expect(bound.save()).toEqual(alone.save());
  const decoded = await bound.decode(await bound.encode(vectors));
  expect(Math.max(...decoded.map((value, i) => Math.abs(value - vectors[i])))).toBeLessThan(0.02);
}

test("the product quantizer trains through a CPU-only executor", async () => {
  await expectTrainsThrough(Executor.cpuOnly({ onNotice() {} }));
});

describeGpu("the product quantizer", () => {
  test("trains on an executor's GPU, and lands on the CPU when the device is lost", async () => {
    const onFallback = vi.fn();
    const executor = await Executor.create({ backend: "gpu", onFallback, onNotice() {} });
    const device = executor.gpuContext?.device as GPUDevice;
    const submit = vi.spyOn(device.queue, "submit");
    await expectTrainsThrough(executor);
    expect(submit).toHaveBeenCalled();
    expect(onFallback).not.toHaveBeenCalled();

    submit.mockImplementationOnce(() => device.destroy());
    await expectTrainsThrough(executor);
    expect(onFallback).toHaveBeenCalledExactlyOnceWith(expect.objectContaining({ op: "pq_assign", kind: "backend" }));
    await executor.dispose();
  });
});
