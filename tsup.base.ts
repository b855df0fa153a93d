import type { Options } from "tsup";

/** What every package's build shares. */
export function library(entry: Options["entry"] = ["src/index.ts"]): Options {
  return {
    entry,
    format: "esm",
    target: "es2023",
    dts: true,
    clean: true,
    removeNodeProtocol: false,
    // Subpath imports stay in the output, so that the user's runtime or bundler picks the platform.
    external: [/^#/],
  };
}
