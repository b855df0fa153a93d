// Bundles a worker into one string, so that it starts from any bundle with no file of its own.
// usage: embed-worker.mjs ENTRY.ts OUTPUT.ts [ESBUILD-PLUGIN.mjs]
import { mkdir, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";

const [entry, output, plugin] = process.argv.slice(2);
const { outputFiles } = await build({
  entryPoints: [entry],
  conditions: ["plumbline-source"],
  external: ["node:*"],
  // Node, Bun and Deno each give a worker's script these in their own way, and a browser not at all.
  define: { process: "undefined", module: "undefined", exports: "undefined" },
  plugins: plugin ? [(await import(pathToFileURL(plugin))).default] : [],
  bundle: true,
  format: "iife",
  target: "es2022",
  minify: true,
  write: false,
});
const source = JSON.stringify(outputFiles[0].text);
await mkdir(dirname(output), { recursive: true });
await writeFile(output, `// Generated from ${entry}. Do not edit.\nexport const workerSource: string = ${source};\n`);
