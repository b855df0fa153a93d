// Builds what the package embeds: each build of the CPU's kernels, the probe that chooses among them, and the workers as strings.
// With arguments (the names in `PARTS`), it builds only those.
import { execFile } from "node:child_process";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { gunzipSync } from "node:zlib";
import { pack, packAfter } from "../../../scripts/pack.mjs";
import { mainSource, moreFormatsSource } from "./specialise.js";

const MEMORY = ["--importMemory", "--sharedMemory", "--initialMemory", "1", "--maximumMemory", "65536"];

interface Compiled {
  readonly bytes: Uint8Array;
  save(packed: string): Promise<void>;
}

async function write(path: string, text: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, text);
}

/** Returns the path of the generated module. */
async function embedWasm(entry: string, name: string, flags: readonly string[]): Promise<string> {
  const output = `src/cpu/generated/${name}.ts`;
  await promisify(execFile)(process.execPath, [
    "../../scripts/embed-wasm.mjs",
    `assembly/${entry}.ts`,
    output,
    ...flags,
  ]);
  return output;
}

async function compile(entry: string, name: string, flags: readonly string[]): Promise<Compiled> {
  const output = await embedWasm(entry, name, ["--gzip", ...flags, ...MEMORY]);
  const [before, gzipped, after] = (await readFile(output, "utf8")).split(/gzipped: string = "(.+)"/);
  return {
    bytes: gunzipSync(Buffer.from(gzipped, "base64")),
    save: (packed) => write(output, `${before}packed: string = "${packed}"${after}`),
  };
}

/** The second module repeats much of the first, which a page always has by then. */
async function embedKernels(name: string, features: string, hasQuadDot = false): Promise<void> {
  const flags = ["--enable", features, "--use", `HAS_QUAD_DOT=${Number(hasQuadDot)}`];
  const [main, more] = await Promise.all([
    compile("index", name, flags),
    compile("more-formats", `more-${name}`, flags),
  ]);
  await Promise.all([main.save(pack(main.bytes)), more.save(packAfter(main.bytes, more.bytes))]);
}

async function embedWorker(...paths: string[]): Promise<void> {
  await promisify(execFile)(process.execPath, ["../../scripts/embed-worker.mjs", ...paths]);
}

const PARTS: Record<string, () => Promise<unknown>> = {
  probe: () => embedWasm("probe", "probe", ["--enable", "relaxed-simd"]),
  quads: () => embedKernels("quads", "threads,relaxed-simd", true),
  relaxed: () => embedKernels("relaxed", "threads,relaxed-simd"),
  plain: () => embedKernels("plain", "threads"),
  worker: () =>
    embedWorker(
      ...["src/cpu/worker/main.ts", "src/cpu/generated/worker.ts"],
      ...["src/gpu/repack/worker.ts", "src/gpu/repack/generated/repacker.ts"],
      "src/workers/generated/shared.ts",
    ),
  check: () => embedWorker("src/gpu/check/worker.ts", "src/platform/generated/check-worker.ts"),
  programs: () => embedWorker("src/programs/worker.ts", "src/programs/generated/worker.ts"),
};

await write("assembly/generated/kernels.ts", mainSource());
await write("assembly/generated/more-formats.ts", moreFormatsSource());
const wanted = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);
await Promise.all(wanted.map((part) => PARTS[part]()));
