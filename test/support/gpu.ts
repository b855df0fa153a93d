import { describe, inject } from "vitest";

export const hasGpu: boolean = inject("hasGpu");

/** A suite of the GPU tier. It needs a WebGPU adapter; a software one will do. */
export function describeGpu(name: string, body: () => void): void {
  if (hasGpu) describe(name, { tags: "gpu" }, body);
  else describe.skip(`${name} (no WebGPU adapter)`, { tags: "gpu" }, body);
}
