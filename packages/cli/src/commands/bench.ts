import type { BenchmarkOptions, Model } from "@plumbline/llm";
import { PlumblineError } from "@plumbline/vocab";
import type { Command } from "commander";
import { type ModelFlags, number, withModelFlags } from "../flags.js";
import { withModel } from "../model.js";
import { formatBytes, formatCount, report, table } from "../terminal.js";

interface BenchFlags extends ModelFlags, Required<Omit<BenchmarkOptions, "signal">> {
  readonly json?: boolean;
}

/** Past this, a model needs to be asked for a longer context. */
const USUAL_CONTEXT = 8192;

export function addBench(plumb: Command): void {
  const bench = plumb.command("bench").description("Measure prompt and decode speed on random tokens.");
  withModelFlags(bench)
    .option("--prompt <n>", "tokens in the timed prompt; 0 leaves it out", number, 512)
    .option("--generate <n>", "tokens to generate; 0 leaves it out", number, 128)
    .option("--depth <n>", "tokens in the context before generation starts", number, 0)
    .option("--streams <n>", "requests at once; rates are their sum", number, 1)
    .option("--temperature <t>", "sample at this temperature", number, 0)
    .option("--runs <n>", "timed runs after the warm-up; rates are their median", number, 5)
    .option("--json", "report as JSON")
    .action(action);
}

async function action(flags: BenchFlags): Promise<void> {
  const needed = Math.max(flags.prompt, flags.depth + flags.generate);
  const context = flags.context ?? (needed > USUAL_CONTEXT ? needed : undefined);
  const run = (tokenizer: boolean): Promise<void> =>
    withModel(flags, { context, tokenizer, fallback: false }, (model, loadMs) => measure(model, loadMs, flags));
  try {
    // A user's load time and memory include the tokenizer's, so it is left out only if it must be.
    await run(true);
  } catch (error) {
    if (!(error instanceof PlumblineError && error.code === "unsupported-tokenizer")) throw error;
    await run(false);
  }
}

async function measure(model: Model, loadMs: number, flags: BenchFlags): Promise<void> {
  const { benchmark } = await import("@plumbline/llm");
  const { prompt, generate, depth, streams, temperature, runs } = flags;
  const settings = { prompt, generate, depth, streams, temperature, runs };
  const { prefill, decode } = await benchmark(model, settings);
  const { backend } = model;
  const peakRssBytes = 1024 * process.resourceUsage().maxRSS;
  const rate = (value: number | null): string => (value === null ? "left out" : `${formatCount(value, 1)} tokens/s`);
  const rows = [
    ["backend", backend],
    [`prompt of ${prompt}`, rate(prefill)],
    [`decode of ${generate} at depth ${depth}`, rate(decode)],
    ["load", `${formatCount(loadMs)} ms`],
    ["peak memory", formatBytes(peakRssBytes)],
  ];
  report(flags.json, { backend, prefill, decode, loadMs, peakRssBytes, ...settings }, table(rows));
}
