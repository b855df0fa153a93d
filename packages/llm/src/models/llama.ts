// Llama, and what shares its graph: SmolLM2, Mistral, and the language model of SmolVLM.
import { DECODER, decoder, denseBlock, LANGUAGE_HEADS, withWindow } from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";

const idefics3: TransformersDialect = {
  ...DECODER,
  prefix: "text_model",
  ignored: /(^|\.)(vision_model|connector)\.|rotary_emb\.inv_freq$/,
  read(config, usual) {
    config.section("text_config").allowOnly({ model_type: ["llama"] });
    return usual;
  },
};

export default {
  title: "Llama, SmolLM2, Mistral, and SmolVLM with images",
  rope: { pairing: "adjacent" },
  transformers: {
    llama: DECODER,
    idefics3,
    smolvlm: idefics3,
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
  towers: async () => (await import("./towers/siglip.js")).IDEFICS3_TOWERS,
} satisfies Family;
