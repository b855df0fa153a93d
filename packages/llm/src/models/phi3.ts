// Phi-3 and Phi-4, whose matrices are stored fused.

import { isObject } from "../base/checks.js";
import type { Settings } from "../formats/settings.js";
import type { Tensor } from "../formats/tensor.js";
import type { ModelConfig } from "./parts/config.js";
import { DECODER, decoder, denseBlock, LANGUAGE_HEADS, withWindow } from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import { inParts, unfused } from "./parts/fused.js";

/** The first checkpoints called LongRoPE `su` or `yarn`. */
function restate(config: Settings): Record<string, unknown> {
  const scaling = config.get("rope_scaling");
  const isRenamed = isObject(scaling) && ["su", "yarn"].includes(String(scaling.rope_type ?? scaling.type));
  return isRenamed ? { rope_scaling: { ...scaling, rope_type: "longrope" } } : {};
}

const phi3: TransformersDialect = {
  ...DECODER,
  defaults: {
    hidden_size: 3072,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    max_position_embeddings: 4096,
    original_max_position_embeddings: 4096,
    rms_norm_eps: 1e-5,
  },
  restate,
  read: withWindow,
  modules: {
    ...DECODER.modules,
    "layers.#.self_attn.qkv_proj": "blk.#.attn_qkv",
    "layers.#.mlp.gate_up_proj": "blk.#.ffn_up",
  },
  biased: () => [],
};

function unpack(tensor: Tensor, config: ModelConfig): Tensor[] {
  if (!tensor.name.endsWith(".ffn_up.weight")) return unfused(tensor, config);
  const half = Math.ceil(tensor.rows / 2);
  return inParts(tensor, { ffn_gate: half, ffn_up: half });
}

export default {
  title: "Phi-3, Phi-4-mini",
  rope: { pairing: "half" },
  transformers: { phi3 },
  gguf: { holds: ["window", "longrope"] },
  unpack,
  body: decoder(denseBlock),
  heads: LANGUAGE_HEADS,
} satisfies Family;
