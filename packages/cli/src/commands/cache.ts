import type { CachedModel } from "@plumbline/llm";
import type { Command } from "commander";
import { SOURCE_HELP, type SourceFlags, withSourceFlags } from "../flags.js";
import { interruptible } from "../interrupt.js";
import { oneModel } from "../model-argument.js";
import { formatBytes, note, report, table } from "../terminal.js";

interface ReportFlags {
  readonly json?: boolean;
}

export function addPull(plumb: Command): void {
  const command = plumb
    .command("pull")
    .description("Download a model, or its newest version, so that it runs offline.")
    .argument("[model]", SOURCE_HELP);
  withSourceFlags(command)
    .option("--images", "also download a GGUF model's vision tower, which the first image would")
    .option("--json", "report as JSON")
    .action(pull);
}

export function addList(plumb: Command): void {
  plumb
    .command("list")
    .alias("ls")
    .description("List the cached models, their quantized copies, and those that Ollama has pulled.")
    .option("--json", "report as JSON")
    .action(list);
}

export function addRm(plumb: Command): void {
  plumb
    .command("rm")
    .description("Remove a model, or a quantized copy. Files that another program may be using stay.")
    .argument("<model...>", "names that `plumb list` gives")
    .option("--shared", "also remove the files that another client of the Hugging Face cache may be using")
    .option("--json", "report as JSON")
    .action(remove);
}

async function pull(
  source: string | undefined,
  { model, quant, images, json }: SourceFlags & ReportFlags & { readonly images?: boolean },
): Promise<void> {
  const [{ pullModel }, { withProgress }] = await Promise.all([import("@plumbline/llm"), import("../progress.js")]);
  const pulled = await interruptible((signal) =>
    withProgress((hooks) => pullModel(oneModel(source, model), { quant, images, signal, ...hooks })),
  );
  const state = pulled.bytes > 0 ? `is cached: ${formatBytes(pulled.bytes)}` : "is on this machine, and needs no cache";
  report(json, pulled, [`${pulled.name} ${state}.`]);
}

function remarkOn({ complete, sharedBytes, owner }: CachedModel): string {
  if (!complete) return "incomplete";
  if (owner) return "in Ollama's store";
  return sharedBytes > 0 ? `${formatBytes(sharedBytes)} shared` : "";
}

/** A model's row leaves out its copies, so that the sizes add up. */
function rowsOf(model: CachedModel): string[][] {
  const { name, bytes, quantized = [] } = model;
  const rest = quantized.reduce((left, copy) => left - copy.bytes, bytes);
  return [
    ...(rest > 0 ? [[name, formatBytes(rest), remarkOn(model)]] : []),
    ...quantized.map((copy) => [copy.name, formatBytes(copy.bytes), "quantized copy"]),
  ];
}

async function list({ json }: ReportFlags): Promise<void> {
  const { listCachedModels } = await import("@plumbline/llm");
  const models = await listCachedModels();
  if (models.length === 0 && !json) return note("The cache is empty. `plumb pull` downloads a model.");
  report(json, { models }, table([["name", "size", ""], ...models.flatMap(rowsOf)]));
}

function removalOf({ name, bytes, sharedBytes, owner }: CachedModel, shared = false): string {
  if (shared || sharedBytes === 0) return `${name}: freed ${formatBytes(bytes)}.`;
  const left = `${name}: freed ${formatBytes(bytes - sharedBytes)}, and left ${formatBytes(sharedBytes)}`;
  return owner
    ? `${left} in Ollama's store.`
    : `${left} that may be in other use. \`plumb rm --shared\` removes what another program shares.`;
}

async function remove(names: readonly string[], { json, shared }: ReportFlags & { shared?: boolean }): Promise<void> {
  const { removeCachedModel } = await import("@plumbline/llm");
  const removed: CachedModel[] = [];
  try {
    for (const name of names) removed.push(await removeCachedModel(name, { shared }));
  } finally {
    if (removed.length > 0)
      report(
        json,
        { removed },
        removed.map((model) => removalOf(model, shared)),
      );
  }
}
