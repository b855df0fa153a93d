import { GpuError } from "@plumbline/executor";
import {
  type Capabilities,
  capabilitiesOf,
  probeGpu,
  programBackend,
  WebGpuDevice,
} from "@plumbline/executor/backends";
import type { GpuContext } from "@plumbline/executor/internal";
import { interpret, type Program } from "@plumbline/ir";
import { SUBGROUP_SIZES } from "@plumbline/ir/internal";
import { expect, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import type { GpuBackend } from "../../executor/src/gpu/backend.js";
import { loadChecked } from "../../executor/src/gpu/check/strike.js";
import { matrixConfigOf } from "../../executor/src/gpu/webgpu.js";
import { selectShapes } from "../src/cases/index.js";
import { planFor } from "../src/run/rig.js";
import { InterpreterDevice } from "../src/subjects/interpreter-device.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { complaints, DEVICES, resultsOf } from "./support/run.js";

const GATED = "fusion.products:chain=gated;numerics=fast;rows=66;fill=normal";

/** An adapter that reports these subgroup sizes, and matrices such as `f16 f32 8 16 16`. */
function reporting(subgroupMinSize: number, subgroupMaxSize: number, ...offers: string[]): Capabilities {
  const subgroupMatrixConfigs = offers.map((offer) => {
    const [componentType, resultComponentType, M, N, K] = offer.split(" ");
    return { componentType, resultComponentType, M: Number(M), N: Number(N), K: Number(K) };
  });
  const features = new Set(["shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"]);
  const limits = {
    maxBufferSize: 2 ** 30,
    maxStorageBufferBindingSize: 2 ** 30,
    maxComputeWorkgroupStorageSize: 49_152,
  };
  const info = { subgroupMinSize, subgroupMaxSize, subgroupMatrixConfigs };
  return capabilitiesOf({ adapter: { info }, device: { features, limits } } as unknown as GpuContext);
}

function kernelsOf(plan: ReturnType<typeof planFor>): string[] {
  return plan.stages.flatMap(({ groups }) => groups.map(({ kernel }) => kernel));
}

test.each([
  ["Apple's", reporting(4, 64, "f32 f32 8 8 8", "f16 f16 8 8 8"), "subgroup_tile", DEVICES.apple.matrixConfig],
  ["Intel's", reporting(16, 32, "f16 f16 8 16 16", "f16 f32 8 16 16"), "subgroup_tile", DEVICES.intel.matrixConfig],
  ["AMD's", reporting(32, 64, "f16 f32 16 16 16"), "subgroup_tile", { component: "f16", rows: 16 }],
  ["NVIDIA's", reporting(32, 32, "f16 f32 16 8 16", "f16 f32 16 16 16"), "matrix_tile", { columns: 16 }],
  ["f16 sums alone", reporting(16, 32, "f16 f16 8 16 16"), "tile", undefined],
])("%s: the prefill matmul follows from the matrices that an adapter reports", (_, capabilities, kernel, config) => {
  const [shape] = selectShapes([GATED]);
  const plan = planFor(interpretedSubject(capabilities).backend(), shape.model().graph, shape.settings);
  expect(kernelsOf(plan).filter((id) => /tile/.test(id))).toEqual([kernel]);
  expect(capabilities.matrixConfig).toEqual(config && expect.objectContaining(config));
});

test.each(SUBGROUP_SIZES)("subgroup_tile is right with subgroups of %i", async (subgroupSize) => {
  for (const capabilities of [DEVICES.apple, DEVICES.intel]) {
    const subject = interpretedSubject(capabilities, (program, inputs, options) =>
      interpret(program, inputs, { ...options, subgroupSize }),
    );
    expect(complaints(await resultsOf(subject, selectShapes([GATED])))).toEqual([]);
  }
});

test.each([
  ["subgroup_tile", true],
  ["gemv", false],
])("where %s does not compile, a model stays on the GPU: %s", async (name, stays) => {
  class Refusing extends InterpreterDevice {
    override async compile(program: Program): Promise<Program> {
      if (program.name === name) throw new GpuError("validation", "Unknown extension.");
      return super.compile(program);
    }
  }
  const backend = programBackend(DEVICES.apple, () => new Refusing(DEVICES.apple, interpret)) as GpuBackend;
  const [{ model, settings }] = selectShapes([GATED]);
  const { graph, read } = model();
  const request = { read, planFor: (own: Parameters<typeof planFor>[0]) => planFor(own, graph, settings) };
  const notices: string[] = [];
  const loading = loadChecked(request.planFor(backend), request, { backend, notify: (each) => notices.push(each) });
  if (!stays) return expect(loading).rejects.toThrow(/Unknown extension/);
  expect(kernelsOf((await loading).plan)).toContain("tile");
  expect(notices).toEqual([expect.stringMatching(/subgroup_tile.*does not compile/)]);
});

describeGpu("on the adapter's own matrices", () => {
  test("subgroup_tile is right", { timeout: 600_000 }, async ({ skip }) => {
    const context = (await probeGpu({ acceptSoftware: true })).context as GpuContext;
    const capabilities = { ...capabilitiesOf(context), matrix: undefined, matrixConfig: matrixConfigOf(context) };
    if (!capabilities.matrixConfig) skip("The adapter has no subgroup matrices with f32 sums.");
    const backend = programBackend(capabilities, () => new WebGpuDevice(context));
    expect(backend.kernels.map(({ id }) => id)).toContain("subgroup_tile");
    const subject = { ...interpretedSubject(capabilities), backend: () => backend };
    expect(complaints(await resultsOf(subject, selectShapes([GATED])))).toEqual([]);
    context.device.destroy();
  });
});
