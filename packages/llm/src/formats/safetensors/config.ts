import type { ModelConfig } from "../../checkpoint/checkpoint.js";
import type { FamilyFormat, TransformersDialect } from "../../checkpoint/families/family.js";
import { FAMILIES } from "../../checkpoint/families/index.js";
import { extendedContext, type RopeSettings, ropesOf, yarnMagnitude } from "../../checkpoint/rope.js";
import { MAX_HEAD_DIM, MAX_LAYERS, Settings } from "../../checkpoint/settings.js";
import { isObject } from "../../hub/files.js";

/** Settings that change the maths in any family, with the values that do not. */
const NEUTRAL = {
  quantization: [],
  per_layer_config: [],
  attn_logit_softcapping: [0],
  final_logit_softcapping: [0],
  attention_chunk_size: [],
  dual_chunk_attention_config: [],
  is_causal: [true],
  use_bidirectional_attention: [false],
};

const LAYER_TYPES = ["full_attention", "sliding_attention"];

const MODEL_TYPES = Object.fromEntries(
  Object.values(FAMILIES).flatMap((family: FamilyFormat) =>
    Object.entries(family.modelTypes).map(([type, dialect]) => [type, { family, dialect }]),
  ),
);

type Scaled = Pick<RopeSettings, "scaling" | "magnitude" | "divisors" | "long">;

function yarn(rope: Settings, originalContext: number, context: number): Scaled {
  const factor = rope.positive("factor", context / originalContext);
  const [weight, weightOfAll] = [rope.optionalPositive("mscale"), rope.optionalPositive("mscale_all_dim")];
  const derived =
    weight && weightOfAll ? yarnMagnitude(factor, weight) / yarnMagnitude(factor, weightOfAll) : yarnMagnitude(factor);
  const betaFast = rope.optionalPositive("beta_fast") ?? 32;
  const betaSlow = rope.optionalPositive("beta_slow") ?? 1;
  return {
    scaling: { type: "yarn", factor, originalContext, betaFast, betaSlow, truncate: rope.flag("truncate", true) },
    magnitude: rope.positive("attention_factor", derived),
  };
}

function longRope(rope: Settings, originalContext: number, context: number, pairs: number): Scaled {
  const [short, long] = ["short_factor", "long_factor"].map((key) => {
    const listed = rope.get(key);
    const fits = Array.isArray(listed) && listed.length === pairs && listed.every((each) => each > 0);
    if (!fits) throw rope.invalid(key, `a list of ${pairs} positive numbers`);
    return Float32Array.from(listed);
  });
  const factor = Math.max(1, rope.positive("factor", context / originalContext));
  const magnitude = rope.positive("attention_factor", Math.sqrt(1 + Math.log(factor) / Math.log(originalContext)));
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
function ropeSection(config: Settings): Settings {
  const legacy = config.get("rope_scaling");
  const usesLegacy = isObject(legacy) ? Object.keys(legacy).length > 0 : legacy !== undefined;
  return config.section(usesLegacy ? "rope_scaling" : "rope_parameters");
}

export function readRopeSettings(config: Settings, headDim: number, context: number): RopeSettings {
  const rope = ropeSection(config);
  rope.allowOnly({ full_attention: [], sliding_attention: [] });

  const holder = (key: string): Settings => (rope.has(key) ? rope : config);
  const base = holder("rope_theta").positive("rope_theta", 10000);
  const partial = "partial_rotary_factor";
  const rotated = Math.floor(headDim * holder(partial).positive(partial, 1));
  if (rotated < 2 || rotated > headDim || rotated % 2 !== 0) {
    throw holder(partial).invalid(partial, `a share that is an even number of a head's ${headDim} dimensions`);
  }
  const original = "original_max_position_embeddings";
  const originalContext = (config.has(original) ? config : rope).count(original, context);
  const scale = rope.pick(rope.has("rope_type") ? "rope_type" : "type", ROPE_TYPES, "default");
  return { headDim, pairing: "half", rotated, base, ...scale(rope, originalContext, context, rotated / 2) };
}

function readRope(
  config: Settings,
  headDim: number,
  context: number,
): Pick<ModelConfig, "rope" | "longRope" | "maxContext"> {
  const settings = readRopeSettings(config, headDim, context);
  return { ...ropesOf(settings), maxContext: extendedContext(context, settings.scaling) };
}

/** A multimodal model's config holds its language model's. Either may say that the head is tied. */
export function textConfig(json: Record<string, unknown>): Record<string, unknown> {
  if (!isObject(json.text_config)) return json;
  return { ...json, ...json.text_config, ...(json.tie_word_embeddings === true && { tie_word_embeddings: true }) };
}

export interface TransformersConfig {
  readonly config: ModelConfig;
  readonly dialect: TransformersDialect;
  /** The file's values, over the dialect's defaults. */
  readonly settings: Settings;
}

export function readTransformersConfig(label: string, json: Record<string, unknown>): TransformersConfig {
  const { family, dialect } = Settings.of(label, json).pick("model_type", MODEL_TYPES);
  const given = { ...dialect.defaults, ...textConfig(json) };
  const settings = Settings.of(label, { ...given, ...dialect.restate?.(Settings.of(label, given)) });
  if (!family.hasRopeSections) ropeSection(settings).allowOnly({ mrope_section: [] });
  settings.allowOnly({ ...NEUTRAL, ...dialect.only });
  const layerTypes = settings.get("layer_types") ?? [];
  const known = dialect.layerTypes ?? LAYER_TYPES;
  if (!Array.isArray(layerTypes) || layerTypes.some((type) => !known.includes(type))) {
    throw settings.unsupported("layer_types", known);
  }

  const field = (name: string): string => (settings.has(name) ? name : (dialect.fields?.[name] ?? name));
  const hidden = settings.count(field("hidden_size"));
  const heads = settings.count(field("num_attention_heads"));
  const headDim = settings.count("head_dim", Math.floor(hidden / heads), MAX_HEAD_DIM);
  const maxContext = settings.count(field("max_position_embeddings"));
  const config = {
    family: family.name,
    layers: settings.count(field("num_hidden_layers"), undefined, MAX_LAYERS),
    hidden,
    heads,
    kvHeads: settings.count("num_key_value_heads", heads),
    headDim,
    maxContext,
    epsilon: settings.positive(field("rms_norm_eps")),
    ...(family.ggufPairing && readRope(settings, headDim, maxContext)),
    ...dialect.extras?.(settings),
  };
  return { config, dialect, settings };
}
