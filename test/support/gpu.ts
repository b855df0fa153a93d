import { describe, inject } from "vitest";

export const hasGpu: boolean = inject("hasGpu");

/** A suite that needs a WebGPU adapter; a software one will do. */
export function describeGpu(name: string, body: () => void): void {
  if (hasGpu) describe(name, body);
  else describe.skip(`${name} (no WebGPU adapter)`, body);
}
