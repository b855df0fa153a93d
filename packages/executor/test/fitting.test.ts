import { beforeAll, describe, expect, test } from "vitest";
import { GpuError } from "../src/base/errors.js";
import { memoryOf } from "../src/cascade/sizing.js";
import type { Plan } from "../src/plan/plan.js";
import { drain, type Rig, rig, type Script } from "./support/rig.js";
import { tinyModel } from "./support/tiny-model.js";

const model = tinyModel({ width: 16, hidden: 16, layers: 4, heads: 2, kvHeads: 1, headDim: 8 });
const FULL = new GpuError("out-of-memory", "Full.");

function gpuBytes(plan: Plan): number {
  const { weights, cache, activations } = memoryOf(plan);
  return weights + cache + activations;
}

async function tokensOf({ engine }: Rig): Promise<number[]> {
  return (await drain(engine.generate([5, 6, 7], { maxTokens: 8 }))).tokens;
}

/** A GPU that says it has `room`, and refuses a plan of more than `holds`. */
function sized(room: number, holds = room): Script {
  return { room, onLoad: (plan) => (gpuBytes(plan) > holds ? Promise.reject(FULL) : undefined) };
}

function failingAt(doomed: number, error: GpuError): Script["onStep"] {
  return (index) => (index === doomed ? Promise.reject(error) : undefined);
}

describe("a model that the GPU has no room for", () => {
  let needed: number;
  let expected: number[];
  beforeAll(async () => {
    const whole = await rig({ model });
    [needed, expected] = [gpuBytes(whole.engine.plan), await tokensOf(whole)];
  });

  test.each([
    ["all", 0.8, 0.8, 2],
    ["less than", 0.99, 0.5, 1],
  ])("is split, and says so once, when it can use %s the room that it measured", async (_, room, holds, layers) => {
    const split = await rig({ model, gpu: sized(room * needed, holds * needed) });
    expect(await tokensOf(split)).toEqual(expected);
    expect([split.engine.backend, split.events]).toEqual(["gpu", []]);
    expect(split.notices).toEqual([expect.stringContaining(`gpuLayers: ${layers}`)]);
  });

  test("is split in mid-stream if its cache outgrows the GPU", async () => {
    const split = await rig({ model, gpu: { room: 0.8 * needed, onStep: failingAt(3, FULL) } });
    expect(await tokensOf(split)).toEqual(expected);
    expect([split.engine.backend, split.events, split.notices.length]).toEqual(["gpu", [], 1]);
  });

  test("goes on from the CPU if the GPU is lost after the split", async () => {
    const onStep = failingAt(3, new GpuError("lost", "Injected."));
    const split = await rig({ model, gpu: { ...sized(0.8 * needed), onStep } });
    expect(await tokensOf(split)).toEqual(expected);
    expect([split.engine.backend, split.events]).toMatchObject(["cpu", [{ op: "step", cause: { fault: "lost" } }]]);
  });

  test.each([
    ["no split fits", () => ({ gpu: sized(100) })],
    ["the GPU fails though it has room", () => ({ gpu: sized(1e9, 0.8 * needed) })],
    ["the caller chose the split", () => ({ gpu: sized(0.5 * needed), gpuLayers: 3 })],
    ["a split would pass maxMemory", () => ({ gpu: sized(0.8 * needed), maxMemory: needed })],
  ])("moves to the CPU whole if %s", async (_, options) => {
    const moved = await rig({ model, ...options() });
    expect(await tokensOf(moved)).toEqual(expected);
    expect([moved.engine.backend, moved.events, moved.notices]).toMatchObject(["cpu", [{ cause: FULL }], []]);
  });

  test("is an error with no fallback", () =>
    expect(rig({ model, gpu: sized(0.8 * needed), fallback: false })).rejects.toBe(FULL));
});
