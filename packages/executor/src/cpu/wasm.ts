import type { Exports } from "./generated/plain.js";

/** The functions of assembly/index.ts, with the signatures that the compiler found. */
export type { Exports };

/** A byte's place in an instance's memory. */
export type Address = number;

export const WASM_PAGE_BYTES = 65536;

export function wasmPages(bytes: number): number {
  return Math.ceil(bytes / WASM_PAGE_BYTES);
}

/** A page that cannot send shared memory to a worker can still make it, so one build of the kernels serves both. */
export function createMemory(bytes: number, maxBytes: number): WebAssembly.Memory {
  return new WebAssembly.Memory({ initial: wasmPages(bytes), maximum: wasmPages(maxBytes), shared: true });
}

export async function instantiate(module: WebAssembly.Module, memory: WebAssembly.Memory): Promise<Exports> {
  const instance = await WebAssembly.instantiate(module, { env: { memory } });
  return instance.exports as unknown as Exports;
}
