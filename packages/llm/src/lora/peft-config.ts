// Reads PEFT's adapter_config.json. Each setting is applied, known to change nothing, or refused.
import { isObject } from "../base/checks.js";
import { quote } from "../base/errors.js";
import { Settings, unsupported } from "../formats/settings.js";
import { corrupt, type ModelFile, readJson } from "../hub/files.js";
import { MERGE } from "./stored.js";

const APPLIED = ["r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern"];

const INERT = [
  // Labels.
  ...["base_model_name_or_path", "revision", "task_type", "auto_mapping", "peft_version"],
  // The tensors' names say which modules are adapted, and their shapes are the same either way round.
  ...["target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out"],
  // For training, or for an option that is refused.
  ...["inference_mode", "lora_dropout", "eva_config", "runtime_config", "megatron_core", "qalora_group_size"],
];

const ONLY: Readonly<Record<string, readonly unknown[]>> = {
  peft_type: ["LORA"],
  bias: ["none"],
  // The others, such as PiSSA and LoftQ, change the base model's weights too.
  init_lora_weights: [true, false, "gaussian", "eva", "orthogonal"],
};

function isOff(value: unknown): boolean {
  return value === null || value === false || (typeof value === "object" && Object.keys(value).length === 0);
}

/** A key is a regular expression for the end of a module's name. One that could take long to match is refused. */
function patternOf(key: string, file: ModelFile): RegExp {
  const isSimple = !/\)[*+?]|\{/.test(key) && (key.match(/[*+?(]/g) ?? []).length <= 3;
  if (!isSimple)
    throw unsupported(`The pattern ${quote(key)} in ${quote(file.label)} is too intricate.`, "list the modules.");
  try {
    return new RegExp(`(?:^|\\.)(?:${key})$`);
  } catch (cause) {
    throw corrupt(file, `has the pattern ${quote(key)}, which is no regular expression.`, cause);
  }
}

/** A setting for each module: that of the first pattern that matches it, or else the usual one. */
function byPattern(settings: Settings, file: ModelFile, key: string, usualKey: string): (module: string) => number {
  const usual = settings.positive(usualKey, 8);
  const listed = settings.get(key);
  const section = settings.section(key);
  const patterns = Object.keys(isObject(listed) ? listed : {}).map(
    (each) => [patternOf(each, file), section.positive(each)] as const,
  );
  return (module) => patterns.find(([pattern]) => pattern.test(module))?.[1] ?? usual;
}

/** Gives the scale of a module, whose matrices have this rank. */
export async function readPeftScales(file: ModelFile): Promise<(module: string, rank: number) => number> {
  const json = await readJson(file);
  for (const [key, value] of Object.entries(json)) {
    if (APPLIED.includes(key) || INERT.includes(key) || isOff(value)) continue;
    if (Object.hasOwn(ONLY, key) && ONLY[key].includes(value)) continue;
    throw unsupported(`${quote(key)} is ${quote(value)} in ${quote(file.label)}, which is not supported.`, MERGE);
  }
  const settings = Settings.of(file.label, json);
  const rankOf = byPattern(settings, file, "rank_pattern", "r");
  const alphaOf = byPattern(settings, file, "alpha_pattern", "lora_alpha");
  const isStabilized = settings.flag("use_rslora");
  return (module, rank) => {
    if (rank === rankOf(module)) return alphaOf(module) / (isStabilized ? Math.sqrt(rank) : rank);
    throw corrupt(file, `gives ${quote(module)} the rank ${rankOf(module)}, but its matrices have ${rank}.`);
  };
}
