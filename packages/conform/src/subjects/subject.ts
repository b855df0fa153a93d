import {
  type Backend,
  type Capabilities,
  capabilitiesOf,
  cpuBackend,
  PORTABLE,
  type ProgramDevice,
  probeGpu,
  programBackend,
  referenceBackend,
  WebGpuDevice,
} from "@plumbline/executor/backends";
import { adapterName } from "@plumbline/executor/internal";
import { interpret } from "@plumbline/ir";
import { ConformError } from "../errors.js";
import { referenceBackend as interpreter, type ProgramBackend, wasmBackend } from "../programs/backend.js";
import { webGpuBackend } from "../programs/webgpu.js";
import { GuardedDevice } from "./guarded-device.js";
import { InterpreterDevice } from "./interpreter-device.js";

export interface AdapterFacts {
  readonly name: string;
  readonly vendor: string;
  readonly architecture: string;
  readonly device: string;
  /** WebGPU has no field for the driver; this is the adapter's description, which in Node names it. */
  readonly driver: string;
  readonly features: readonly string[];
  readonly capabilities: Capabilities;
}

/** What is being tested. */
export interface Subject {
  readonly name: string;
  readonly adapter?: AdapterFacts;
  /** `bindingBytes` lowers the binding limit, if the backend has one. */
  backend(bindingBytes?: number): Backend;
  /** Where a `Program` runs. On the CPU it is compiled to WebAssembly. */
  readonly programs: ProgramBackend;
  dispose(): void;
}

export interface SubjectOptions {
  /**
   * `auto`, the default, takes a GPU unless it is a software one, and else the CPU. `interpreter` runs the portable
   * GPU kernels with no GPU, slowly, and fails them for races and stray accesses too.
   */
  readonly backend?: "auto" | "gpu" | "cpu" | "reference" | "interpreter";
  /** In place of `navigator.gpu`. */
  readonly gpu?: GPU;
  readonly threads?: number;
}

function guardedBackend(own: Capabilities, open: () => ProgramDevice): Subject["backend"] {
  return (bindingBytes = own.bindingBytes) => {
    const capabilities = { ...own, bindingBytes: Math.min(bindingBytes, own.bindingBytes) };
    return programBackend(capabilities, () => new GuardedDevice(open(), capabilities));
  };
}

function hostSubject(backend: Backend, programs: ProgramBackend = wasmBackend): Subject {
  return { name: backend.name, backend: () => backend, programs, dispose() {} };
}

/** Opens one backend. Once it is chosen, nothing falls back to another. */
export async function openSubject({ backend = "auto", gpu, threads }: SubjectOptions = {}): Promise<Subject> {
  if (backend === "reference") return hostSubject(referenceBackend, interpreter);
  if (backend === "interpreter") return interpretedSubject(PORTABLE);
  if (backend === "cpu") return hostSubject(cpuBackend({ threads }));
  const probe = await probeGpu({ gpu, acceptSoftware: backend === "gpu" });
  if (!probe.context) {
    if (backend === "auto") return hostSubject(cpuBackend({ threads }));
    throw new ConformError("no-gpu", `There is no GPU to test: ${probe.reason}.`, "test the CPU backend instead.");
  }
  const { context } = probe;
  const { vendor, architecture, device, description: driver } = context.adapter.info;
  const capabilities = capabilitiesOf(context);
  const features = [...context.device.features].sort();
  return {
    name: "gpu",
    adapter: { name: adapterName(context.adapter), vendor, architecture, device, driver, features, capabilities },
    backend: guardedBackend(capabilities, () => new WebGpuDevice(context)),
    programs: await webGpuBackend(context),
    dispose: () => context.device.destroy(),
  };
}

/** The kernels that a GPU with these capabilities would get, run in the interpreter. */
export function interpretedSubject(capabilities: Capabilities, execute: typeof interpret = interpret): Subject {
  return {
    name: "interpreter",
    backend: guardedBackend(capabilities, () => new InterpreterDevice(capabilities, execute)),
    programs: interpreter,
    dispose() {},
  };
}
