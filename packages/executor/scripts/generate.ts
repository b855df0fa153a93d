// Builds what the package embeds: the CPU's kernels, with and without relaxed SIMD, and the workers as strings.
// With arguments (`relaxed`, `plain`, `worker`, `repack`, `programs`), it builds only those.
import { execFile } from "node:child_process";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { specialisedSource } from "./specialise.js";

const MEMORY = ["--importMemory", "--sharedMemory", "--initialMemory", "1", "--maximumMemory", "65536"];

async function write(path: string, text: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, text);
}

async function embedKernels(name: string, features: string): Promise<void> {
  const paths = ["../../scripts/embed-wasm.mjs", "assembly/index.ts", `src/cpu/generated/${name}.ts`];
  await promisify(execFile)(process.execPath, [...paths, "--enable", features, ...MEMORY]);
}

async function embedWorker(entry: string, output: string): Promise<void> {
  const paths = ["../../scripts/embed-worker.mjs", entry, output];
  await promisify(execFile)(process.execPath, paths);
}

const PARTS: Record<string, () => Promise<void>> = {
  relaxed: () => embedKernels("relaxed", "threads,relaxed-simd"),
  plain: () => embedKernels("plain", "threads"),
  worker: () => embedWorker("src/cpu/worker/main.ts", "src/cpu/generated/worker.ts"),
  repack: () => embedWorker("src/gpu/repack/worker.ts", "src/gpu/repack/generated/worker.ts"),
  programs: () => embedWorker("src/programs/worker.ts", "src/programs/generated/worker.ts"),
};

await write("assembly/generated/kernels.ts", specialisedSource());
const wanted = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);
await Promise.all(wanted.map((part) => PARTS[part]()));
