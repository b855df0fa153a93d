import { defineProgram } from "@plumbline/ir";
import { expect, test, vi } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { WebGpuDevice } from "../src/gpu/webgpu.js";
import { probeGpu } from "../src/webgpu/context.js";

describeGpu("a WebGPU device", () => {
  test("runs each call once and in order, whether it was idle or busy", async () => {
    const { context } = await probeGpu({ acceptSoftware: true });
    const device = new WebGpuDevice(context);
    const hash = defineProgram("hash", { workgroupSize: 1 }, (k) => {
      const state = k.buffer("state", "u32", "read_write");
      k.if(k.globalId.x.eq(0), () => state.store(0, state.at(0).mul(31).add(k.workgroupCount.x)));
    });
    const range = { buffer: device.allocate(4), offset: 0, bytes: 4 };
    const bound = device.bind(await device.compile(hash), [range]);
    const counts = Array.from({ length: 101 }, (_, index) => index + 1);
    const calls = counts.map((count) => ({ bound, workgroups: [count, 1, 1] }));
    const hashed = (start) => counts.reduce((state, count) => (Math.imul(state, 31) + count) >>> 0, start);

    const results = await Promise.all([device.run(calls, [range]), device.run(calls, [range])]);
    expect(results.map(([bytes]) => new Uint32Array(bytes)[0])).toEqual([hashed(0), hashed(hashed(0))]);

    const submit = vi.spyOn(context.device.queue, "submit");
    const [inPieces] = await device.run(calls, [range], 10);
    expect([new Uint32Array(inPieces)[0], submit.mock.calls.length]).toEqual([hashed(hashed(hashed(0))), 11]);
    context.device.destroy();
  });
});
