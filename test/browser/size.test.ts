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

/** Fetched only for a schema or a tool, an adapter, a draft model, an image, a chat too long to render at once, or a `Program` of the user's own. */
const ON_REQUEST =
  /llm\/src\/(grammar\/|generation\/constraint|runtime\/draft|lora\/|images\/|chat\/generated\/)|executor\/src\/programs\//;
/** A page takes one build of the CPU's kernels. */
const BUILDS = [/generated\/(more-)?relaxed/, /generated\/(more-)?plain/];
/** What only some weight formats need: codebooks, and more kernels. */
const FORMAT_DATA = /grids\/gaps|generated\/more-/;
const FAMILY = /llm\/src\/models\/(?!registry)[\w-]+\.ts$/;

/** The entry, and every chunk that it can come to load for one family. */
function chunksFor(family?: string): Set<string> {
  const chunks = new Set(["unwritten/stdin.js"]);
  for (const chunk of chunks) {
    for (const { path, kind } of metafile.outputs[chunk].imports) {
      const entry = (kind === "dynamic-import" && metafile.outputs[path].entryPoint) || "";
      if (!ON_REQUEST.test(entry) && (entry === family || !FAMILY.test(entry))) chunks.add(path);
    }
  }
  return chunks;
}

const chunks = chunksFor();

test("loadModel, with every backend and any one family, is under 350 KB gzipped", () => {
  const sizes = new Map(outputFiles.map(({ path, contents }) => [basename(path), gzipSync(contents).length]));
  const families = Object.keys(metafile.inputs).filter((input) => FAMILY.test(input));
  const isOf = (build: RegExp, chunk: string): boolean => build.test(metafile.outputs[chunk].entryPoint ?? "");
  const totals = families.flatMap((family) =>
    BUILDS.map((unused) =>
      [...chunksFor(family)]
        .filter((chunk) => !isOf(unused, chunk) && !isOf(FORMAT_DATA, chunk))
        .reduce((sum, chunk) => sum + Number(sizes.get(basename(chunk))), 0),
    ),
  );
  expect(families.length).toBeGreaterThan(0);
  expect(Math.max(...totals)).toBeLessThan(LIMIT_BYTES);
});

test("codebooks, and the kernels of the less common formats, are in chunks of their own", () => {
  const holders = Object.values(metafile.outputs).filter(({ inputs }) =>
    Object.keys(inputs).some((input) => FORMAT_DATA.test(input)),
  );
  expect(holders.map(({ inputs }) => Object.keys(inputs).length)).toEqual([1, 1, 1]);
  const imports = Object.values(metafile.inputs).flatMap((input) => input.imports);
  const kinds = imports
    .filter(({ path }) => FORMAT_DATA.test(path))
    .map(({ kind, external }) => (external ? "erased" : kind));
  expect(kinds).not.toContain("import-statement");
});

test("a page that does not ask for a worker has none of it", () => {
  expect(Object.keys(metafile.inputs).filter((input) => /llm\/src\/worker\/|birpc/.test(input))).toEqual([]);
});

test("the schema compiler and the families are loaded only on use, and the quantizer is left out", () => {
  const loaded = [...chunks].flatMap((chunk) => Object.keys(metafile.outputs[chunk].inputs));
  expect(Object.keys(metafile.inputs).some((input) => input.includes(SCHEMA_COMPILER))).toBe(true);
  expect(loaded.filter((input) => input.includes(SCHEMA_COMPILER) || input.includes("llm/src/quantize/"))).toEqual([]);
  expect(loaded.filter((input) => FAMILY.test(input))).toEqual([]);
});
