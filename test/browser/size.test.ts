import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { expect, test } from "vitest";

const LIMIT_BYTES = 350_000;
const SCHEMA_COMPILER = "grammar/generated/";

const { metafile, outputFiles } = await build({
  stdin: {
    contents: 'export { loadModel } from "@plumbline/llm";',
    resolveDir: fileURLToPath(new URL(".", import.meta.url)),
  },
  conditions: ["plumbline-source"],
  outdir: "unwritten",
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  metafile: true,
  write: false,
});

/** The entry, and every chunk that it can come to load without asking for a grammar. */
const chunks = new Set(["unwritten/stdin.js"]);
for (const chunk of chunks) {
  for (const { path, kind } of metafile.outputs[chunk].imports) {
    const isGrammar = kind === "dynamic-import" && metafile.outputs[path].entryPoint?.includes("llm/src/grammar/");
    if (!isGrammar) chunks.add(path);
  }
}

test("loadModel, with every backend and architecture, is under 350 KB gzipped", () => {
  const names = [...chunks].map((chunk) => basename(chunk));
  const files = outputFiles.filter(({ path }) => names.includes(basename(path)));
  expect(files).toHaveLength(chunks.size);
  expect(files.reduce((sum, { contents }) => sum + gzipSync(contents).length, 0)).toBeLessThan(LIMIT_BYTES);
});

test("a page that does not ask for a worker has none of it", () => {
  expect(Object.keys(metafile.inputs).filter((input) => /llm\/src\/worker\/|birpc/.test(input))).toEqual([]);
});

test("the schema compiler is loaded only on use, and the quantizer is left out", () => {
  const loaded = [...chunks].flatMap((chunk) => Object.keys(metafile.outputs[chunk].inputs));
  expect(Object.keys(metafile.inputs).some((input) => input.includes(SCHEMA_COMPILER))).toBe(true);
  expect(loaded.filter((input) => input.includes(SCHEMA_COMPILER) || input.includes("llm/src/quantize/"))).toEqual([]);
});
