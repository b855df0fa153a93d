// Compiles AssemblyScript into a TypeScript module that holds the bytes, so that no bundler has to find a .wasm file.
//
//     node scripts/embed-wasm.mjs ENTRY.ts OUTPUT.ts [more flags for asc]
//
// The module exports `wasmBytes()`, and the type `Exports` with the signature of each exported function.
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
let declarations;
const { error } = await asc.main([entry, "--outFile", "module.wasm", "--bindings", "raw", ...FLAGS, ...flags], {
  stderr: process.stderr,
  writeFile: (name, contents) => {
    if (name.endsWith(".wasm")) binary = contents;
    if (name.endsWith(".d.ts")) declarations = contents;
  },
});
if (error) process.exit(1);

// Without asc's glue code, a `bool` is the number 0 or 1.
const signatures = [...declarations.matchAll(/^ *export function (.*)$/gm)].map(
  ([, signature]) => `  ${signature.replaceAll("boolean", "number")}\n`,
);
const source = `// Generated from ${entry} by scripts/embed-wasm.mjs. Do not edit.
export interface Exports {
${signatures.join("")}}

export function wasmBytes(): Uint8Array<ArrayBuffer> {
  const base64 = "${Buffer.from(binary).toString("base64")}";
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}
`;
mkdirSync(dirname(output), { recursive: true });
writeFileSync(`${output}.${process.pid}`, source);
renameSync(`${output}.${process.pid}`, output);
