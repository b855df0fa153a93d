import { outputsOf, type Tensor, unfused } from "../../formats/tensor.js";
import { corrupt, isObject } from "../../hub/files.js";
import type { ModelConfig } from "../checkpoint.js";
import type { Settings } from "../settings.js";
import type { FamilyFormat } from "./family.js";
import { llamaDialect, slidingWindow } from "./llama.js";

/** `ffn_up` holds the gate's rows, and then its own. */
function unpack(tensor: Tensor, config: ModelConfig): Tensor[] {
  const { name, rows } = tensor;
  if (!name.endsWith(".ffn_up.weight")) return unfused(tensor, config);
  if (rows % 2 !== 0) throw corrupt({ label: name }, `has ${rows} rows; expected two equal halves.`);
  return [
    outputsOf(tensor, name.replace("ffn_up", "ffn_gate"), 0, rows / 2),
    outputsOf(tensor, name, rows / 2, rows / 2),
  ];
}

/** The first checkpoints called LongRoPE `su` or `yarn`. */
function restate(config: Settings): Record<string, unknown> {
  const scaling = config.get("rope_scaling");
  const isRenamed = isObject(scaling) && ["su", "yarn"].includes(String(scaling.rope_type ?? scaling.type));
  return isRenamed ? { rope_scaling: { ...scaling, rope_type: "longrope" } } : {};
}

/** Phi-3 and Phi-4-mini are Llama with fused matrices. */
export const phi3: FamilyFormat = {
  name: "phi3",
  ggufPairing: "half",
  ggufEpsilon: "attention.layer_norm_rms_epsilon",
  unpack,
  modelTypes: {
    phi3: {
      ...llamaDialect,
      defaults: {
        hidden_size: 3072,
        num_hidden_layers: 32,
        num_attention_heads: 32,
        max_position_embeddings: 4096,
        original_max_position_embeddings: 4096,
        rms_norm_eps: 1e-5,
      },
      restate,
      modules: {
        ...llamaDialect.modules,
        "layers.#.self_attn.qkv_proj": "blk.#.attn_qkv",
        "layers.#.mlp.gate_up_proj": "blk.#.ffn_up",
      },
      biased: () => [],
      extras: slidingWindow,
    },
  },
};
