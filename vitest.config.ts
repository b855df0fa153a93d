import { defaultExclude, defineConfig } from "vitest/config";

const FOLDERS = "{packages/*/test,apps/*/test,test}/**";
const named = (suffix: string): string[] => [`${FOLDERS}/*.${suffix}.test.ts`];
const EVERY_FILE = [`${FOLDERS}/*.test.ts`];

/**
 * `--mode` picks a tier; with none, all run together. A file's name gives its tier, but for `describeGpu`, which puts a
 * suite in the GPU tier from any file, beside the same suite for the other backends.
 */
const TIERS: Record<string, { include?: string[]; exclude?: string[]; tagsFilter?: string[] }> = {
  fast: { exclude: named("{gpu,browser,deep}"), tagsFilter: ["!gpu"] },
  gpu: { exclude: named("{browser,deep}"), tagsFilter: ["gpu"] },
  browser: { include: named("browser") },
  deep: { include: named("deep") },
};

export default defineConfig(({ mode }) => {
  const { include = EVERY_FILE, exclude = [], tagsFilter } = TIERS[mode] ?? {};
  return {
    // Tests import the packages' sources, so they need no rebuild after an edit.
    ssr: { resolve: { conditions: ["plumbline-source", "node"] } },
    test: {
      include,
      exclude: [...defaultExclude, "test/packages", ...exclude],
      tags: [{ name: "gpu", description: "Needs a WebGPU adapter; a software one will do." }],
      tagsFilter,
      maxWorkers: "100%",
      globalSetup: "test/support/find-gpu.ts",
      setupFiles: "test/support/seed.ts",
      testTimeout: 120_000,
      hookTimeout: 120_000,
    },
  };
});
