import { setImmediate } from "node:timers/promises";
import type * as Conform from "@plumbline/conform";
import { type Command, Option } from "commander";
import { version } from "../../package.json";
import { hushDawn } from "../dawn.js";
import { CliError } from "../errors.js";
import { number } from "../flags.js";
import { readTextFile } from "../input.js";
import { checkOutputs, writeAtomically } from "../output.js";
import { formatCount, note, report, table } from "../terminal.js";

interface ConformFlags {
  readonly backend: Conform.SubjectOptions["backend"];
  readonly threads?: number;
  readonly filter?: string[];
  readonly fuzz?: number;
  readonly seed?: number;
  readonly replay?: string;
  readonly model?: string;
  readonly quant?: string;
  readonly numerics?: "fast" | "exact";
  readonly report?: string;
  readonly html?: string;
  readonly json?: boolean;
}

const SHOWN_FAILURES = 20;

export function addConform(plumb: Command): void {
  const modes = ["filter", "fuzz", "replay", "model"];
  const mode = (flags: string, description: string): Option => {
    const option = new Option(flags, description);
    return option.conflicts(modes.filter((name) => name !== option.attributeName()));
  };
  const backends = ["auto", "gpu", "cpu", "reference", "interpreter"];
  plumb
    .command("conform")
    .description("Hold a backend's kernels against the reference. It never falls back.")
    .addOption(new Option("--backend <name>", "what to test").choices(backends).default("auto"))
    .option("--threads <n>", "CPU threads", number)
    .addOption(mode("--filter <id...>", 'only these cases: a suite, an id, or part of one, as in "linear:format=q4_0"'))
    .addOption(
      mode("--fuzz <runs>", "try laws on this many random graphs and programs, and save what fails").argParser(number),
    )
    .option("--seed <n>", "with --fuzz (default: 1)", number)
    .addOption(mode("--replay <file>", "run a case that --fuzz saved"))
    .addOption(mode("-m, --model <source>", "find the first node of this model that leaves the reference"))
    .option("--quant <type>", "with --model: quantize float weights as they load")
    .addOption(new Option("--numerics <policy>", "with --model (default: fast)").choices(["fast", "exact"]))
    .option("--report <file>", "write the report as JSON")
    .option("--html <file>", "write the report as one HTML page")
    .option("--json", "print the report as JSON")
    .action(action);
}

function checkCompanions(flags: ConformFlags): void {
  for (const [flag, needed] of [
    ["seed", "fuzz"],
    ["quant", "model"],
    ["numerics", "model"],
  ] as const) {
    if (flags[flag] === undefined || flags[needed] !== undefined) continue;
    throw new CliError(
      "bad-usage",
      `--${flag} does nothing without --${needed}.`,
      `add --${needed}, or drop --${flag}.`,
    );
  }
}

async function action(flags: ConformFlags): Promise<void> {
  checkCompanions(flags);
  const model = flags.model === undefined ? undefined : { source: flags.model };
  await checkOutputs({ "--report": flags.report, "--html": flags.html }, { files: [flags.replay], model });
  await hushDawn(flags.backend ?? "auto");
  const conform = await import("@plumbline/conform");
  const subject = await conform.openSubject(flags);
  note(`Testing ${subject.name}${subject.adapter ? ` on ${subject.adapter.name}` : ""}.`);
  const results = await resultsOf(conform, subject, flags).finally(() => subject.dispose());

  const versions = {
    "@plumbline/cli": version,
    node: process.versions.node,
    platform: `${process.platform} ${process.arch}`,
  };
  const outcome = conform.reportOf(subject, results, versions);
  if (outcome.failed > 0) process.exitCode = 1;
  // The files come first, since a reader of stdout that leaves early ends the process.
  try {
    if (flags.report) await writeAtomically(flags.report, [`${JSON.stringify(outcome, null, 2)}\n`]);
    if (flags.html) await writeAtomically(flags.html, [conform.reportHtml(outcome)]);
  } finally {
    report(flags.json, outcome, linesOf(outcome));
  }
}

async function resultsOf(
  conform: typeof Conform,
  subject: Conform.Subject,
  flags: ConformFlags,
): Promise<Conform.CaseResult[]> {
  const { filter, fuzz, seed, replay, model, quant, numerics } = flags;
  if (replay !== undefined) return [await conform.replayCase(subject, await readCase(replay))];
  if (fuzz !== undefined) {
    const results = [
      ...(await gather(conform.fuzzGraphs(subject, { runs: fuzz, seed }))),
      ...(await gather(conform.fuzzPrograms({ backends: [subject.programs], runs: fuzz, seed }))),
    ];
    for (const { id, counterexample } of results) if (counterexample) await saveCase(id, counterexample, subject);
    return results;
  }
  if (model === undefined) return gather(conform.runCases(subject, filter));

  const [{ openGraph }, { withProgress }] = await Promise.all([import("@plumbline/llm"), import("../progress.js")]);
  const opened = await withProgress((hooks) => openGraph(model, { quant, ...hooks }));
  try {
    return await gather(conform.traceModel(subject, opened, numerics));
  } finally {
    await opened.close();
  }
}

async function gather<Result>(run: Conform.CaseRun<Result>): Promise<Result[]> {
  const { withProgress } = await import("../progress.js");
  return withProgress(async ({ onProgress }) => {
    const results: Result[] = [];
    for await (const result of run) {
      onProgress({ phase: "check", loaded: results.push(result), total: run.total });
      // The bar is drawn on a timer, which the interpreter would never let fire.
      await setImmediate();
    }
    return results;
  });
}

async function readCase(path: string): Promise<unknown> {
  const text = await readTextFile(path);
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new CliError(
      "bad-input",
      `${path} is not JSON: ${(cause as Error).message}.`,
      "give a case as it was saved.",
    );
  }
}

async function saveCase(
  id: string,
  saved: Conform.GraphCase | Conform.SavedProgram,
  subject: Conform.Subject,
): Promise<void> {
  const path = `conform-${subject.name}-${id.replace(/\W+/g, "-")}.json`;
  await writeAtomically(path, [`${JSON.stringify(saved, null, 2)}\n`]);
  note(`Saved a failure. To run it again: plumb conform --backend ${subject.name} --replay ${path}`);
}

function failureLine(result: Conform.CaseResult | Conform.NodeResult): string {
  const failure = `FAILED ${result.id}\n  ${result.reason}`;
  if (!("node" in result)) return failure;
  const { node, kernel, nodes } = result;
  return `${failure}\n  The first node to leave the reference is ${node}: kernel ${kernel}, which ran ${nodes.join(", ")}.`;
}

function linesOf(outcome: Conform.Report): string[] {
  const row = (name: string, { passed, failed, unsupported, worstRatio }: Conform.Tally): string[] => [
    name,
    ...[passed, failed, unsupported].map((count) => formatCount(count)),
    worstRatio.toPrecision(2),
  ];
  const failures = outcome.cases.filter(({ status }) => status === "failed");
  const hidden = failures.length - SHOWN_FAILURES;
  return [
    ...table([
      ["suite", "passed", "failed", "unsupported", "worst error / bound"],
      ...outcome.suites.map((tally) => row(tally.suite, tally)),
      row(`all, on ${outcome.backend}`, outcome),
    ]),
    ...failures.slice(0, SHOWN_FAILURES).map(failureLine),
    ...(hidden > 0 ? [`…and ${hidden} more failures, which --json, --report and --html list.`] : []),
  ];
}
