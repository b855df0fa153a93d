import type { FamilyFormat } from "./family.js";
import { ATTENTION_MODULES } from "./llama.js";

export const bert: FamilyFormat = {
  name: "bert",
  isEncoder: true,
  ggufEpsilon: "attention.layer_norm_epsilon",
  modelTypes: {
    bert: {
      defaults: {
        hidden_size: 768,
        num_hidden_layers: 12,
        num_attention_heads: 12,
        max_position_embeddings: 512,
        layer_norm_eps: 1e-12,
      },
      fields: { rms_norm_eps: "layer_norm_eps" },
      only: {
        hidden_act: ["gelu", "gelu_python"],
        position_embedding_type: ["absolute"],
        is_decoder: [false],
        is_causal: [false],
        add_cross_attention: [false],
      },
      modules: {
        "embeddings.word_embeddings": "token_embd",
        "embeddings.position_embeddings": "position_embd",
        "embeddings.token_type_embeddings": "token_types",
        "embeddings.LayerNorm": "token_embd_norm",
        "encoder.layer.#.attention.self.query": "blk.#.attn_q",
        "encoder.layer.#.attention.self.key": "blk.#.attn_k",
        "encoder.layer.#.attention.self.value": "blk.#.attn_v",
        "encoder.layer.#.attention.output.dense": "blk.#.attn_output",
        "encoder.layer.#.attention.output.LayerNorm": "blk.#.attn_output_norm",
        "encoder.layer.#.intermediate.dense": "blk.#.ffn_up",
        "encoder.layer.#.output.dense": "blk.#.ffn_down",
        "encoder.layer.#.output.LayerNorm": "blk.#.layer_output_norm",
      },
      // The pooler and `cls` are heads for pretraining; no embedding passes through them.
      ignored: /(^|\.)(pooler|cls)\.|\.(position|token_type)_ids$/,
      biased: () => [
        ...ATTENTION_MODULES,
        "ffn_up",
        "ffn_down",
        "token_embd_norm",
        "attn_output_norm",
        "layer_output_norm",
      ],
    },
  },
};
