// Llama, and what shares its graph: SmolLM2 and Mistral.
import { DECODER, decoder, denseBlock, LANGUAGE_HEADS, withWindow } from "./parts/decoder.js";
import type { Family } from "./parts/family.js";

export default {
  title: "Llama, SmolLM2, Mistral",
  rope: { pairing: "adjacent" },
  transformers: {
    llama: DECODER,
    mistral: {
      ...DECODER,
      defaults: { ...DECODER.defaults, num_key_value_heads: 8, max_position_embeddings: 131072, sliding_window: 4096 },
      read: withWindow,
      biased: () => [],
    },
  },
  gguf: { holds: ["window", "linear", "yarn", "llama3"] },
  body: decoder(denseBlock),
  heads: LANGUAGE_HEADS,
} satisfies Family;
