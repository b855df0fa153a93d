import type { CachedModel } from "@plumbline/llm";
import type { Command } from "commander";
import { CliError } from "../errors.js";
import { SOURCE_HELP, type SourceFlags, withSourceFlags } from "../flags.js";
import { interruptible } from "../interrupt.js";
import { formatBytes, note, report, table } from "../terminal.js";

interface ReportFlags {
  readonly json?: boolean;
}

export function addPull(plumb: Command): void {
  const command = plumb
    .command("pull")
    .description("Download a model, or its newest version, so that it runs offline.")
    .argument("[model]", SOURCE_HELP);
  withSourceFlags(command).option("--json", "report as JSON").action(pull);
}

export function addList(plumb: Command): void {
  plumb
    .command("list")
    .alias("ls")
    .description("List the cached models.")
    .option("--json", "report as JSON")
    .action(list);
}

export function addRm(plumb: Command): void {
  plumb
    .command("rm")
    .description("Remove what Plumbline fetched or made for a model. Other programs' files stay.")
    .argument("<model...>", "names that `plumb list` gives")
    .option("--json", "report as JSON")
    .action(remove);
}

async function pull(source: string | undefined, { model, quant, json }: SourceFlags & ReportFlags): Promise<void> {
  if (source !== undefined && model !== undefined) {
    throw new CliError("bad-usage", "There are two models; expected one.", "leave out -m.");
  }
  const [{ pullModel }, { withProgress }] = await Promise.all([import("@plumbline/llm"), import("../progress.js")]);
  const pulled = await interruptible((signal) =>
    withProgress((hooks) => pullModel(source ?? model, { quant, signal, ...hooks })),
  );
  const state = pulled.bytes > 0 ? `is cached: ${formatBytes(pulled.bytes)}` : "is on this machine, and needs no cache";
  report(json, pulled, [`${pulled.name} ${state}.`]);
}

function remarkOn({ complete, sharedBytes }: CachedModel): string {
  if (!complete) return "incomplete";
  return sharedBytes > 0 ? `${formatBytes(sharedBytes)} shared with another program` : "";
}

async function list({ json }: ReportFlags): Promise<void> {
  const { listCachedModels } = await import("@plumbline/llm");
  const models = await listCachedModels();
  if (models.length === 0 && !json) return note("The cache is empty. `plumb pull` downloads a model.");
  const rows = models.map((model) => [model.name, formatBytes(model.bytes), remarkOn(model)]);
  report(json, { models }, table([["name", "size", ""], ...rows]));
}

function removalOf({ name, bytes, sharedBytes }: CachedModel): string {
  const left = sharedBytes > 0 ? `, and left ${formatBytes(sharedBytes)} that another program fetched or needs` : "";
  return `${name}: freed ${formatBytes(bytes - sharedBytes)}${left}.`;
}

async function remove(names: readonly string[], { json }: ReportFlags): Promise<void> {
  const { removeCachedModel } = await import("@plumbline/llm");
  const removed: CachedModel[] = [];
  try {
    for (const name of names) removed.push(await removeCachedModel(name));
  } finally {
    if (removed.length > 0) report(json, { removed }, removed.map(removalOf));
  }
}
