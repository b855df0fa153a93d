// Compiles AssemblyScript into a TypeScript module that holds the bytes, so that no bundler has to find a .wasm file.
//
//     node scripts/embed-wasm.mjs ENTRY.ts OUTPUT.ts [more flags for asc]
//
// The module exports `wasmBytes()`.
import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import asc from "assemblyscript/asc";

// The kernels use no heap and no assertions, so they need no runtime and import no `abort`.
const FLAGS = ["-O3", "--runtime", "stub", "--noAssert", "--use", "abort=", "--enable", "simd"];

const [entry, output, ...flags] = process.argv.slice(2);
if (!output) {
  console.error("Usage: embed-wasm.mjs ENTRY.ts OUTPUT.ts [more flags for asc]");
  process.exit(2);
}

let binary;
const { error } = await asc.main([entry, "--outFile", "module.wasm", ...FLAGS, ...flags], {
  stderr: process.stderr,
  writeFile: (name, contents) => {
    if (name.endsWith(".wasm")) binary = contents;
  },
});
if (error) process.exit(1);

const source = `// Generated from ${entry} by scripts/embed-wasm.mjs. Do not edit.
export function wasmBytes(): Uint8Array<ArrayBuffer> {
  const base64 = "${Buffer.from(binary).toString("base64")}";
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}
`;
mkdirSync(dirname(output), { recursive: true });
writeFileSync(`${output}.${process.pid}`, source);
renameSync(`${output}.${process.pid}`, output);
