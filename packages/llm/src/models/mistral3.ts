// Ministral 3, whose queries grow with their position, and Mistral Small 3; without their vision towers.
import type { Rope } from "@plumbline/ir";
import type { MetadataValues } from "../formats/gguf/writer.js";
import type { Settings } from "../formats/settings.js";
import { type ModelConfig, withLayers } from "./parts/config.js";
import { DECODER, decoder, denseBlock, LANGUAGE_HEADS, withWindow } from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { ropeSection } from "./parts/from-transformers.js";
import { yarnMagnitude } from "./parts/rope.js";

const MISTRAL = { ...DECODER.defaults, max_position_embeddings: 131072, sliding_window: 4096 };

/** The defaults of each language model that a `mistral3` config can hold. One that names none is a Mistral. */
const TEXT_DEFAULTS: Record<string, Record<string, unknown>> = {
  mistral3: MISTRAL,
  mistral: MISTRAL,
  ministral3: {
    ...DECODER.defaults,
    num_hidden_layers: 34,
    head_dim: 128,
    max_position_embeddings: 262144,
    rms_norm_eps: 1e-5,
    rope_parameters: {
      rope_type: "yarn",
      rope_theta: 1e6,
      factor: 16,
      original_max_position_embeddings: 16384,
      mscale: 1,
      mscale_all_dim: 1,
      llama_4_scaling_beta: 0.1,
    },
  },
};

/** `key` has the temperature's scale, and `lengthKey` the positions between its steps. */
function withTemperature(config: ModelConfig, settings: Settings, key: string, lengthKey: string): ModelConfig {
  const scale = settings.optionalPositive(key);
  if (!scale) return config;
  const [{ rope, headDim }] = config.layers;
  if (rope?.rotated !== headDim) throw settings.unsupported(key);
  const temperature: Rope["temperature"] = { scale, length: settings.count(lengthKey) };
  return withLayers(config, () => ({ temperature }));
}

const dialect: TransformersDialect = {
  ...DECODER,
  defaults: { num_key_value_heads: 8 },
  restate: (config) =>
    Object.fromEntries(Object.entries(config.pick("model_type", TEXT_DEFAULTS)).filter(([key]) => !config.states(key))),
  read(config, usual) {
    const windowed = withWindow(config, usual);
    if (config.get("model_type") !== "ministral3") return windowed;
    return withTemperature(windowed, ropeSection(config), "llama_4_scaling_beta", "original_max_position_embeddings");
  },
  ignored: /(^|\.)(vision_tower|multi_modal_projector)\./,
  biased: () => [],
};

function readGguf(metadata: Settings, usual: ModelConfig): ModelConfig {
  const weightOfAll = metadata.optionalPositive("rope.scaling.yarn_log_multiplier") ?? 0;
  const scaled = withLayers(usual, (_, { rope }) =>
    rope?.scaling?.type === "yarn"
      ? { rope: { ...rope, magnitude: rope.magnitude / yarnMagnitude(rope.scaling.factor, weightOfAll) } }
      : {},
  );
  return withTemperature(scaled, metadata, "attention.temperature_scale", "rope.scaling.original_context_length");
}

function write({ layers: [{ temperature }] }: ModelConfig): MetadataValues {
  if (!temperature) return {};
  return {
    "attention.temperature_scale": { f32: temperature.scale },
    "rope.scaling.original_context_length": temperature.length,
  };
}

export default {
  title: "Ministral 3 and Mistral Small 3, text only",
  rope: { pairing: "adjacent" },
  transformers: {
    ministral3: dialect,
    mistral3: { ...dialect, defaults: { ...dialect.defaults, tie_word_embeddings: true } },
  },
  gguf: { read: readGguf, write, holds: ["linear", "yarn", "llama3"] },
  body: decoder(denseBlock),
  heads: LANGUAGE_HEADS,
} satisfies Family;
