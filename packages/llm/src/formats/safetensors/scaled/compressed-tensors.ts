import type { Format } from "@plumbline/vocab";
import { quote } from "../../../base/errors.js";
import { type Settings, unsupported } from "../../settings.js";
import { compressedIntegers } from "../integers/config.js";
import type { IntegerScheme, Quantization, Scheme } from "../scheme.js";
import { blockFormat, nvfp4Format } from "./sizes.js";

const FORMATS = ["float-quantized", "naive-quantized", "nvfp4-pack-quantized", "pack-quantized", "mixed-precision"];

/** The ways to share scales that weights and activations both have. */
const STRATEGIES: Readonly<Record<string, (args: Settings) => Format>> = {
  tensor: () => "fp8/tensor",
  group: (args) => `fp8/g${args.count("group_size", undefined, 2 ** 20)}`,
};
const OF_WEIGHTS = {
  ...STRATEGIES,
  channel: () => "fp8/channel" as const,
  block: (args: Settings) => blockFormat(args, "block_structure"),
};
const OF_INPUTS = { ...STRATEGIES, token: () => "fp8/token" as const };

function formatOf(args: Settings, strategies: typeof STRATEGIES): Format {
  if (!args.has("type")) throw args.invalid("type", '"float"');
  args.allowOnly({ type: ["float"], num_bits: [8, 4], symmetric: [true], actorder: [false, "weight", "static"] });
  // Power-of-two scales, as in MXFP8, are kept as bytes.
  if (args.get("scale_dtype") === "torch.uint8") throw args.unsupported("scale_dtype");
  return args.pick("strategy", args.get("num_bits") === 4 ? { tensor_group: nvfp4Format } : strategies)(args);
}

function schemeOf(group: Settings): Scheme | IntegerScheme {
  group.allowOnly({ output_activations: [], format: FORMATS });
  if (group.section("weights").get("type") === "int") return compressedIntegers(group);
  const weights = formatOf(group.section("weights"), OF_WEIGHTS);
  if (!group.has("input_activations")) return { weights };
  const inputs = group.section("input_activations");
  const activations = formatOf(inputs, OF_INPUTS);
  // NVFP4 is `local`: its groups' scales are dynamic, and the global one is not.
  const isCalibrated = inputs.get("dynamic") !== true;
  const needsDynamic = activations.startsWith("fp8/") && activations !== "fp8/tensor";
  if (isCalibrated && needsDynamic) throw inputs.unsupported("dynamic", [true]);
  return { weights, activations, isCalibrated };
}

/** Each of these multiplies the time that a match can take by the length of a name, or by two. */
const MOST_REPEATS = 3;
const MOST_CHOICES = 16;

function patternOf(target: string, group: Settings): RegExp {
  const source = target.slice("re:".length);
  const count = (marks: RegExp): number => source.match(marks)?.length ?? 0;
  if (/\)[*+{]/.test(source) || count(/[*+{]/g) > MOST_REPEATS || count(/[?|]/g) > MOST_CHOICES) {
    const limits = `${MOST_REPEATS} repeats, ${MOST_CHOICES} choices and no repeated group`;
    const problem = `${group.nameOf("targets")} has ${quote(target)}, which could take too long to match; the limit is ${limits}.`;
    throw unsupported(problem, "list it as several simpler targets.");
  }
  try {
    return new RegExp(`^(?:${source})`);
  } catch {
    throw group.invalid("targets", "names and regular expressions");
  }
}

function targetsOf(group: Settings): string[] {
  const targets = group.get("targets");
  if (Array.isArray(targets) && targets.every((target) => typeof target === "string")) return targets;
  throw group.invalid("targets", "a list of strings");
}

/** A module takes the group that names it; else the first, in order of the patterns, that matches; else `Linear`'s. */
function byTarget(groups: readonly Settings[]): Quantization {
  const schemes = new Map<string, Scheme | IntegerScheme>();
  const patterns = new Map<string, RegExp>();
  for (const group of groups) {
    const scheme = schemeOf(group);
    for (const target of targetsOf(group)) {
      schemes.set(target, scheme);
      if (target.startsWith("re:")) patterns.set(target, patternOf(target, group));
    }
  }
  const ordered = [...patterns.keys()].sort();
  return (module) => {
    const target = schemes.has(module) ? module : ordered.find((each) => patterns.get(each)?.test(module));
    return schemes.get(target ?? (module.endsWith("embed_tokens") ? "Embedding" : "Linear"));
  };
}

export function compressedTensors(config: Settings): Quantization {
  config.allowOnly({ format: FORMATS });
  config.section("sparsity_config").allowOnly({ format: ["dense"] });
  if (config.section("transform_config").has("config_groups")) throw config.unsupported("transform_config");
  const all = config.section("config_groups");
  const groups = Object.keys(config.get("config_groups") ?? {}).map((name) => all.section(name));
  if (groups.length !== 1) return byTarget(groups);
  // Whatever is stored as codes must be the only group's.
  const scheme = schemeOf(groups[0]);
  return () => scheme;
}
