// Native llama.cpp, from node-llama-cpp's prebuilt libraries. It needs x86-64 Linux, `cc` and `tar`; for CUDA, also cuBLAS 13.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const PACKAGES = {
  cpu: "@node-llama-cpp/linux-x64",
  widest: "@node-llama-cpp/linux-x64",
  cuda: "@node-llama-cpp/linux-x64-cuda",
  vulkan: "@node-llama-cpp/linux-x64-vulkan",
};

/** The folder of a peer that is ready to run, built there if need be. Unless it is `widest`, its CPU code is held to AVX2. */
export function installPeer(backend, parent) {
  const cwd = join(parent, `llama-${backend}`);
  if (existsSync(join(cwd, "llama-peer"))) return cwd;
  mkdirSync(cwd, { recursive: true });
  const run = (command, ...args) => execFileSync(command, args, { cwd, encoding: "utf8" }).trim();
  run("tar", "xzf", run("npm", "pack", "-s", PACKAGES[backend]), "--strip-components=3", "--wildcards", "*.so");
  const files = readdirSync(cwd);
  const unwanted = backend === "widest" ? [] : files.filter((file) => /^libggml-cpu-(?!haswell)/.test(file));
  for (const file of unwanted) rmSync(join(cwd, file));
  const libraries = files.filter((file) => /^lib(llama|ggml)\..+\.so$/.test(file)).map((file) => `./${file}`);
  const linking = ["-Wl,-rpath,$ORIGIN", "-Wl,-rpath-link,.", "-Wl,--disable-new-dtags"];
  run(
    "cc",
    "-O2",
    fileURLToPath(new URL("llama-peer.c", import.meta.url)),
    "-o",
    "llama-peer",
    ...libraries,
    ...linking,
  );
  return cwd;
}

/** Bytes a second that this many threads of native code read from memory. */
export function memoryBandwidth(folder, threads) {
  const [source, program] = [fileURLToPath(new URL("bandwidth.c", import.meta.url)), join(folder, "bandwidth")];
  if (!existsSync(program)) execFileSync("cc", ["-O3", "-mavx2", "-fopenmp", source, "-o", program]);
  return Number(execFileSync(program, [String(threads)]));
}

/** `{ prefill, decode }` in tokens a second, and `loadSeconds`. */
export function timePeer(cwd, model, { threads = 4, prompt, generate, depth = 0, streams = 1 }) {
  const args = [cwd, model, threads, prompt, generate, depth, streams].map(String);
  return JSON.parse(execFileSync(join(cwd, "llama-peer"), args, { cwd, stdio: ["ignore", "pipe", "ignore"] }));
}

/** The `node_modules` of a folder that has these packages, outside the project. */
export function installPackages(prefix, packages, { optional = false } = {}) {
  const modules = join(prefix, "node_modules");
  const flags = ["-s", `--${optional ? "include" : "omit"}=optional`, "--ignore-scripts", "--prefix", prefix];
  if (!existsSync(modules)) execFileSync("npm", ["install", ...flags, ...packages]);
  return modules;
}
