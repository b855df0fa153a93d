import { existsSync } from "node:fs";
import type { LoadOptions } from "@plumbline/llm";
import { CACHE_FORMATS, STATE_FORMATS } from "@plumbline/vocab/internal";
import { type Command, InvalidArgumentError, Option } from "commander";

export interface SourceFlags {
  readonly model?: string;
  readonly quant?: string;
}

export interface ModelFlags extends SourceFlags {
  readonly backend: "auto" | "gpu" | "cpu" | "reference";
  readonly numerics: "fast" | "exact";
  readonly activations?: string;
  readonly kv?: LoadOptions["kv"];
  readonly state?: LoadOptions["state"];
  readonly fuse?: readonly string[];
  readonly cpuExperts?: number;
  readonly gpuLayers?: number;
  readonly lora?: string;
  readonly draft?: string;
  readonly mmproj?: string;
  readonly imageTokens?: number;
  readonly threads?: number;
  readonly context?: number;
}

/** Reads a number. Its range is for the library to check. */
export function number(text: string): number {
  const value = Number(text);
  if (text.trim() === "" || !Number.isFinite(value)) throw new InvalidArgumentError("Expected a number.");
  return value;
}

export function numbers(text: string): number[] {
  return text.split(",").map(number);
}

/** For a flag that may be repeated. */
export function collect(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, value];
}

const SOURCES = "a file, a folder, a URL, owner/repo[:quant] on the Hub, or a name from `plumb list`";
export const SOURCE_HELP = `${SOURCES} (default: SmolLM2 135M)`;

export function backendOption(flags: string, help: string): Option {
  return new Option(flags, help).choices(["auto", "gpu", "cpu", "reference"]).default("auto");
}

export function numericsOption(flags: string, help: string, fallback: ModelFlags["numerics"]): Option {
  return new Option(flags, help).choices(["fast", "exact"]).default(fallback);
}

/** `ownDefault` names the model of a command that does not use the library's. */
export function withSourceFlags(command: Command, ownDefault?: string): Command {
  const quantDefault = ownDefault ? "none" : "none; q8_0 for the default model";
  return command
    .option("-m, --model <source>", ownDefault ? `${SOURCES} (default: ${ownDefault})` : SOURCE_HELP)
    .option("--quant <type>", `quantize float weights as they load (default: ${quantDefault})`);
}

export function withModelFlags(command: Command, ownDefault?: string): Command {
  return withSourceFlags(command, ownDefault)
    .option("--lora <source>", "a LoRA adapter to apply: PEFT's folder, a GGUF, or owner/repo on the Hub")
    .addOption(backendOption("--backend <name>", "where to run"))
    .addOption(numericsOption("--numerics <policy>", "whether kernels may round", "fast"))
    .option("--activations <formats>", 'what matmuls take, by rows and family: "1=f32;2-=int8/g32,lm_head:f32"')
    .addOption(new Option("--kv <format>", "the cache's format (default: the policy's)").choices(CACHE_FORMATS))
    .addOption(new Option("--state <format>", "a recurrent state's format (default: f32)").choices(STATE_FORMATS))
    .option("--fuse <names>", "fusions that change results, separated by commas: tanh_gelu", (text) => text.split(","))
    .option("--cpu-experts <n>", "how many experts of each layer stay on the CPU beside a GPU (default: 0)", number)
    .option(
      "--gpu-layers <n>",
      "how many layers run on the GPU, with the rest on the CPU (default: all that fit)",
      number,
    )
    .option("--threads <n>", "CPU threads", number)
    .option("--context <n>", "the most tokens in a request (default: the model's, up to 8192)", number);
}

/** The library looks at an mmproj only at the first image, which for a server may be long after a typing error. */
function fileOrUrl(text: string): string {
  if (/^(https?|file):/i.test(text) || existsSync(text)) return text;
  throw new InvalidArgumentError("There is no such file.");
}

export function withImageFlags(command: Command): Command {
  return command
    .option("--mmproj <file>", "a GGUF model's vision tower (default: the mmproj file beside the model)", fileOrUrl)
    .option("--image-tokens <n>", "the most tokens for one image: fewer are quicker, more show finer detail", number);
}

export function draftOption(): Option {
  return new Option("--draft <source>", "a smaller model with the same tokenizer, for speculative decoding");
}

/** The flags that are options of `loadModel` too. */
const LOAD_FLAGS = [
  "backend",
  "numerics",
  "activations",
  "kv",
  "state",
  "fuse",
  "cpuExperts",
  "gpuLayers",
  "threads",
  "context",
  "quant",
  "lora",
  "draft",
  "mmproj",
  "imageTokens",
] satisfies (keyof ModelFlags & keyof LoadOptions)[];

export function loadOptionsOf(flags: ModelFlags): LoadOptions {
  return Object.fromEntries(LOAD_FLAGS.map((name) => [name, flags[name]]));
}
