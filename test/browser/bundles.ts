import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build, type Metafile } from "esbuild";

export const LIMIT_BYTES = 350_000;

export interface Bundle extends Metafile {
  /** The entry's chunk, and every chunk that it can come to load without a dynamic import that is `unused`. */
  chunksWithout(unused: readonly RegExp[], butFor?: string): string[];
  gzippedBytes(chunks: readonly string[]): number;
}

/** Bundles a page's one line as a user's bundler would, with a chunk for what is loaded on use. */
export async function bundlePage(contents: string): Promise<Bundle> {
  const { metafile, outputFiles } = await build({
    stdin: { contents, resolveDir: fileURLToPath(new URL(".", import.meta.url)) },
    conditions: ["plumbline-source"],
    outdir: "unwritten",
    bundle: true,
    splitting: true,
    minify: true,
    format: "esm",
    metafile: true,
    write: false,
  });
  const sizes = new Map(outputFiles.map(({ path, contents: bytes }) => [basename(path), gzipSync(bytes).length]));
  return {
    ...metafile,
    chunksWithout(unused, butFor) {
      const chunks = new Set(["unwritten/stdin.js"]);
      for (const chunk of chunks) {
        for (const { path, kind } of metafile.outputs[chunk].imports) {
          const entry = (kind === "dynamic-import" && metafile.outputs[path].entryPoint) || "";
          if (entry === butFor || !unused.some((pattern) => pattern.test(entry))) chunks.add(path);
        }
      }
      return [...chunks];
    },
    gzippedBytes: (chunks) => chunks.reduce((sum, chunk) => sum + Number(sizes.get(basename(chunk))), 0),
  };
}
