// SmolLM3, in which every fourth layer has no rope.
import type { Settings } from "../formats/settings.js";
import { type ModelConfig, withLayers } from "./parts/config.js";
import { DECODER, decoder, denseBlock, LANGUAGE_HEADS, withWindowInUse } from "./parts/decoder.js";
import type { Family } from "./parts/family.js";

/** A GGUF does not store it. */
const INTERVAL = 4;

function withRopeIn(config: ModelConfig, hasRope: (layer: number) => boolean): ModelConfig {
  return withLayers(config, (layer) => (hasRope(layer) ? {} : { rope: undefined }));
}

function read(config: Settings, usual: ModelConfig): ModelConfig {
  // Despite its name, it has 1 for a layer with rope.
  const listed = config.get("no_rope_layers");
  if (listed !== undefined && !(Array.isArray(listed) && listed.length >= usual.layers.length)) {
    throw config.invalid("no_rope_layers", `a list of ${usual.layers.length}`);
  }
  const hasRope = (layer: number): boolean =>
    listed ? Boolean(listed[layer]) : (layer + 1) % config.count("no_rope_layer_interval", INTERVAL) !== 0;
  return withWindowInUse(config, withRopeIn(usual, hasRope), (layer) => !hasRope(layer));
}

export default {
  title: "SmolLM3",
  rope: { pairing: "adjacent" },
  transformers: {
    smollm3: {
      ...DECODER,
      defaults: {
        hidden_size: 2048,
        num_hidden_layers: 36,
        num_attention_heads: 16,
        num_key_value_heads: 4,
        max_position_embeddings: 32768,
        rms_norm_eps: 1e-6,
        rope_theta: 2e6,
        tie_word_embeddings: true,
      },
      read,
    },
  },
  gguf: { read: (_metadata, usual) => withRopeIn(usual, (layer) => (layer + 1) % INTERVAL !== 0) },
  body: decoder(denseBlock),
  heads: LANGUAGE_HEADS,
} satisfies Family;
