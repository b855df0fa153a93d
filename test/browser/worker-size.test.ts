import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { workerSource } from "../../packages/llm/src/worker/generated/main.js";
import { PIECES } from "../../packages/llm/src/worker/generated/pieces.js";

test("loadModelInWorker, with its script and the CPU's kernels for the common formats, is under 350 KB gzipped", async () => {
  const { outputFiles } = await build({
    stdin: {
      contents: 'export { loadModelInWorker } from "@plumbline/llm/worker";',
      resolveDir: fileURLToPath(new URL(".", import.meta.url)),
    },
    conditions: ["plumbline-source"],
    external: [
      "./compiler.js",
      "./idna.js",
      "./plain.js",
      "./morePlain.js",
      "./moreRelaxed.js",
      "./repacker.js",
      "./codebooks.js",
      "./templates.js",
      "./resizer.js",
    ],
    bundle: true,
    minify: true,
    format: "esm",
    write: false,
  });
  const bytes = gzipSync(outputFiles[0].contents).length;
  expect(bytes).toBeLessThan(350_000);
});

test.for(Object.keys(PIECES))("the worker's script leaves out %s, and asks for it", async (name) => {
  const { data } = await PIECES[name]();
  expect(data.length).toBeGreaterThan(3_000);
  expect(workerSource.includes(`globalThis.pieces.${name}`)).toBe(true);
  expect(new RegExp(`"${name}"[^\\]]*\\]\\.map\\(globalThis\\.fetchPiece\\)`).test(workerSource)).toBe(true);
});
