import { spawnSync } from "node:child_process";
import type { TestProject } from "vitest/node";

const PROBE = `const gpu = (await import("webgpu")).create([]); process.exit((await gpu.requestAdapter()) ? 0 : 1);`;
const OTHER_TIERS =
  "This was the fast tier, which skips the GPU's suites. The others are test:gpu, test:browser, test:deep and test:packages.";

/** Looks for a WebGPU adapter once, in a process of its own, since a bad driver can crash the prober. */
export default function findGpu(project: TestProject): () => void {
  const found = spawnSync(process.execPath, ["--input-type=module", "-e", PROBE]).status === 0;
  if (!found && process.env.PLUMBLINE_REQUIRE_GPU) {
    throw new Error("PLUMBLINE_REQUIRE_GPU is set, but there is no WebGPU adapter for the GPU tests.");
  }
  project.provide("hasGpu", found);
  return () => {
    if (project.vite.config.mode === "fast") console.warn(OTHER_TIERS);
    else if (!found) console.warn("Left out: every test that needs a GPU, since this machine has no WebGPU adapter.");
  };
}
