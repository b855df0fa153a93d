import { type Command, InvalidArgumentError, Option } from "commander";

export interface SourceFlags {
  readonly model?: string;
  readonly quant?: string;
}

export interface ModelFlags extends SourceFlags {
  readonly backend: "auto" | "gpu" | "cpu" | "reference";
  readonly numerics: "fast" | "exact";
  readonly threads?: number;
  readonly context?: number;
}

/** Reads a number. Its range is for the library to check. */
export function number(text: string): number {
  const value = Number(text);
  if (text.trim() === "" || !Number.isFinite(value)) throw new InvalidArgumentError("Expected a number.");
  return value;
}

export function withSourceFlags(command: Command): Command {
  return command
    .option("-m, --model <source>", "a file, a folder, a URL, or owner/repo[:quant] on the Hub (default: SmolLM2 135M)")
    .option("--quant <type>", "quantize float weights as they load (default: none; q8_0 for the default model)");
}

export function withModelFlags(command: Command): Command {
  const backend = new Option("--backend <name>", "where to run").choices(["auto", "gpu", "cpu", "reference"]);
  const numerics = new Option("--numerics <policy>", "whether kernels may round").choices(["fast", "exact"]);
  return withSourceFlags(command)
    .addOption(backend.default("auto"))
    .addOption(numerics.default("fast"))
    .option("--threads <n>", "CPU threads", number)
    .option("--context <n>", "the most tokens in a request (default: the model's, up to 8192)", number);
}
