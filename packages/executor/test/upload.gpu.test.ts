import { expect, onTestFinished, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { StagingUploader } from "../src/gpu/uploader.js";
import { WebGpuDevice } from "../src/gpu/webgpu.js";
import { type GpuContext, probeGpu } from "../src/webgpu/context.js";

async function open() {
  const context = (await probeGpu({ acceptSoftware: true })).context as GpuContext;
  const device = new WebGpuDevice(context);
  const uploader = new StagingUploader(context.device, (work) => device.guard(work), 256);
  onTestFinished(() => context.device.destroy());
  return { device, uploader };
}

describeGpu("uploads through staging buffers", () => {
  test("put writes of any size in their places, though they are made at once and the buffers take turns", async () => {
    const { device, uploader } = await open();
    const data = Uint8Array.from({ length: 2400 }, (_, index) => 1 + (index % 251));
    const targets = [device.allocate(data.length), device.allocate(data.length)];
    const cuts = [0, 16, 256, 272, 1500, 2400];
    const writes = cuts
      .slice(1)
      .flatMap((end, index) =>
        targets.map((target) => uploader.write(target, cuts[index], data.subarray(cuts[index], end))),
      );
    await Promise.all(writes);
    await uploader.finish();
    const found = await device.run(
      [],
      targets.map((buffer) => ({ buffer, offset: 0, bytes: data.length })),
    );
    expect(found.map((bytes) => new Uint8Array(bytes))).toEqual([data, data]);
  });

  test("report a copy that the device refuses", async () => {
    const { device, uploader } = await open();
    await uploader.write(device.allocate(16), 0, new Uint8Array(32));
    await expect(uploader.finish()).rejects.toMatchObject({ fault: "validation" });
  });
});
