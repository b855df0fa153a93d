import { isObject } from "../../base/checks.js";
import { Settings } from "../../formats/settings.js";
import { MAX_HEAD_DIM, MAX_LAYERS, type ModelConfig } from "./config.js";
import type { Family, TransformersDialect } from "./family.js";
import { extendedContext, type RopeSettings, readSections, yarnMagnitude } from "./rope.js";

/** Settings that change the maths, with the values that do not. A family that reads one takes it on. */
const NEUTRAL = {
  per_layer_config: [],
  attn_logit_softcapping: [0],
  final_logit_softcapping: [0],
  attention_chunk_size: [],
  dual_chunk_attention_config: [],
  is_causal: [true],
  use_bidirectional_attention: [false],
};

const LAYER_TYPES = ["full_attention", "sliding_attention"];

type Scaled = Pick<RopeSettings, "scaling" | "magnitude" | "divisors" | "long">;

/** For the settings whose `null` means that they are derived. */
function positiveOr(settings: Settings, key: string, derived: number): number {
  return settings.has(key) ? settings.positive(key) : derived;
}

function yarn(rope: Settings, originalContext: number, context: number): Scaled {
  const factor = positiveOr(rope, "factor", context / originalContext);
  const [weight, weightOfAll] = [rope.optionalPositive("mscale"), rope.optionalPositive("mscale_all_dim")];
  const derived =
    weight && weightOfAll ? yarnMagnitude(factor, weight) / yarnMagnitude(factor, weightOfAll) : yarnMagnitude(factor);
  const betaFast = rope.optionalPositive("beta_fast") ?? 32;
  const betaSlow = rope.optionalPositive("beta_slow") ?? 1;
  return {
    scaling: { type: "yarn", factor, originalContext, betaFast, betaSlow, truncate: rope.flag("truncate", true) },
    magnitude: positiveOr(rope, "attention_factor", derived),
  };
}

function longRope(rope: Settings, originalContext: number, context: number, pairs: number): Scaled {
  const [short, long] = ["short_factor", "long_factor"].map((key) => {
    const listed = rope.get(key);
    const fits = Array.isArray(listed) && listed.length === pairs && listed.every((each) => each > 0);
    if (!fits) throw rope.invalid(key, `a list of ${pairs} positive numbers`);
    return Float32Array.from(listed);
  });
  const factor = Math.max(1, positiveOr(rope, "factor", context / originalContext));
  const magnitude = positiveOr(rope, "attention_factor", Math.sqrt(1 + Math.log(factor) / Math.log(originalContext)));
  return { divisors: short, long: { past: originalContext, divisors: long }, magnitude };
}

const ROPE_TYPES: Record<string, typeof longRope> = {
  default: () => ({ magnitude: 1 }),
  linear: (rope) => ({ scaling: { type: "linear", factor: rope.positive("factor") }, magnitude: 1 }),
  llama3: (rope, originalContext) => {
    const [lowFactor, highFactor] = [rope.positive("low_freq_factor"), rope.positive("high_freq_factor")];
    const factor = rope.positive("factor");
    return { scaling: { type: "llama3", factor, originalContext, lowFactor, highFactor }, magnitude: 1 };
  },
  yarn,
  longrope: longRope,
};

/** transformers 5 gathers in `rope_parameters` what earlier versions spread over `rope_scaling` and the top level. */
export function ropeSection(config: Settings): Settings {
  const legacy = config.get("rope_scaling");
  const usesLegacy = isObject(legacy) ? Object.keys(legacy).length > 0 : legacy !== undefined;
  return config.section(usesLegacy ? "rope_scaling" : "rope_parameters");
}

function readRope(config: Settings, headDim: number, context: number, rope = ropeSection(config)): RopeSettings {
  rope.allowOnly({ full_attention: [], sliding_attention: [] });

  const holder = (key: string): Settings => (rope.states(key) ? rope : config);
  const base = holder("rope_theta").positive("rope_theta", 10000);
  const partial = "partial_rotary_factor";
  const rotated = Math.floor(headDim * positiveOr(holder(partial), partial, 1));
  if (rotated < 2 || rotated > headDim || rotated % 2 !== 0) {
    throw holder(partial).invalid(partial, `a share that is an even number of a head's ${headDim} dimensions`);
  }
  const original = "original_max_position_embeddings";
  const originalContext = (config.has(original) ? config : rope).count(original, context);
  const scale = rope.pick(rope.states("rope_type") ? "rope_type" : "type", ROPE_TYPES, "default");
  return { headDim, pairing: "half", rotated, base, ...scale(rope, originalContext, context, rotated / 2) };
}

const ROPES_BY_TYPE = "rope_parameters by layer type";
/** What a GGUF divides the frequency of a pair by, so that it does not turn. */
const STILL = 1e30;

/** The `restate` of a model that has a rope for each type of layer, and none for all. `ropeOfType` then reads one. */
export function withRopesByType(config: Settings, usual: object): Record<string, unknown> {
  return { [ROPES_BY_TYPE]: config.get("rope_parameters") ?? usual, rope_parameters: {}, rope_scaling: {} };
}

/** Proportional rope has the frequencies of a whole head, and turns only the first share of its pairs. */
export function ropeOfType(config: Settings, layerType: string, headDim: number, context: number): RopeSettings {
  const rope = Settings.of(config.label, { rope_parameters: config.get(ROPES_BY_TYPE) })
    .section("rope_parameters")
    .section(layerType);
  const type = rope.get("rope_type") ?? "default";
  if (type !== "default" && type !== "proportional") return readRope(rope, headDim, context, rope);
  const plain = {
    headDim,
    rotated: headDim,
    base: rope.positive("rope_theta"),
    pairing: "half",
    magnitude: 1,
  } as const;
  if (type === "default") return plain;
  const [share, factor] = [rope.positive("partial_rotary_factor", 1), rope.positive("factor", 1)];
  if (share > 1) throw rope.invalid("partial_rotary_factor", "at most 1");
  const turned = Math.floor((share * headDim) / 2);
  return {
    ...plain,
    divisors: Float32Array.from({ length: headDim / 2 }, (_, pair) => (pair < turned ? factor : STILL)),
  };
}

export function readTransformersConfig(
  settings: Settings,
  family: Family,
  dialect: TransformersDialect,
  known: Pick<ModelConfig, "architecture" | "head">,
): ModelConfig {
  settings.restate(dialect.restate?.(settings));
  if (!family.rope?.sections) ropeSection(settings).allowOnly({ mrope_section: [] });
  settings.allowOnly(dialect.only);
  const unnamed = Object.keys(dialect.only).find(
    (key) => /act/.test(key) && settings.states(key) && !settings.has(key),
  );
  if (unnamed) throw settings.invalid(unnamed, "the name of an activation");
  const layerTypes = settings.get("layer_types") ?? [];
  const knownTypes = dialect.layerTypes ?? LAYER_TYPES;
  if (!Array.isArray(layerTypes) || layerTypes.some((type) => !knownTypes.includes(type))) {
    throw settings.unsupported("layer_types", knownTypes);
  }

  const field = (name: string): string => (settings.has(name) ? name : (dialect.fields?.[name] ?? name));
  const hidden = settings.count(field("hidden_size"));
  const heads = settings.count(field("num_attention_heads"));
  if (!settings.has("head_dim")) settings.restate({ head_dim: Math.floor(hidden / heads) });
  if (!settings.has("num_key_value_heads")) settings.restate({ num_key_value_heads: heads });
  const headDim = settings.count("head_dim", undefined, MAX_HEAD_DIM);
  const context = settings.count(field("max_position_embeddings"));
  const sections = family.rope?.sections && { sections: readSections(ropeSection(settings), "mrope_section") };
  const rope = family.rope && { ...readRope(settings, headDim, context), ...sections };
  const spec = { heads, kvHeads: settings.count("num_key_value_heads"), headDim, rope };
  const usual = {
    ...known,
    hidden,
    maxContext: extendedContext(context, rope?.scaling),
    epsilon: settings.positive(field("rms_norm_eps")),
    layers: Array.from({ length: settings.count(field("num_hidden_layers"), undefined, MAX_LAYERS) }, () => spec),
  };
  const config = dialect.read?.(settings, usual) ?? usual;
  settings.allowUnread(NEUTRAL);
  return config;
}
