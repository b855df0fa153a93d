// What each tool's settings say about its integers. A setting that is not applied is refused here.
import type { IntegerBits } from "@plumbline/vocab/internal";
import { isObject } from "../../../base/checks.js";
import { quote } from "../../../base/errors.js";
import { type Settings, unsupported } from "../../settings.js";
import type { IntegerScheme, Quantization } from "../scheme.js";

const LARGEST_GROUP = 2 ** 20;

function bitsOf(config: Settings, key: string, allowed: readonly IntegerBits[]): IntegerBits {
  config.allowOnly({ [key]: allowed });
  return config.count(key) as IntegerBits;
}

function groupOf(config: Settings): number | undefined {
  return config.get("group_size") === -1 ? undefined : config.count("group_size", undefined, LARGEST_GROUP);
}

/** `what` names the setting or the tensor that asks for it. */
export function activationOrder(what: string): Error {
  const problem = `${what}: activation order, which scatters a group's columns, is not supported.`;
  return unsupported(problem, "use a checkpoint made without it, such as an AWQ one, or a GGUF.");
}

function stated(config: Settings, key: string): string {
  return `${config.nameOf(key)} is ${quote(config.get(key))} in ${quote(config.label)}`;
}

export function gptq(config: Settings): Quantization {
  config.allowOnly({ is_marlin_format: [false], pack_dtype: ["int32"], rotation: [], adapter: [] });
  // A rule that starts with `-:` leaves modules in floats, which their tensors show. Any other changes their settings.
  const rules = config.get("dynamic");
  if (isObject(rules) && Object.keys(rules).some((rule) => !rule.startsWith("-:"))) throw config.unsupported("dynamic");
  const group = groupOf(config);
  if (group && config.flag("desc_act") && !config.flag("static_groups"))
    throw activationOrder(stated(config, "desc_act"));
  const formatKey = config.has("checkpoint_format") ? "checkpoint_format" : "format";
  const packing = config.pick(formatKey, { gptq: "gptq", gptq_v2: "gptq_v2" } as const, "gptq");
  const scheme = { packing, bits: bitsOf(config, "bits", [2, 3, 4, 8]), group };
  return () => scheme;
}

export function awq(config: Settings): Quantization {
  config.allowOnly({ version: ["gemm", "GEMM"], format: ["gemm"], checkpoint_format: ["gemm"], zero_point: [true] });
  if (config.get("backend") === "llm-awq") throw config.unsupported("backend");
  const scheme = { packing: "awq", bits: bitsOf(config, "bits", [4]), group: groupOf(config) } as const;
  return () => scheme;
}

/** One of compressed-tensors' `config_groups`. */
export function compressedIntegers(group: Settings): IntegerScheme {
  group.allowOnly({ input_activations: [] });
  const weights = group.section("weights");
  // These two order only the work of quantizing, and leave the groups as they are.
  if (![undefined, false, "weight", "static"].includes(weights.get("actorder") as string)) {
    throw activationOrder(stated(weights, "actorder"));
  }
  return {
    packing: "compressed-tensors",
    bits: bitsOf(weights, "num_bits", [4, 8]),
    group: weights.pick("strategy", { group: true, channel: false }) ? groupOf(weights) : undefined,
    isCentred: weights.flag("symmetric", true),
  };
}

function mlxScheme(config: Settings): IntegerScheme {
  config.allowOnly({ mode: ["affine"] });
  return { packing: "mlx", bits: bitsOf(config, "bits", [2, 3, 4, 5, 6, 8]), group: groupOf(config) };
}

/** MLX has a key of its own, under which a module may have other settings than the rest. */
export function mlx(model: Settings): Quantization {
  model.allowOnly({ rope_traditional: [false], quantize_activations: [false] });
  const config = model.section("quantization");
  const usual = mlxScheme(config);
  return (module) => (isObject(config.get(module)) ? mlxScheme(config.section(module)) : usual);
}
