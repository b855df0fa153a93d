import { asVector, inParts, kvHeadsByLayer, tapsOf } from "../recurrent.js";
import type { FamilyFormat } from "./family.js";

export const lfm2: FamilyFormat = {
  name: "lfm2",
  ggufPairing: "half",
  ggufEpsilon: "attention.layer_norm_rms_epsilon",
  ggufKeys: (config, tensors) => ({
    "shortconv.l_cache": tapsOf(tensors),
    "attention.head_count_kv": kvHeadsByLayer(config, tensors),
  }),
  unpack: (tensor, { hidden }) =>
    tensor.name.includes(".in_proj.") ? inParts(tensor, { b: hidden, c: hidden, x: hidden }) : [asVector(tensor)],
  modelTypes: {
    lfm2: {
      defaults: {
        hidden_size: 2560,
        num_hidden_layers: 32,
        num_attention_heads: 32,
        num_key_value_heads: 8,
        max_position_embeddings: 128000,
        norm_eps: 1e-5,
        rope_theta: 1000000,
        tie_word_embeddings: true,
      },
      fields: { rms_norm_eps: "norm_eps" },
      only: {},
      layerTypes: ["conv", "full_attention"],
      modules: {
        embed_tokens: "token_embd",
        "layers.#.operator_norm": "blk.#.attn_norm",
        "layers.#.conv.in_proj": "blk.#.shortconv.in_proj",
        "layers.#.conv.conv": "blk.#.shortconv.conv",
        "layers.#.conv.out_proj": "blk.#.shortconv.out_proj",
        "layers.#.self_attn.q_proj": "blk.#.attn_q",
        "layers.#.self_attn.k_proj": "blk.#.attn_k",
        "layers.#.self_attn.v_proj": "blk.#.attn_v",
        "layers.#.self_attn.q_layernorm": "blk.#.attn_q_norm",
        "layers.#.self_attn.k_layernorm": "blk.#.attn_k_norm",
        "layers.#.self_attn.out_proj": "blk.#.attn_output",
        "layers.#.ffn_norm": "blk.#.ffn_norm",
        "layers.#.feed_forward.w1": "blk.#.ffn_gate",
        "layers.#.feed_forward.w3": "blk.#.ffn_up",
        "layers.#.feed_forward.w2": "blk.#.ffn_down",
        embedding_norm: "token_embd_norm",
        lm_head: "output",
      },
      ignored: /(rotary|pos)_emb\.(original_)?inv_freq$/,
      biased: (config) =>
        config.flag("conv_bias") ? ["shortconv.in_proj", "shortconv.conv", "shortconv.out_proj"] : [],
    },
  },
};
