import { type Compile, type Guard, pipelineFrom } from "./shader.js";

export { store } from "./browser-store.js";
export { threads } from "./browser-threads.js";

/** WebGPU for a runtime with no `navigator.gpu`, or a clause that says why there is none. */
export async function nativeGpu(_acceptSoftware?: boolean): Promise<GPU | string> {
  return globalThis.isSecureContext ? "this browser has no WebGPU" : "WebGPU needs a page from HTTPS or localhost";
}

/** It would have a page fetch the reference twice. */
export async function checkWorker(): Promise<string | undefined> {
  return undefined;
}

export function compilerFor({ device }: { readonly device: GPUDevice }, _guard: Guard): Compile {
  return (shader) => pipelineFrom(device, shader);
}

export async function awaitReadback(mapped: Promise<unknown>): Promise<void> {
  await mapped;
}

export function lending<T>(_owners: readonly { destroy(): unknown }[], work: () => Promise<T>): Promise<T> {
  return work();
}
