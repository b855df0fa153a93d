import { Executor, programOp } from "@plumbline/executor";
import { Device } from "@plumbline/executor/backends";
import type { GpuContext } from "@plumbline/executor/internal";
import { requiredFeatures } from "@plumbline/ir";
import { ConformError } from "../errors.js";
import { defineBackend, type ProgramBackend, withByteLength } from "./backend.js";
import { DEFAULT_TIMEOUT_MS } from "./deadline.js";

export interface DeviceOptions {
  /** By default one that is probed for once and shared; a software adapter will do. */
  readonly device?: GPUDevice;
  /** The device's, for a `ComputeOp` that needs more of it than its info, features and limits. */
  readonly adapter?: GPUAdapter;
}

/** One for each device, so that concurrent checks take turns and never see each other's errors. */
const queues = new WeakMap<GPUDevice, Device>();
let prober: Promise<Executor> | undefined;

async function probedContext(): Promise<GpuContext> {
  prober ??= Executor.create({ backend: "gpu", onNotice() {} });
  const executor = await prober.catch((cause) => {
    const problem = "Found no WebGPU adapter to run on.";
    throw new ConformError("no-gpu", problem, "pass a device, or install the webgpu package and a driver.", { cause });
  });
  await executor.reprobe();
  if (executor.gpuContext) return executor.gpuContext;
  throw new ConformError("no-gpu", "The GPU device was lost, and no other was found.", "check the GPU's driver.");
}

export async function contextOf({ device, adapter }: DeviceOptions): Promise<GpuContext> {
  if (!device) return probedContext();
  const { adapterInfo: info, features, limits } = device;
  return { device, adapter: adapter ?? ({ info, features, limits } as GPUAdapter) };
}

/** Rejects if the device reports an error, hangs or is lost. Nothing falls back to the CPU. */
export function attempt<T>(context: GpuContext, work: () => T | Promise<T>): Promise<T> {
  const queue = queues.get(context.device) ?? new Device(context);
  queues.set(context.device, queue);
  return queue.attempt(work, DEFAULT_TIMEOUT_MS);
}

/** A backend that prints each program as WGSL and runs it. Its name is `webgpu` by default. */
export async function webGpuBackend(options: DeviceOptions & { readonly name?: string } = {}): Promise<ProgramBackend> {
  const { name = "webgpu" } = options;
  await contextOf(options);
  return defineBackend({
    name,
    async runWithByteLength(program, inputs) {
      const context = await contextOf(options);
      const missing = requiredFeatures(program).filter((feature) => !context.device.features.has(feature));
      if (missing.length > 0) {
        const problem = `${program.name} needs ${missing.join(" and ")}, which the device of ${name} lacks.`;
        throw new ConformError("unsupported", problem, "request that feature with the device.");
      }
      return withByteLength(await attempt(context, () => programOp(program).gpu(context, inputs)));
    },
  });
}
