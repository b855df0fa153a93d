import type { KernelProfile, StepProfile } from "@plumbline/executor/internal";
import { formatCount, table } from "./terminal.js";

function figuresOf({ calls, ms, bytes }: Pick<KernelProfile, "calls" | "ms" | "bytes">, totalMs: number): string[] {
  // A coarse clock can give a quick kernel no time at all.
  const share = totalMs > 0 ? `${formatCount((100 * ms) / totalMs, 1)}%` : "";
  const rate = ms > 0 ? formatCount(bytes / ms / 1e6, 1) : "";
  return [formatCount(calls), formatCount(ms, 3), share, formatCount(bytes / 1e6, 2), rate];
}

function drawStep({ tokens, position, kernels }: StepProfile): string[] {
  const sum = (key: "calls" | "ms" | "bytes"): number => kernels.reduce((total, kernel) => total + kernel[key], 0);
  const total = { kernel: "total", nodes: [], calls: sum("calls"), ms: sum("ms"), bytes: sum("bytes") };
  const header = ["calls", "ms", "share", "MB", "GB/s"];
  const figures = [header, ...[...kernels, total].map((kernel) => figuresOf(kernel, total.ms))];
  const widths = header.map((_, column) => Math.max(...figures.map((row) => row[column].length)));
  const rows = [{ kernel: "kernel", nodes: ["nodes"] }, ...kernels, total].map(({ kernel, nodes }, index) => [
    `  ${kernel}`,
    ...figures[index].map((cell, column) => cell.padStart(widths[column])),
    nodes.join(", "),
  ]);
  return ["", `Profile of ${tokens} ${tokens === 1 ? "token" : "tokens"} at position ${position}`, ...table(rows)];
}

export function drawProfile(steps: readonly StepProfile[]): string[] {
  return steps.flatMap(drawStep);
}
