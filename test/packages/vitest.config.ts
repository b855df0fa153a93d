import { defineConfig } from "vitest/config";

// These tests install from the registry and build whole applications, so they run apart from the rest, one at a time.
export default defineConfig({
  ssr: { resolve: { conditions: ["plumbline-source", "node"] } },
  test: {
    include: ["test/packages/*.test.ts"],
    globalSetup: "test/packages/pack-and-install.ts",
    fileParallelism: false,
    testTimeout: 900_000,
    hookTimeout: 900_000,
  },
});
