import type { Backend, WeightReader } from "../backend/backend.js";
import type { Plan } from "../plan/plan.js";
import type { GpuContext } from "../webgpu/context.js";
import type { Capabilities, ProgramDevice } from "./device.js";
import { gpuKernels } from "./kernels/index.js";
import { ActivationLayout } from "./layouts/activations.js";
import { GPU_RULES } from "./rules.js";
import { type GpuLoadOptions, GpuRunner } from "./runner.js";
import { capabilitiesOf, WebGpuDevice } from "./webgpu.js";

export interface GpuBackend extends Backend {
  load(plan: Plan, read: WeightReader, options?: GpuLoadOptions): Promise<GpuRunner>;
}

/** The GPU's kernels on anything that runs `Program`s. Each loaded plan gets a device object of its own. */
export function programBackend(capabilities: Capabilities, openDevice: () => ProgramDevice): Backend {
  return backendOn(capabilities, openDevice);
}

function backendOn(capabilities: Capabilities, openDevice: () => ProgramDevice): GpuBackend {
  const kernels = gpuKernels(capabilities);
  return {
    name: "gpu",
    kernels,
    rules: GPU_RULES,
    activationBytes: (format, rows, width) => new ActivationLayout(format, rows, width).bytesOf(rows),
    stepRows: { tokens: 512, outputs: 32 },
    async load(plan, read, options = {}) {
      const runner = new GpuRunner(plan, openDevice(), kernels);
      try {
        await runner.load(read, options);
        return runner;
      } catch (error) {
        await runner.dispose();
        throw error;
      }
    },
  };
}

export function gpuBackend(context: GpuContext): GpuBackend {
  return backendOn(capabilitiesOf(context), () => new WebGpuDevice(context));
}
