import type { ModelInfo, TensorInfo } from "@plumbline/llm";
import type { Command } from "commander";
import { type SourceFlags, withSourceFlags } from "../flags.js";
import { oneModel } from "../model-argument.js";
import { formatBytes, formatCount, report, table, warn } from "../terminal.js";

interface InspectFlags extends SourceFlags {
  readonly json?: boolean;
}

export function addInspect(plumb: Command): void {
  const inspect = plumb
    .command("inspect")
    .description("Show what a checkpoint holds, from its headers alone.")
    .argument("[source]", "the same as --model");
  withSourceFlags(inspect).option("--json", "report as JSON").action(action);
}

async function action(source: string | undefined, flags: InspectFlags): Promise<void> {
  const { inspectModel } = await import("@plumbline/llm");
  const info = await inspectModel(oneModel(source, flags.model), { quant: flags.quant });
  const heading = ["tensor", "format", "shape", "bytes"];
  report(flags.json, info, [...table(summary(info)), "", ...table([heading, ...info.tensors.map(tensorRow)])]);
  if (info.refusal === null) return;
  warn(`This model will not load. ${info.refusal}`);
  process.exitCode = 2;
}

function summary(info: ModelInfo): string[][] {
  const { tokenizer } = info;
  const formats = [...new Set(info.tensors.map(({ format }) => format))];
  return [
    ["architecture", `${info.architecture}, in ${info.container}`],
    ["weights", `${formatCount(info.parameters)} parameters, ${formatBytes(info.bytes)}: ${formats.join(", ")}`],
    ["layers", `${info.layers}, ${info.hidden} wide`],
    ["attention", `${info.heads} heads of ${info.headDim}, ${info.kvHeads} for keys and values`],
    ["context", formatCount(info.maxContext)],
    ["tokenizer", tokenizer ? `${tokenizer.kind}, ${formatCount(tokenizer.tokens)} tokens` : "none"],
    ["chat template", info.chatTemplate === null ? "no" : "yes"],
    ["images", info.takesImages ? "yes" : "no"],
    ["end tokens", info.endTokens.join(", ") || "none"],
  ];
}

function tensorRow({ name, format, rows, columns, bytes }: TensorInfo): string[] {
  return [name, format, `${rows} × ${columns}`, formatCount(bytes)];
}
