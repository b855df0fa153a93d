import type { FamilyFormat } from "./family.js";

export const gpt2: FamilyFormat = {
  name: "gpt2",
  ggufEpsilon: "attention.layer_norm_epsilon",
  modelTypes: {
    gpt2: {
      defaults: {
        n_embd: 768,
        n_layer: 12,
        n_head: 12,
        n_positions: 1024,
        layer_norm_epsilon: 1e-5,
        tie_word_embeddings: true,
      },
      fields: {
        hidden_size: "n_embd",
        num_hidden_layers: "n_layer",
        num_attention_heads: "n_head",
        max_position_embeddings: "n_positions",
        rms_norm_eps: "layer_norm_epsilon",
      },
      only: {
        // Plain "gelu" is the erf form, which differs from these by up to 5e-4.
        activation_function: ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
        scale_attn_by_inverse_layer_idx: [false],
        add_cross_attention: [false],
      },
      modules: {
        wte: "token_embd",
        wpe: "position_embd",
        "h.#.ln_1": "blk.#.attn_norm",
        "h.#.attn.c_attn": "blk.#.attn_qkv",
        "h.#.attn.c_proj": "blk.#.attn_output",
        "h.#.ln_2": "blk.#.ffn_norm",
        "h.#.mlp.c_fc": "blk.#.ffn_up",
        "h.#.mlp.c_proj": "blk.#.ffn_down",
        ln_f: "output_norm",
        lm_head: "output",
      },
      transposed: /\.c_\w+\.weight$/,
      ignored: /\.attn\.(masked_)?bias$/,
      biased: () => ["attn_norm", "attn_qkv", "attn_output", "ffn_norm", "ffn_up", "ffn_down", "output_norm"],
      extras: (config) => (config.flag("scale_attn_weights", true) ? {} : { attentionScale: 1 }),
    },
  },
};
