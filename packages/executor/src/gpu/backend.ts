import type { Backend } from "../backend/backend.js";
import type { GpuContext } from "../webgpu/context.js";
import type { Capabilities, ProgramDevice } from "./device.js";
import { gpuKernels } from "./kernels/index.js";
import { ActivationLayout } from "./layouts/activations.js";
import { GPU_RULES } from "./rules.js";
import { GpuRunner } from "./runner.js";
import { capabilitiesOf, WebGpuDevice } from "./webgpu.js";

export interface GpuBackend extends Backend {
  load(...args: Parameters<Backend["load"]>): Promise<GpuRunner>;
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
