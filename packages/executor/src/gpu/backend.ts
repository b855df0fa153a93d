import type { Backend } from "../backend/backend.js";
import type { GpuContext } from "../webgpu/context.js";
import type { Capabilities, ProgramDevice } from "./device.js";
import { convertedBytes } from "./kernels/activations.js";
import { gpuKernels } from "./kernels/index.js";
import { GPU_RULES } from "./rules.js";
import { GpuRunner } from "./runner.js";
import { capabilitiesOf, WebGpuDevice } from "./webgpu.js";

/** The GPU's kernels on anything that runs `Program`s. Each loaded plan gets a device object of its own. */
export function programBackend(capabilities: Capabilities, openDevice: () => ProgramDevice): Backend {
  const kernels = gpuKernels(capabilities);
  return {
    name: "gpu",
    kernels,
    rules: GPU_RULES,
    activationBytes: convertedBytes,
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

export function gpuBackend(context: GpuContext): Backend {
  return programBackend(capabilitiesOf(context), () => new WebGpuDevice(context));
}
