import type { Comparison, Estimate, ModelScore, Score } from "@plumbline/llm/compare";
import type { Command } from "commander";
import { hushDawn } from "../dawn.js";
import { backendOption, type ModelFlags, number, numericsOption } from "../flags.js";
import { readTextFile } from "../input.js";
import { plot } from "../plot.js";
import { formatBytes, formatCount, report, table } from "../terminal.js";

interface CompareFlags extends Omit<ModelFlags, "model"> {
  readonly model?: string[];
  readonly base: string;
  readonly baseBackend: ModelFlags["backend"];
  readonly baseNumerics: ModelFlags["numerics"];
  readonly text: string;
  readonly chunks?: number;
  readonly json?: boolean;
}

const MARKS = "abcdefghijklmnopqrstuvwxyz";

export function addCompare(plumb: Command): void {
  plumb
    .command("compare")
    .description("Score models, a policy or a backend against a base: perplexity, KL divergence and top token.")
    .argument("[models...]", "the same as --model")
    .option("-m, --model <source...>", "the models to score (default: the base, run as the other flags say)")
    .requiredOption("--base <source>", "the model to measure against: a file, a folder, a URL, or owner/repo")
    .requiredOption("--text <file>", "the text to predict; - for stdin")
    .option("--quant <type>", "quantize the models' float weights as they load")
    .addOption(backendOption("--backend <name>", "where the models run"))
    .addOption(numericsOption("--numerics <policy>", "whether the models' kernels may round", "fast"))
    .addOption(backendOption("--base-backend <name>", "where the base runs"))
    .addOption(numericsOption("--base-numerics <policy>", "whether the base's kernels may round", "exact"))
    .option("--context <n>", "the tokens in a chunk, of which the second half is scored (default: 512)", number)
    .option("--chunks <n>", "the most chunks to read (default: all)", number)
    .option("--threads <n>", "CPU threads", number)
    .option("--json", "report as JSON")
    .action(action);
}

async function action(listed: string[], flags: CompareFlags): Promise<void> {
  const { backend, numerics, quant, context, chunks, threads } = flags;
  const given = [...(flags.model ?? []), ...listed];
  const sources = given.length > 0 ? given : [flags.base];
  const text = await readTextFile(flags.text);
  const [{ compareModels }, { withProgress }] = await Promise.all([
    import("@plumbline/llm/compare"),
    import("../progress.js"),
  ]);
  await hushDawn(backend, flags.baseBackend);
  const base = { source: flags.base, backend: flags.baseBackend, numerics: flags.baseNumerics };
  const models = sources.map((source) => ({ source, backend, numerics, quant }));
  const result = await withProgress((hooks) =>
    compareModels({ base, models, text, context, chunks, threads, ...hooks }),
  );

  const data = {
    ...result,
    base: { ...base, ...result.base },
    models: models.map((model, index) => ({ ...model, ...result.models[index] })),
  };
  const rows = [
    ["", "model", "run as", "size", "perplexity", "KL divergence", "same top token"],
    ["base", ...scoreCells(data.base), "", ""],
    ...data.models.map((model, index) => [markOf(index), ...scoreCells(model), ...distanceCells(model)]),
  ];
  report(flags.json, data, [...table(rows), "", extent(result), ...sizeAgainstKl(result.models)]);
}

function markOf(index: number): string {
  return MARKS[index % MARKS.length];
}

function withError({ value, error }: Estimate, decimals: number): string {
  return `${formatCount(value, decimals)} ± ${formatCount(error, decimals)}`;
}

function scoreCells(score: Score & { source: string; numerics: string; quant?: string }): string[] {
  const way = [score.backend, score.numerics, ...(score.quant ? [score.quant] : [])];
  return [score.source, way.join(", "), formatBytes(score.bytes), withError(score.perplexity, 3)];
}

function distanceCells({ kl, topAgreement: { value, error } }: ModelScore): string[] {
  return [withError(kl, 6), `${withError({ value: 100 * value, error: 100 * error }, 1)}%`];
}

function extent({ tokens, chunks, context }: Comparison): string {
  const read = `${formatCount(chunks)} × ${formatCount(context)} tokens`;
  return `${formatCount(tokens)} predictions from ${read}; ± is one standard error.`;
}

/** A model that equals the base has no place on a logarithmic axis. */
function sizeAgainstKl(models: readonly ModelScore[]): string[] {
  const points = models.map(({ bytes, kl }, index) => ({ mark: markOf(index), x: bytes, y: kl.value }));
  const shown = points.filter(({ y }) => y > 0);
  if (shown.length < 2) return [];
  return ["", "KL divergence against size", ...plot(shown, formatBytes, (kl) => kl.toPrecision(3))];
}
