// Qwen2 and Qwen2.5, whose q, k and v have biases.
import { DECODER, decoder, denseBlock, LANGUAGE_HEADS, withWindowInUse } from "./parts/decoder.js";
import type { Family } from "./parts/family.js";

export default {
  title: "Qwen2, Qwen2.5",
  rope: { pairing: "half" },
  transformers: {
    qwen2: {
      ...DECODER,
      defaults: {
        ...DECODER.defaults,
        num_key_value_heads: 32,
        max_position_embeddings: 32768,
        sliding_window: 4096,
        max_window_layers: 28,
      },
      read: withWindowInUse,
      biased: () => ["attn_q", "attn_k", "attn_v"],
    },
  },
  gguf: {},
  body: decoder(denseBlock),
  heads: LANGUAGE_HEADS,
} satisfies Family;
