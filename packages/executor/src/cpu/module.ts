import type { Threads } from "../platform/threads.js";
import { createMemory, instantiate } from "./wasm.js";

async function compileRelaxed(threads: Threads): Promise<WebAssembly.Module | undefined> {
  const { wasmBytes } = await import("./generated/relaxed.js");
  const module = await threads.compileRelaxed(wasmBytes()).catch(() => undefined);
  if (!module) return undefined;
  const { relaxedSimdWorks } = await instantiate(module, createMemory(1, 1));
  return relaxedSimdWorks(-127, 127) && relaxedSimdWorks(113, 63) ? module : undefined;
}

/** The kernels with relaxed SIMD, if this engine computes it correctly, or else with plain SIMD. */
export async function compileKernels(threads: Threads): Promise<WebAssembly.Module> {
  const relaxed = await compileRelaxed(threads);
  return relaxed ?? WebAssembly.compile((await import("./generated/plain.js")).wasmBytes());
}
