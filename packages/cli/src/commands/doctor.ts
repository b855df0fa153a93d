import { availableParallelism, cpus, freemem, totalmem } from "node:os";
import type { GpuReport } from "@plumbline/executor/internal";
import type { Command } from "commander";
import { formatBytes, report, table } from "../terminal.js";

interface Check {
  readonly name: string;
  readonly ok: boolean;
  readonly found: string;
  readonly fix?: string;
}

const OLDEST_NODE = "20.19";
/** Enough for the default model and its cache. */
const LEAST_MEMORY = 500e6;

export function addDoctor(plumb: Command): void {
  plumb
    .command("doctor")
    .description("Show what this machine offers, and what to do about what it lacks.")
    .option("--json", "report as JSON")
    .action(action);
}

async function action({ json }: { json?: boolean }): Promise<void> {
  const { inspectGpu } = await import("@plumbline/executor");
  const gpu = await inspectGpu();
  const checks = [checkNode(), checkCpu(), checkMemory(), checkGpu(gpu)];
  const backend = gpu.adapter && !gpu.adapter.software ? "gpu" : "cpu";
  const rows = checks.flatMap(({ name, ok, found, fix }) => [
    [name, ok ? "ok" : "lacking", found],
    ...(fix ? [["", "", `Fix: ${fix}`]] : []),
  ]);
  const lines = [...table(rows), "", `Models run on the ${backend.toUpperCase()} by default.`];
  report(json, { backend, checks, adapter: gpu.adapter ?? null }, lines);
}

function check(name: string, found: string, ok: boolean, fix: string): Check {
  return ok ? { name, ok, found } : { name, ok, found, fix };
}

function checkNode(): Check {
  const { node } = process.versions;
  const recent = node.localeCompare(OLDEST_NODE, "en", { numeric: true }) >= 0;
  return check(
    "Node",
    `${node} on ${process.platform} ${process.arch}`,
    recent,
    `install Node ${OLDEST_NODE} or later.`,
  );
}

function checkCpu(): Check {
  const found = `${cpus()[0]?.model ?? "unnamed"}; ${availableParallelism()} threads available`;
  return check("CPU", found, "WebAssembly" in globalThis, "its kernels need WebAssembly: run Node without --jitless.");
}

function checkMemory(): Check {
  const found = `${formatBytes(freemem())} free of ${formatBytes(totalmem())}`;
  return check("memory", found, freemem() >= LEAST_MEMORY, "close other programs, or choose a smaller --quant.");
}

function checkGpu({ adapter, reason }: GpuReport): Check {
  if (!adapter) {
    const fix = "to use a GPU, install its driver (Vulkan on Linux) and the npm package webgpu.";
    return check("WebGPU", reason, false, fix);
  }
  const found = `${adapter.name}, with ${adapter.features.join(", ") || "no optional feature"}`;
  const fix = "this adapter is software, and slower than the CPU backend; install a GPU's driver.";
  return check("WebGPU", found, !adapter.software, fix);
}
