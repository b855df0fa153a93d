import type { Rope } from "@plumbline/ir";
import type { ModelConfig } from "../../checkpoint/checkpoint.js";
import { ggufEmbedding } from "../../checkpoint/embedding.js";
import type { FamilyFormat } from "../../checkpoint/families/family.js";
import { FAMILIES } from "../../checkpoint/families/index.js";
import { extendedContext, type RopeSettings, ropesOf, yarnMagnitude } from "../../checkpoint/rope.js";
import { MAX_HEAD_DIM, MAX_LAYERS, Settings } from "../../checkpoint/settings.js";
import { corrupt } from "../../hub/files.js";
import type { GgufHeader } from "./header.js";

/** Keys that change the maths, with the values that do not. */
const NEUTRAL = {
  attn_logit_softcapping: [0],
  final_logit_softcapping: [0],
  logit_scale: [0, 1],
  embedding_scale: [0, 1],
  residual_scale: [0, 1],
  "attention.max_alibi_bias": [0],
  "attention.clamp_kqv": [0],
  "rope.scaling.alpha": [0],
  "rope.scaling.yarn_log_multiplier": [0],
  "rope.scaling.yarn_ext_factor": [-1, 1],
};

/** GGUF has no keys for llama3 scaling or LongRoPE; it stores what each frequency is divided by. */
export const ROPE_TENSORS = {
  llama3: "rope_freqs.weight",
  short: "rope_factors_short.weight",
  long: "rope_factors_long.weight",
} as const;

/** The values of those that a file has, by name. */
type RopeTensors = ReadonlyMap<string, Float32Array>;

type Scaled = Pick<RopeSettings, "scaling" | "magnitude">;

function yarn(settings: Settings, factor: number, context: number): Scaled {
  const originalContext = settings.optionalPositive("rope.scaling.original_context_length") ?? context;
  const betaFast = settings.positive("rope.scaling.yarn_beta_fast", 32);
  const betaSlow = settings.positive("rope.scaling.yarn_beta_slow", 1);
  return {
    scaling: { type: "yarn", factor, originalContext, betaFast, betaSlow, truncate: true },
    magnitude: settings.positive("rope.scaling.yarn_attn_factor", yarnMagnitude(factor)),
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
): Pick<ModelConfig, "rope" | "longRope" | "maxContext"> {
  const rotated = settings.count("rope.dimension_count", known.headDim, known.headDim);
  if (rotated % 2 !== 0) throw settings.invalid("rope.dimension_count", "an even number");
  for (const [name, values] of tensors) {
    if (values.length === rotated / 2 && values.every((divisor) => divisor > 0)) continue;
    throw corrupt(settings, `has ${values.length} values in ${name}; expected ${rotated / 2}, all positive.`);
  }
  const divisors = tensors.get(ROPE_TENSORS.short) ?? tensors.get(ROPE_TENSORS.llama3);
  const longDivisors = tensors.get(ROPE_TENSORS.long);
  const long = longDivisors && { past: settings.count("rope.scaling.original_context_length"), divisors: longDivisors };
  const factor = settings.optionalPositive("rope.scaling.factor") ?? settings.optionalPositive("rope.scale_linear");
  const scaled = settings.pick("rope.scaling.type", ROPE_TYPES, "linear")(settings, factor ?? 1, context);
  const base = settings.positive("rope.freq_base", 10000);
  const magnitude = scaled.magnitude * settings.positive("rope.scaling.attn_factor", 1);
  return {
    ...ropesOf({ ...known, divisors, long, rotated, base, scaling: scaled.scaling, magnitude }),
    maxContext: extendedContext(context, scaled.scaling),
  };
}

/** A hybrid model has a count for each layer, which is 0 in those without attention. */
function kvHeadsOf(settings: Settings, heads: number): number {
  const key = "attention.head_count_kv";
  const counts = settings.get(key);
  if (!Array.isArray(counts)) return settings.count(key, heads);
  const [count = heads, ...others] = new Set(counts.filter((each) => each !== 0));
  if (others.length > 0) throw settings.unsupported(key);
  return Settings.of(settings.label, { [key]: count }, settings.nameOf("")).count(key);
}

/** The last layers of some models only guess at further tokens, and are not run. */
function draftLayers(settings: Settings): number {
  const key = "nextn_predict_layers";
  return settings.get(key) ? settings.count(key, undefined, settings.count("block_count") - 1) : 0;
}

export function familyOf({ file, metadata }: GgufHeader): FamilyFormat {
  const general = new Settings(file.label, (key) => metadata.get(key));
  const family = general.pick("general.architecture", FAMILIES);
  general.allowOnly({ "general.type": ["model"] });
  return family;
}

export function readGgufConfig(header: GgufHeader, family: FamilyFormat, ropeTensors: RopeTensors): ModelConfig {
  const prefix = `${family.name}.`;
  const settings = new Settings(header.file.label, (key) => header.metadata.get(prefix + key), prefix);
  const hidden = settings.count("embedding_length");
  const heads = settings.count("attention.head_count");
  const headDim = settings.count("attention.key_length", Math.floor(hidden / heads), MAX_HEAD_DIM);
  settings.allowOnly({ "attention.causal": [!family.isEncoder] });
  settings.allowOnly({ ...NEUTRAL, "attention.value_length": [headDim] });
  if (!family.hasRopeSections) settings.allowOnly({ "rope.dimension_sections": [] });

  const extras = family.ggufExtras?.(settings);
  if (!extras?.routing) settings.allowOnly({ expert_count: [0] });

  const maxContext = settings.count("context_length");
  const window = settings.get("attention.sliding_window") ? settings.count("attention.sliding_window") : undefined;
  const attentionScale = settings.optionalPositive("attention.scale");
  const pairing = family.ggufPairing;
  return {
    family: family.name,
    layers: settings.count("block_count", undefined, MAX_LAYERS) - draftLayers(settings),
    hidden,
    heads,
    kvHeads: kvHeadsOf(settings, heads),
    headDim,
    maxContext,
    epsilon: settings.positive(family.ggufEpsilon),
    embedding: ggufEmbedding(settings),
    ...(pairing && readRope(settings, { headDim, pairing }, ropeTensors, maxContext)),
    ...(attentionScale && { attentionScale }),
    ...(window && { slidingWindow: { size: window } }),
    ...extras,
  };
}
