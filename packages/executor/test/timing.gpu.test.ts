import { expect, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { timePasses } from "../src/gpu/timing.js";
import { probeGpu } from "../src/webgpu/context.js";

describeGpu("timing on a device with no timestamps", () => {
  test("runs each pass once, in order, and gives each a time", async () => {
    const { context } = await probeGpu({ acceptSoftware: true });
    const real = context?.device as GPUDevice;
    const device = { features: new Set(), queue: real.queue, createCommandEncoder: () => real.createCommandEncoder() };
    const ran: number[] = [];
    const passes = [0, 1, 2].map((index) => (pass: GPUComputePassEncoder) => {
      ran.push(index);
      pass.end();
    });
    const times = await timePasses(device as unknown as GPUDevice, passes, () => expect.unreachable());
    real.destroy();
    expect(ran).toEqual([0, 1, 2]);
    expect(times.map(Number.isFinite)).toEqual([true, true, true]);
  });
});
