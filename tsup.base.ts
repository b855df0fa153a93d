import type { Options } from "tsup";

/** What every package's bundle shares. Declarations come from `tsc`, which is many times faster at them. */
export function library(entry: Options["entry"] = ["src/index.ts"]): Options {
  return {
    entry,
    format: "esm",
    target: "es2023",
    clean: true,
    // Drops the bare imports of chunks, which a user's bundler warns of in a package without side effects.
    treeshake: { moduleSideEffects: false },
    removeNodeProtocol: false,
    // Subpath imports stay in the output, so that the user's runtime or bundler picks the platform.
    external: [/^#/],
  };
}
