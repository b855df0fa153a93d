// Compiles AssemblyScript into a TypeScript module that holds the bytes, so that no bundler has to find a .wasm file.
//
//     node scripts/embed-wasm.mjs ENTRY.ts OUTPUT.ts [--gzip] [more flags for asc]
//
// The module exports `wasmBytes()`, and the type `Exports` with the signature of each exported function. With `--gzip`,
// for a large module, it exports `gzipped` in place of the function: the bytes, gzipped and in base64.
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";

const CACHE = fileURLToPath(new URL("../node_modules/.cache/embed-wasm", import.meta.url));
// The kernels use no heap and no assertions, so they need no runtime and import no `abort`.
const FLAGS = ["-O3", "--runtime", "stub", "--noAssert", "--use", "abort=", "--enable", "simd"];

const [entry, output, ...flags] = process.argv.slice(2);
if (!output) {
  console.error("Usage: embed-wasm.mjs ENTRY.ts OUTPUT.ts [--gzip] [more flags for asc]");
  process.exit(2);
}

const UNROLLED = /^( *)\/\* @unroll \*\/ for \(let (\w+) = 0; \2 < (\d+); \2\+\+\) (\{\n.*?^\1\})/gms;

/** Neither compiler unrolls a loop, and an inlined function can update only one variable. A marked loop has no `break` or `continue`. */
function unroll(source) {
  return source.replace(UNROLLED, (_, _indent, counter, count, body) =>
    Array.from({ length: count }, (_, index) => `{ const ${counter} = ${index}; ${unroll(body)} }`).join("\n"),
  );
}

/** TypeScript allows no decorator on a function, so sources put `@inline` in a comment there, which Biome can parse. */
function readSource(name, folder) {
  const path = resolve(folder, name);
  return existsSync(path) ? unroll(readFileSync(path, "utf8")).replaceAll("/* @inline */", "@inline") : null;
}

async function compile() {
  const asc = await import("assemblyscript/asc");
  let binary;
  let declarations;
  const all = [...FLAGS, ...flags.filter((flag) => flag !== "--gzip")];
  const { error } = await asc.main([entry, "--outFile", "module.wasm", "--bindings", "raw", ...all], {
    stderr: process.stderr,
    readFile: readSource,
    writeFile: (name, contents) => {
      if (name.endsWith(".wasm")) binary = contents;
      if (name.endsWith(".d.ts")) declarations = contents;
    },
  });
  if (error) process.exit(1);
  const { hoistConstants } = await import("./embed-constants.mjs");
  binary = hoistConstants(binary);

  // Without asc's glue code, a `bool` is the number 0 or 1.
  const signatures = [...declarations.matchAll(/^ *export function (.*)$/gm)].map(
    ([, signature]) => `  ${signature.replaceAll("boolean", "number")}\n`,
  );
  return `// Generated from ${entry} by scripts/embed-wasm.mjs. Do not edit.
export interface Exports {
${signatures.join("")}}

${flags.includes("--gzip") ? asGzip(binary) : asFunction(binary)}
`;
}

function asGzip(binary) {
  return `export const gzipped: string = "${gzipSync(binary, { level: 9, memLevel: 9 }).toString("base64")}";`;
}

/** Hexadecimal keeps equal bytes alike wherever they lie, so it gzips to two thirds of what base64 does. */
function asFunction(binary) {
  return `export function wasmBytes(): Uint8Array<ArrayBuffer> {
  const hex = "${Buffer.from(binary).toString("hex")}";
  return Uint8Array.from(hex.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));
}`;
}

function write(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.${process.pid}`, text);
  renameSync(`${path}.${process.pid}`, path);
}

// Turbo runs this after any change to the package, and most leave the files that the entry imports as they were.
const sources = new Set([entry]);
for (const file of sources) {
  for (const [, name] of readFileSync(file, "utf8").matchAll(/from "(\.[^"]+)"/g)) {
    sources.add(join(dirname(file), `${name}.ts`));
  }
}
const tools = ["./embed-wasm.mjs", "./embed-constants.mjs", "assemblyscript/package.json"].map((name) =>
  fileURLToPath(import.meta.resolve(name)),
);
const texts = [...tools, ...sources].map((path) => readFileSync(path, "utf8"));
const cached = join(
  CACHE,
  createHash("sha256")
    .update(JSON.stringify([entry, flags, texts]))
    .digest("hex"),
);
if (!existsSync(cached)) write(cached, await compile());
write(output, readFileSync(cached));
