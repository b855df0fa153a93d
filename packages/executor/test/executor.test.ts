import { defineProgram, interpret } from "@plumbline/ir";
import { afterEach, expect, test, vi } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { type ComputeOp, Executor, type ExecutorOptions, type FallbackEvent, inspectGpu } from "../src/index.js";
import { pause } from "./support/rig.js";

const executors: Executor[] = [];

afterEach(async () => {
  await Promise.all(executors.splice(0).map((executor) => executor.dispose()));
  vi.restoreAllMocks();
});

async function create(options: ExecutorOptions): Promise<[Executor, FallbackEvent[], string[]]> {
  const events: FallbackEvent[] = [];
  const notices: string[] = [];
  const listeners = {
    onFallback: (event: FallbackEvent) => events.push(event),
    onNotice: (notice: string) => notices.push(notice),
  };
  const executor = await Executor.create({ ...listeners, ...options });
  executors.push(executor);
  return [executor, events, notices];
}

function offering(adapter: () => unknown): GPU {
  return { requestAdapter: async () => adapter() } as unknown as GPU;
}

/** An op that says which path answered. */
function where(onGpu: (device: GPUDevice) => unknown): ComputeOp<void, string> {
  return {
    name: "where",
    async gpu({ device }) {
      await onGpu(device);
      return "gpu";
    },
    cpu: () => "cpu",
  };
}

const misuse = (device: GPUDevice): unknown => device.createBuffer({ size: 4, usage: 0 });

const scale = defineProgram("scale", { workgroupSize: 4 }, (k) => {
  const factor = k.buffer("factor", "vec4u", "uniform", 1);
  const values = k.buffer("values", "u32", "read_write");
  const count = k.buffer("count", "atomic<u32>", "read_write");
  values.store(k.localIndex, values.at(k.localIndex).mul(factor.at(0).x));
  count.atomicAdd(0, 1);
});
const scaleInputs = [Uint32Array.of(3, 0, 0, 0), Uint32Array.of(9, 1, 2, 3, 4).subarray(1), undefined];

test.each([
  ["no adapter", () => null],
  ["driver crashed", () => Promise.reject(new Error("driver crashed"))],
])("with %s, auto says why it runs on the CPU and gpu refuses", async (reason, adapter) => {
  const gpu = offering(adapter);
  const [executor, events, notices] = await create({ gpu });
  expect(await executor.run(where(misuse), undefined)).toBe("cpu");
  expect([executor.hasGpu, events, notices]).toEqual([false, [], [expect.stringContaining(reason)]]);
  await expect(create({ backend: "gpu", gpu })).rejects.toMatchObject({ code: "no-gpu" });
  expect(await inspectGpu(gpu)).toEqual({ reason: expect.stringContaining(reason) });
});

test("auto passes over a software adapter", async () => {
  const [executor, , notices] = await create({ gpu: offering(() => ({ info: { description: "SwiftShader" } })) });
  expect([executor.hasGpu, notices]).toEqual([false, [expect.stringMatching(/software.*SwiftShader/)]]);
});

test("the cpu backend never touches WebGPU, and says so once on stderr", async () => {
  const adapter = vi.fn();
  const [executor] = await create({ backend: "cpu", gpu: offering(adapter) });
  expect(await executor.reprobe()).toBe(false);
  expect(adapter).not.toHaveBeenCalled();

  const stderr = vi.spyOn(console, "error").mockImplementation(() => {});
  Executor.cpuOnly();
  expect(stderr.mock.calls).toEqual([[expect.stringContaining("Running on the CPU")]]);
});

test("a program runs on the CPU, and bad input on neither path", async () => {
  const [executor] = await create({ backend: "cpu" });
  const outputs = await executor.run(scale, scaleInputs);
  expect(outputs.map((bytes) => [...new Uint32Array(bytes.buffer)])).toEqual([[3, 6, 9, 12], [4]]);
  await expect(executor.run(scale, [new Uint8Array(3)])).rejects.toMatchObject({ code: "invalid-input" });
  await executor.dispose();
  await expect(executor.run(scale, scaleInputs)).rejects.toMatchObject({ code: "disposed" });
});

describeGpu("on a device", () => {
  test("a program gives the interpreter's bytes", async () => {
    const [executor, events] = await create({ backend: "gpu" });
    expect(await executor.run(scale, scaleInputs)).toEqual(interpret(scale, scaleInputs).outputs);
    expect(events).toEqual([]);
  });

  test("an op that throws lands on the CPU, and is reported", async () => {
    const [executor, events] = await create({ backend: "gpu" });
    const cause = new Error("no");
    const failing = where(() => Promise.reject(cause));
    expect(await executor.run(failing, undefined)).toBe("cpu");
    expect(events).toEqual([{ op: "where", kind: "backend", cause }]);
  });

  test("attempts at the same time do not see each other's errors", async () => {
    const [executor, events] = await create({ backend: "gpu" });
    const ops = [where((device) => pause(5).then(() => misuse(device))), where(() => pause(20))];
    expect(await Promise.all(ops.map((op) => executor.run(op, undefined)))).toEqual(["cpu", "gpu"]);
    expect(events).toMatchObject([{ cause: { fault: "validation" } }]);
  });

  test("no answer is taken from a lost device, and reprobe finds another", async () => {
    const [executor, events] = await create({ backend: "gpu" });
    const destroying = where((device) => device.destroy());
    const harmless = where(() => {});
    expect(await executor.run(destroying, undefined)).toBe("cpu");
    expect([executor.hasGpu, executor.gpuContext]).toEqual([false, undefined]);
    expect(events).toMatchObject([{ cause: { fault: "lost" } }]);
    expect(await executor.reprobe()).toBe(true);
    expect(await executor.run(harmless, undefined)).toBe("gpu");
  });

  test("an op that hangs lands on the CPU, as do those behind it", async () => {
    const [executor, events] = await create({ backend: "gpu", watchdogMs: 40 });
    const ops = [where(() => new Promise(() => {})), where(() => {})];
    expect(await Promise.all(ops.map((op) => executor.run(op, undefined)))).toEqual(["cpu", "cpu"]);
    expect([executor.hasGpu, events[0].cause]).toMatchObject([false, { fault: "hang" }]);
  });

  test("inspectGpu gives the device's limits", async () => {
    const { adapter } = await inspectGpu();
    expect(adapter?.limits.maxStorageBufferBindingSize).toBeGreaterThanOrEqual(128 * 2 ** 20);
  });
});
