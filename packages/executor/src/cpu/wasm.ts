import type { Exports as MoreFormats } from "./generated/more-plain.js";
import type { Exports as Main } from "./generated/plain.js";

/**
 * The functions of assembly/index.ts, with the signatures that the compiler found; and those of assembly/more-formats.ts,
 * which are there only if the model has a format that needs them.
 */
export type Exports = Main & MoreFormats;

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

export async function instantiate(
  modules: readonly WebAssembly.Module[],
  memory: WebAssembly.Memory,
): Promise<Exports> {
  const instances = await Promise.all(modules.map((module) => WebAssembly.instantiate(module, { env: { memory } })));
  return Object.assign({}, ...instances.map(({ exports }) => exports));
}
