import { setTimeout } from "node:timers/promises";
import { loadCodebooks } from "@plumbline/codecs";
import type { Weight } from "@plumbline/ir";
import { expect, onTestFinished, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { WEIGHT_FORMATS } from "../../conform/src/cases/scene.js";
import { storedBytes } from "../src/backend/weight-bytes.js";
import { mix } from "../src/base/gumbel.js";
import { STAGED_BYTES } from "../src/gpu/device.js";
import { packingOf, packRows, partsOf } from "../src/gpu/packing.js";
import { cellOf } from "../src/gpu/repack/moves.js";
import { Upload } from "../src/gpu/upload.js";
import { StagingUploader } from "../src/gpu/uploader.js";
import { WebGpuDevice } from "../src/gpu/webgpu.js";
import { type GpuContext, probeGpu } from "../src/webgpu/context.js";

async function open() {
  const context = (await probeGpu({ acceptSoftware: true })).context as GpuContext;
  const device = new WebGpuDevice(context);
  const uploader = new StagingUploader(context.device, (work) => device.guard(work), 256);
  onTestFinished(() => context.device.destroy());
  // Otherwise a software adapter leaves repacking to the host.
  Object.assign(device.capabilities, { compact: false });
  return { context, device, uploader };
}

async function read(weight: Weight, first: number, rows: number): Promise<Uint8Array> {
  const start = storedBytes({ ...weight, rows: first });
  return new Uint8Array(storedBytes({ ...weight, rows })).map((_, index) => mix(start + index));
}

async function readInPlace(weight: Weight, first: number, rows: number, spare?: ArrayBuffer): Promise<Uint8Array> {
  const bytes = await read(weight, first, rows);
  if (!spare) return bytes;
  new Uint8Array(spare).set(bytes);
  return new Uint8Array(spare, 0, bytes.length);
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

  test.for([false, true])("repack every format as the host does (read in place: %s)", async (takesSpare) => {
    const { device } = await open();
    await loadCodebooks(WEIGHT_FORMATS);
    // The first has several chunks, and the second's rows end inside a cell. All end inside a tile.
    const weights = [
      { name: "long", format: "q6_k", rows: 5013, columns: 2048 },
      { name: "odd", format: "f16", rows: 19, columns: 45 },
      ...WEIGHT_FORMATS.map((format) => ({ name: format, format, rows: 19, columns: 768 })),
    ] as Weight[];
    const upload = await Upload.open(device, takesSpare ? readInPlace : read, 1, 0);
    const ranges = weights.map((weight) => {
      const [part] = partsOf(weight, device.capabilities);
      const bytes = part.tiles * packingOf(weight).tileBytes;
      const buffer = device.allocate(bytes);
      upload.addMatrix(weight, part, { buffer, offset: 0, bytes: buffer.size });
      return { buffer, offset: 0, bytes };
    });
    await upload.run({});
    for (const [index, found] of (await device.run([], ranges)).entries()) {
      const weight = weights[index];
      const expected = packRows(packingOf(weight), await read(weight, 0, weight.rows), weight.rows);
      expect(Buffer.compare(new Uint8Array(found), expected), weight.name).toBe(0);
    }
    const onDevice = WEIGHT_FORMATS.filter((format) => cellOf(format));
    expect(onDevice).toEqual(expect.arrayContaining(["f16", "bf16", "q4_0", "q8_0", "q4_k", "q5_k", "q6_k"]));
    expect(onDevice).not.toContain("tq1_0");
  });

  test.for(["device", "buffers"])("keep a read's memory until it ends, whoever destroys the %s", async (what) => {
    const { context, device } = await open();
    const weight = { name: "w", format: "q4_0", rows: 64, columns: 256 } as Weight;
    const lengths: number[] = [];
    let memory: ArrayBuffer | undefined;
    const interrupted = async (_: Weight, first: number, rows: number, spare?: ArrayBuffer) => {
      memory = spare;
      if (what === "device") context.device.destroy();
      else device.dispose();
      await setTimeout(20);
      lengths.push(spare?.byteLength ?? 0);
      return readInPlace(weight, first, rows, spare);
    };
    const upload = await Upload.open(device, interrupted, 1, 0);
    const [part] = partsOf(weight, device.capabilities);
    const buffer = device.allocate(part.tiles * packingOf(weight).tileBytes);
    upload.addMatrix(weight, part, { buffer, offset: 0, bytes: buffer.size });
    await expect(upload.run({})).rejects.toMatchObject({ name: "GpuError" });
    expect([...lengths, memory?.byteLength]).toEqual([STAGED_BYTES, 0]);
  });

  test("report a copy that the device refuses", async () => {
    const { device, uploader } = await open();
    await uploader.write(device.allocate(16), 0, new Uint8Array(32));
    await expect(uploader.finish()).rejects.toMatchObject({ fault: "validation" });
  });
});
