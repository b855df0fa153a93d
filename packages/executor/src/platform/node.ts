import { readdirSync } from "node:fs";

export { compilerFor } from "./node-compiler.js";
export { lending } from "./node-loans.js";
export { awaitReadback } from "./node-polling.js";
export { store } from "./node-store.js";
export { threads } from "./node-threads.js";

/** The script of gpu/check/worker.ts. */
export async function checkWorker(): Promise<string | undefined> {
  return (await import("./generated/check-worker.js")).workerSource;
}

/** The toggles that unlock `shader-f16` and subgroup matrices on Vulkan, and timestamps fine enough for a kernel. */
const DAWN_OPTIONS = [
  "enable-dawn-features=allow_unsafe_apis,vulkan_enable_f16_on_nvidia",
  "disable-dawn-features=timestamp_quantization",
];

/** Kept for the life of the process: Dawn crashes if this object is collected before its devices. */
let dawn: GPU | undefined;

/** Linux's drivers for a GPU: DRM, NVIDIA's and Tegra's, WSL's, Adreno's, Mali's, PowerVR's and Vivante's. */
const GPU_DEVICE = /^(dri$|nv(idia|gpu|host|map)|dxg|kgsl|mali|pvr|galcore)/;

function lacksGpuDevice(): boolean {
  try {
    return process.platform === "linux" && !readdirSync("/dev").some((name) => GPU_DEVICE.test(name));
  } catch {
    return false;
  }
}

/** WebGPU for a runtime with no `navigator.gpu`, or a clause that says why there is none. */
export async function nativeGpu(acceptSoftware = true): Promise<GPU | string> {
  const runtime = ["bun", "deno", "electron"].find((name) => name in process.versions);
  if (runtime) return `${runtime} has no navigator.gpu here, and the webgpu package is safe only in plain Node`;
  // Dawn would take its time to find that out, and print warnings about drivers.
  if (!acceptSoftware && lacksGpuDevice()) return "this machine has no GPU device";
  try {
    // It is a native addon, which a server's bundler, such as Next's, must leave for Node to find.
    const { create } = await import(/* webpackIgnore: true */ "webgpu");
    dawn ??= create(DAWN_OPTIONS);
    return dawn;
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    if (code === "ERR_MODULE_NOT_FOUND") return "the webgpu package is not installed";
    return `the webgpu package would not load (${message.split("\n", 1)[0]})`;
  }
}
