import type { QuantizeResult } from "@plumbline/llm/quantize";
import { type Command, InvalidArgumentError } from "commander";
import { hushDawn } from "../dawn.js";
import { CliError } from "../errors.js";
import { backendOption, type ModelFlags, number, SOURCE_HELP } from "../flags.js";
import { readBinaryFile, readTextFile } from "../input.js";
import { interruptible } from "../interrupt.js";
import { oneModel } from "../model-argument.js";
import { checkOutputs } from "../output.js";
import { formatBytes, formatCount, report, table } from "../terminal.js";

interface QuantizeFlags extends Pick<ModelFlags, "model" | "backend" | "threads"> {
  readonly out?: string;
  readonly type?: string;
  readonly pure?: boolean;
  readonly size?: number;
  readonly override?: [string, string][];
  readonly calibrate?: string;
  readonly calibrateTokens?: number;
  readonly imatrix?: string;
  readonly dryRun?: boolean;
  readonly json?: boolean;
}

export function addQuantize(plumb: Command): void {
  plumb
    .command("quantize")
    .description("Write a model as a quantized GGUF that llama.cpp runs.")
    .argument("[source]", "the same as --model")
    .option("-m, --model <source>", SOURCE_HELP)
    .option("-o, --out <file>", "the GGUF file to write")
    .option("--type <type>", "f16, bf16, a block format such as q8_0, or a mix such as q5_k_m (default: q4_k_m)")
    .option("--pure", "give every matrix the type's own format, with none of a mix's exceptions")
    .option("--size <MB>", "in place of --type: fit this many million bytes, by measuring what matters", megabytes)
    .option("--override <pattern=format>", "a format for some matrices, such as ffn_down=q6_k; repeatable", override)
    .option("--calibrate <file>", "a text to run the model on, for rounding that loses less; - for stdin")
    .option("--calibrate-tokens <n>", "the most tokens of it to use (default: 8192)", number)
    .option("--imatrix <file>", "in place of --calibrate: an importance matrix from llama-imatrix")
    .option("--dry-run", "show each tensor's format and the size, and write nothing")
    .addOption(backendOption("--backend <name>", "where the model runs while it is calibrated"))
    .option("--threads <n>", "CPU threads (default: one for each core)", number)
    .option("--json", "report as JSON")
    .action(action);
}

function megabytes(text: string): number {
  const bytes = Math.round(number(text.replace(/MB$/i, "")) * 1e6);
  if (bytes < 1) throw new InvalidArgumentError("Expected a positive number.");
  return bytes;
}

function override(text: string, earlier: [string, string][] = []): [string, string][] {
  const [pattern, format, ...rest] = text.split("=");
  if (!pattern || !format || rest.length > 0) throw new InvalidArgumentError("Expected pattern=format.");
  return [...earlier.filter(([other]) => other !== pattern), [pattern, format]];
}

async function action(argument: string | undefined, flags: QuantizeFlags): Promise<void> {
  const { out, type, pure, dryRun = false, backend, threads } = flags;
  const source = oneModel(argument, flags.model);
  if (out === undefined && !dryRun) {
    throw new CliError("bad-usage", "There is no file to write.", "add --out model.gguf, or --dry-run.");
  }
  // The library looks after the model's own files.
  await checkOutputs({ "--out": out }, { files: [flags.calibrate, flags.imatrix] });
  if (flags.calibrate !== undefined || flags.size !== undefined) await hushDawn(backend);
  const calibration = flags.calibrate === undefined ? undefined : await readTextFile(flags.calibrate);
  const imatrix = flags.imatrix === undefined ? undefined : await readBinaryFile(flags.imatrix);
  const [{ quantizeModel }, { withProgress }] = await Promise.all([
    import("@plumbline/llm/quantize"),
    import("../progress.js"),
  ]);
  const options = {
    ...{ out, type, pure, dryRun, backend, threads, calibration, imatrix },
    maxBytes: flags.size,
    overrides: Object.fromEntries(flags.override ?? []),
    calibrationTokens: flags.calibrateTokens,
  };
  const result = await interruptible((signal) =>
    withProgress((hooks) => quantizeModel(source, { ...options, ...hooks, signal })),
  );
  const lines = [
    ...(dryRun ? tensorTable(result) : formatTable(result)),
    "",
    summary(dryRun ? "Dry run" : out, result),
  ];
  report(flags.json, { out: out ?? null, dryRun, ...result }, lines);
}

function tensorTable({ tensors }: QuantizeResult): string[] {
  const rows = tensors.map(({ name, rows, columns, from, format, bytes }) => [
    ...[name, `${rows} × ${columns}`, from, format],
    formatCount(bytes),
  ]);
  return table([["tensor", "shape", "from", "to", "bytes"], ...rows]);
}

function formatTable({ tensors }: QuantizeResult): string[] {
  const rows = [...new Set(tensors.map(({ format }) => format))].sort().map((format) => {
    const sizes = tensors.filter((tensor) => tensor.format === format).map(({ bytes }) => bytes);
    return [format, formatCount(sizes.length), formatBytes(sizes.reduce((sum, size) => sum + size))];
  });
  return table([["format", "tensors", "size"], ...rows]);
}

function summary(label: string | undefined, result: QuantizeResult): string {
  const { bytes, sourceBytes, bitsPerWeight, calibrationTokens } = result;
  const calibrated = calibrationTokens > 0 ? `, calibrated on ${formatCount(calibrationTokens)} tokens` : "";
  const sizes = `${formatBytes(bytes)} from ${formatBytes(sourceBytes)}`;
  return `${label}: ${sizes}, ${formatCount(bitsPerWeight, 2)} bits a weight${calibrated}`;
}
