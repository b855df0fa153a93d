import fc from "fast-check";
import { afterEach, expect, test, vi } from "vitest";
import type { Step } from "../src/backend/backend.js";
import type { GpuFault } from "../src/base/errors.js";
import { type Engine, ExecutorError, GpuError } from "../src/index.js";
import type { Limits } from "../src/plan/plan.js";
import { drain, microModel, pause, rig, type Script } from "./support/rig.js";
import { GREEDY, randomTokens } from "./support/tiny-model.js";

const sampling = { ...GREEDY, temperature: 1, seed: 9 };
const FAULTS = ["lost", "out-of-memory", "validation", "non-finite", "internal"] as const;
const never = new Promise<void>(() => {});

afterEach(() => void vi.restoreAllMocks());

function failAt(step: number, fault: GpuFault): Script {
  return { onStep: (index) => (index === step ? Promise.reject(new GpuError(fault, "Injected.")) : undefined) };
}

async function tokensOf(engine: Engine, prompt = randomTokens(30), maxTokens = 10): Promise<number[]> {
  return (await drain(engine.generate(prompt, { sampling, maxTokens }))).tokens;
}

const faultFree = await tokensOf((await rig()).engine);

test.each(FAULTS)("a step that fails with %s is replayed on the CPU", async (fault) => {
  const { engine, events, gpu } = await rig({ gpu: failAt(6, fault) });
  expect(await tokensOf(engine)).toEqual(faultFree);
  expect(events).toMatchObject([{ op: "step", kind: "backend", cause: { fault } }]);
  expect([engine.backend, engine.plan.backend, gpu.resident.size]).toEqual(["cpu", "cpu", 0]);
});

test("a hung step is given up on, and its device abandoned", async () => {
  const { engine, events, device } = await rig({ watchdogMs: 80, gpu: { onStep: (n) => (n < 4 ? undefined : never) } });
  expect(await tokensOf(engine)).toEqual(faultFree);
  expect(events).toMatchObject([{ cause: { fault: "hang" } }]);
  expect(device.abandoned).toBe(true);
});

test.each<[string, Script, object]>([
  ["fails", { onLoad: () => Promise.reject(new GpuError("out-of-memory", "Full.")) }, { fault: "out-of-memory" }],
  ["hangs", { onLoad: () => never }, { fault: "hang" }],
  ["has no kernel", { kernels: [] }, { code: "no-kernel" }],
])("a GPU that %s at load gives way to the CPU, unless told not to", async (_, gpu, cause) => {
  const { engine, events } = await rig({ gpu, watchdogMs: 20 });
  expect(await tokensOf(engine)).toEqual(faultFree);
  expect(events).toMatchObject([{ op: "load", cause }]);
  await expect(rig({ gpu, watchdogMs: 20, fallback: false })).rejects.toMatchObject(cause);
});

test("a slow or failing reader is not blamed on the GPU", async () => {
  const slow = vi
    .fn(microModel.read)
    .mockImplementationOnce((...range) => pause(150).then(() => microModel.read(...range)));
  expect((await rig({ model: { ...microModel, read: slow }, watchdogMs: 10 })).events).toEqual([]);

  const broken = vi.fn(microModel.read).mockRejectedValueOnce(new Error("unreadable"));
  await expect(rig({ model: { ...microModel, read: broken } })).rejects.toThrow("unreadable");
});

test("without fallback a failed step is thrown, and the next request loads the GPU again", async () => {
  const { engine, events, cpu } = await rig({ gpu: failAt(3, "lost"), fallback: false });
  await expect(tokensOf(engine)).rejects.toMatchObject({ fault: "lost" });
  expect(await tokensOf(engine)).toEqual(faultFree);
  expect([events, cpu.steps]).toEqual([[], []]);
});

test("after a loss it asks for a device between requests, less and less often", async () => {
  const clock = vi.spyOn(performance, "now").mockReturnValue(0);
  const { engine, device, cpu } = await rig({ gpu: failAt(3, "lost") });
  const requestAt = async (ms: number): Promise<unknown> => {
    clock.mockReturnValue(ms);
    expect(await tokensOf(engine)).toEqual(faultFree);
    return [engine.backend, device.probes - 1];
  };
  device.present = false;
  expect(await requestAt(0)).toEqual(["cpu", 0]);
  expect(await requestAt(900)).toEqual(["cpu", 0]);
  expect(await requestAt(1000)).toEqual(["cpu", 1]);
  device.present = true;
  expect(await requestAt(2900)).toEqual(["cpu", 1]);
  expect(await requestAt(3000)).toEqual(["gpu", 2]);
  expect(cpu.resident.size).toBe(0);
});

test("after any other fault it stays on the CPU", async () => {
  const { engine } = await rig({ gpu: failAt(3, "non-finite") });
  await tokensOf(engine);
  vi.spyOn(performance, "now").mockReturnValue(1e12);
  await tokensOf(engine);
  expect(engine.backend).toBe("cpu");
});

test("on the CPU, a non-finite value fails only the request that caused it", async () => {
  const onStep = (_: number, { spans }: Step): void => {
    if (spans.some((span) => span.tokens.join() === "7,7,7")) throw new ExecutorError("non-finite", "NaN.", "none.");
  };
  const { engine } = await rig({ gpu: { kernels: [] }, cpu: { onStep } });
  const outcomes = await Promise.allSettled([tokensOf(engine, [7, 7, 7]), tokensOf(engine)]);
  expect(outcomes).toMatchObject([{ reason: { code: "non-finite" } }, { value: faultFree }]);
});

test("a crashed CPU backend fails its requests, and the next one loads it again", async () => {
  const crash = new ExecutorError("cpu-failed", "A worker died.", "try again.");
  const cpu: Script = { onStep: (index) => (index === 3 ? Promise.reject(crash) : undefined) };
  const { engine } = await rig({ gpu: { kernels: [] }, cpu });
  await expect(tokensOf(engine)).rejects.toBe(crash);
  expect(await tokensOf(engine)).toEqual(faultFree);
});

const requests = fc.record({
  kind: fc.constantFrom("stream", "stream", "adjust", "evaluate"),
  shared: fc.nat(70),
  own: fc.integer({ min: 1, max: 20 }),
  seed: fc.nat(2),
  wanted: fc.integer({ min: 1, max: 24 }),
  startMs: fc.nat(12),
  breakAfter: fc.option(fc.integer({ min: 1, max: 8 }), { freq: 2 }),
  stallMs: fc.constantFrom(0, 0, 15),
});
type Request = typeof requests extends fc.Arbitrary<infer Value> ? Value : never;

async function perform(engine: Engine, request: Request): Promise<number[]> {
  const prompt = [...randomTokens(request.shared, 99), ...randomTokens(request.own, request.seed)];
  const results: number[] = [];
  if (request.kind === "evaluate") {
    for await (const { values } of engine.evaluate(prompt, { chunk: request.wanted })) {
      if (results.length === 0) await pause(request.stallMs);
      results.push(...values.logits);
    }
    return results;
  }
  const adjust = request.kind === "adjust" ? (logits: Float32Array): unknown => logits.reverse() : undefined;
  for await (const token of engine.generate(prompt, { sampling, maxTokens: request.wanted, stopTokens: [5], adjust })) {
    if (results.push(token) === request.breakAfter) break;
    if (results.length === 1) await pause(request.stallMs);
  }
  return results;
}

function expectWithin(limits: Limits, { spans }: Step): void {
  const sequences = spans.map((span) => span.sequence);
  expect(new Set(sequences).size).toBe(spans.length);
  expect(Math.max(...sequences)).toBeLessThan(limits.sequences);
  expect(spans.flatMap((span) => span.tokens).length).toBeLessThanOrEqual(limits.tokens);
  expect(spans.reduce((sum, span) => sum + span.outputs, 0)).toBeLessThanOrEqual(limits.outputs);
  expect(Math.max(...spans.flatMap((span) => span.pages))).toBeLessThan(limits.pages);
  expect(Math.max(...spans.map((span) => span.position + span.tokens.length))).toBeLessThanOrEqual(limits.context);
}

test("any mix of requests, in a tight cache and with a fault at any step, gives each its solo result", async () => {
  const schedules = fc.record({
    all: fc.array(requests, { minLength: 2, maxLength: 7 }),
    depth: fc.integer({ min: 1, max: 8 }),
    outputs: fc.constantFrom(2, 8),
    cacheTokens: fc.constantFrom(96, 128, 512),
    faultStep: fc.nat(60),
    fault: fc.constantFrom(...FAULTS),
  });
  const property = fc.asyncProperty(schedules, async ({ all, depth, outputs, cacheTokens, faultStep, fault }) => {
    const script = { ...failAt(faultStep, fault), depth, stepRows: { tokens: 24, outputs } };
    const { engine, gpu } = await rig({ context: 96, cacheTokens, gpu: script });
    const { limits } = engine.plan;
    const together = all.map((request) => pause(request.startMs).then(() => perform(engine, request)));
    const alone = all.map(async (request) => perform((await rig({ context: 96 })).engine, request));
    expect(await Promise.all(together)).toEqual(await Promise.all(alone));
    for (const step of gpu.steps) expectWithin(limits, step);
    await engine.dispose();
  });
  await fc.assert(property, { numRuns: 30 });
});
