import type { Rope } from "@plumbline/ir";
import { Settings } from "../../formats/settings.js";
import { corrupt } from "../../hub/files.js";
import { MAX_HEAD_DIM, MAX_LAYERS, type ModelConfig } from "./config.js";
import type { Family } from "./family.js";
import { extendedContext, type RopeSettings, readSections, yarnMagnitude } from "./rope.js";

/** Keys that change the maths, with the values that do not. A family that reads one takes it on. */
const NEUTRAL = {
  attn_logit_softcapping: [0],
  final_logit_softcapping: [0],
  logit_scale: [0, 1],
  embedding_scale: [0, 1],
  residual_scale: [0, 1],
  expert_count: [0],
  expert_group_count: [0, 1],
  "attention.max_alibi_bias": [0],
  "attention.clamp_kqv": [0],
  "rope.scaling.alpha": [0],
  "rope.scaling.yarn_log_multiplier": [0],
  "rope.scaling.yarn_ext_factor": [-1, 1],
};

/** Keys that converters copy from a config, and that mean nothing where they are not read. */
const IDLE = [
  ...["layer_norm_epsilon", "layer_norm_rms_epsilon"].map((key) => `attention.${key}`),
  ...["dimension_count", "freq_base", "scale_linear"].map((key) => `rope.${key}`),
  ...["finetuned", "original_context_length", "yarn_beta_fast", "yarn_beta_slow", "yarn_truncate"].map(
    (key) => `rope.scaling.${key}`,
  ),
  // It holds Qwen's `attn_factor`, which transformers passes over, as llama.cpp does this key.
  "rope.scaling.yarn_attn_factor",
];

/** How an image's axes share the rope, in llama.cpp's words or in Ollama's. */
function sectionsIn(settings: Settings): Pick<RopeSettings, "sections"> {
  settings.allowOnly({ "rope.section_order": ["tyxz"] });
  // transformers interleaves them whatever a config says.
  settings.passOver(["rope.mrope_interleaved"]);
  const key = ["rope.dimension_sections", "rope.mrope_section"].filter((each) => settings.has(each))[0];
  return { sections: readSections(settings, key ?? "rope.dimension_sections") };
}

/** GGUF has no keys for llama3 scaling or LongRoPE; it stores what each frequency is divided by. */
export const ROPE_TENSORS = {
  llama3: "rope_freqs.weight",
  short: "rope_factors_short.weight",
  long: "rope_factors_long.weight",
} as const;

/** The values of those that a file has, by name. */
export type RopeTensors = ReadonlyMap<string, Float32Array>;

type Scaled = Pick<RopeSettings, "scaling" | "magnitude">;

function yarn(settings: Settings, factor: number, context: number): Scaled {
  const originalContext = settings.optionalPositive("rope.scaling.original_context_length") ?? context;
  const betaFast = settings.positive("rope.scaling.yarn_beta_fast", 32);
  const betaSlow = settings.positive("rope.scaling.yarn_beta_slow", 1);
  const truncate = settings.flag("rope.scaling.yarn_truncate", true);
  return {
    scaling: { type: "yarn", factor, originalContext, betaFast, betaSlow, truncate },
    magnitude: yarnMagnitude(factor),
  };
}

const ROPE_TYPES: Record<string, typeof yarn> = {
  none: () => ({ magnitude: 1 }),
  linear: (_settings, factor) => ({ scaling: { type: "linear", factor }, magnitude: 1 }),
  yarn,
};

function readRope(
  settings: Settings,
  known: { headDim: number; pairing: Rope["pairing"] },
  tensors: RopeTensors,
  context: number,
): RopeSettings {
  const rotated = settings.count("rope.dimension_count", known.headDim, known.headDim);
  if (rotated % 2 !== 0) throw settings.invalid("rope.dimension_count", "an even number");
  for (const [name, values] of tensors) {
    if (values.length === rotated / 2 && values.every((divisor) => divisor > 0)) continue;
    throw corrupt(settings, `has ${values.length} values in ${name}; expected ${rotated / 2}, all positive.`);
  }
  const divisors = tensors.get(ROPE_TENSORS.short) ?? tensors.get(ROPE_TENSORS.llama3);
  const longDivisors = tensors.get(ROPE_TENSORS.long);
  const long = longDivisors && {
    past: settings.count("rope.scaling.original_context_length", context),
    divisors: longDivisors,
  };
  const factor = settings.optionalPositive("rope.scaling.factor") ?? settings.optionalPositive("rope.scale_linear");
  const types = long ? { ...ROPE_TYPES, longrope: ROPE_TYPES.none } : ROPE_TYPES;
  const scaled = settings.pick("rope.scaling.type", types, "linear")(settings, factor ?? 1, context);
  const base = settings.positive("rope.freq_base", 10000);
  const magnitude = scaled.magnitude * settings.positive("rope.scaling.attn_factor", 1);
  return { ...known, divisors, long, rotated, base, scaling: scaled.scaling, magnitude };
}

/** One count for all layers, or one for each. A layer without attention has 0, and takes another's. */
function countAt(layer: number, settings: Settings, key: string, fallback?: number): number {
  const counts = settings.get(key);
  if (!Array.isArray(counts)) return settings.count(key, fallback);
  const values = { [key]: counts[layer] || counts.find(Boolean) };
  return Settings.of(settings.label, values, settings.nameOf("")).count(key, fallback);
}

/** The last layers of some models only guess at further tokens, and are not run. */
function draftLayers(settings: Settings): number {
  const key = "nextn_predict_layers";
  return settings.get(key) ? settings.count(key, undefined, settings.count("block_count") - 1) : 0;
}

export function epsilonKeyOf({ gguf }: Family): string {
  return gguf.epsilonKey ?? "attention.layer_norm_rms_epsilon";
}

/** `settings` has the keys under the architecture's name. */
export function readGgufConfig(
  settings: Settings,
  family: Family,
  known: Pick<ModelConfig, "architecture" | "head">,
  ropeTensors: RopeTensors,
): ModelConfig {
  const hidden = settings.count("embedding_length");
  const derived = Math.floor(hidden / countAt(0, settings, "attention.head_count"));
  const headDim = settings.count("attention.key_length", derived, MAX_HEAD_DIM);
  const context = settings.count("context_length");
  const rope = family.rope && {
    ...readRope(settings, { headDim, pairing: family.rope.pairing }, ropeTensors, context),
    ...(family.rope.sections && sectionsIn(settings)),
  };
  const window = settings.get("attention.sliding_window") ? settings.count("attention.sliding_window") : undefined;
  const scale = settings.optionalPositive("attention.scale");
  const length = settings.count("block_count", undefined, MAX_LAYERS) - draftLayers(settings);
  const layers = Array.from({ length }, (_, layer) => {
    const heads = countAt(layer, settings, "attention.head_count");
    return { heads, kvHeads: countAt(layer, settings, "attention.head_count_kv", heads), headDim, rope, window, scale };
  });
  const maxContext = extendedContext(context, rope?.scaling);
  const usual = { ...known, hidden, maxContext, epsilon: settings.positive(epsilonKeyOf(family)), layers };
  const config = family.gguf.read?.(settings, usual) ?? usual;
  settings.passOver(IDLE);
  settings.allowUnread({
    ...NEUTRAL,
    "attention.causal": [family.heads.generate !== undefined],
    "attention.value_length": [headDim],
  });
  return config;
}
