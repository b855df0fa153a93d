import { defineProgram } from "@plumbline/ir";
import { expect, onTestFinished, test, vi } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { times } from "../src/base/counting.js";
import { WebGpuDevice } from "../src/gpu/webgpu.js";
import { compilerFor } from "../src/platform/node-compiler.js";
import { type GpuContext, probeGpu } from "../src/webgpu/context.js";

const open = async (): Promise<GpuContext> => (await probeGpu({ acceptSoftware: true })).context as GpuContext;
const shader = (size: number): string => `@compute @workgroup_size(${size}) fn main() {}`;

describeGpu("compiling with other devices' help", () => {
  test("gives pipelines of the real device, each once, and blames a bad shader alone", async () => {
    const context = await open();
    onTestFinished(() => context.device.destroy());
    const siblings = [await open(), await open()].map(({ device }) => device);
    const destroyed = Promise.all(siblings.map(({ lost }) => lost));
    const device = new WebGpuDevice(context);
    // The real device is slow until both siblings are at work.
    const helped = vi.waitUntil(() => siblings.length === 0, 60_000);
    const guard: WebGpuDevice["guard"] = (work) => device.guard(work).finally(() => helped);
    const compile = compilerFor({ ...context, sibling: async () => siblings.pop() }, guard, 0);

    const pipelines = times(20, (index) => compile({ label: "good", code: shader(1 + index) }));
    const [first, again] = times(2, () => device.compile(defineProgram("twice", { workgroupSize: 1 }, () => {})));
    expect(await again).toBe(await first);
    await expect(compile({ label: "bad", code: "fn" })).rejects.toMatchObject({ fault: "validation" });
    await destroyed;
    const bound = (await Promise.all(pipelines)).map((pipeline) => device.bind(pipeline, []));
    await device.guard(() =>
      device.run(
        bound.map((each) => ({ bound: each, workgroups: [1, 1, 1] })),
        [],
      ),
    );
  });
});
