import { defaultExclude, defineConfig } from "vitest/config";

export default defineConfig({
  // Tests import the packages' sources, so they need no rebuild after an edit.
  ssr: { resolve: { conditions: ["plumbline-source", "node"] } },
  test: {
    include: ["packages/*/test/**/*.test.ts", "apps/*/test/**/*.test.ts", "test/**/*.test.ts"],
    exclude: [...defaultExclude, "test/packages"],
    globalSetup: "test/support/find-gpu.ts",
    setupFiles: "test/support/seed.ts",
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
});
