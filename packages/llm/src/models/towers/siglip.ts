// SigLIP, which takes one size of square: the tower of Gemma 3, and of SmolVLM and Idefics3.
import { linear, mergeRows, rmsNorm } from "@plumbline/ir";
import type { Settings } from "../../formats/settings.js";
import { recomputed, type Tensor, type Tensors, transposed } from "../../formats/tensor.js";
import { corrupt } from "../../hub/files.js";
import { MAX_LAYERS } from "../parts/config.js";
import type { Tower, TowerConfig } from "../parts/tower.js";
import {
  expectGelu,
  flattened,
  hasColoursLast,
  MOST_PATCH_PIXELS,
  PATCH_KERNEL,
  readProjector,
  visionTransformer,
} from "./vit.js";

const MODULES = {
  "embeddings.patch_embedding": "v.patch_embd",
  "embeddings.position_embedding": "v.position_embd",
  "layers.#.layer_norm1": "v.blk.#.ln1",
  "layers.#.self_attn.q_proj": "v.blk.#.attn_q",
  "layers.#.self_attn.k_proj": "v.blk.#.attn_k",
  "layers.#.self_attn.v_proj": "v.blk.#.attn_v",
  "layers.#.self_attn.out_proj": "v.blk.#.attn_out",
  "layers.#.layer_norm2": "v.blk.#.ln2",
  "layers.#.mlp.fc1": "v.blk.#.ffn_up",
  "layers.#.mlp.fc2": "v.blk.#.ffn_down",
  post_layernorm: "v.post_ln",
};

const DEFAULTS = { num_hidden_layers: 12, image_size: 224, layer_norm_eps: 1e-6 };

function readSiglip(vision: Settings, mergeOf: (side: number) => number): TowerConfig {
  vision.allowOnly({ hidden_act: ["gelu_pytorch_tanh"], num_channels: [3] });
  const [tilePixels, patch] = [vision.count("image_size"), vision.count("patch_size", undefined, MOST_PATCH_PIXELS)];
  return {
    layers: vision.count("num_hidden_layers", undefined, MAX_LAYERS),
    heads: vision.count("num_attention_heads"),
    hidden: vision.count("hidden_size"),
    epsilon: vision.positive("layer_norm_eps"),
    patch,
    merge: mergeOf(Math.floor(tilePixels / patch)),
    tilePixels,
  };
}

function readGguf(keys: Settings, usualMerge?: number): TowerConfig {
  expectGelu(keys);
  const merge = keys.count("vision.projector.scale_factor", usualMerge);
  return { ...readProjector(keys, merge), tilePixels: keys.count("vision.image_size") };
}

/** llama.cpp's converter once had the names of the feed-forward network's two matrices the wrong way round. */
function unpack(tensor: Tensor, config: TowerConfig, stored: Tensors): Tensor {
  if (tensor.name === PATCH_KERNEL) return flattened(tensor, config);
  if ((stored.get("v.blk.0.ffn_down.weight")?.rows ?? config.hidden) === config.hidden) return tensor;
  return {
    ...tensor,
    name: tensor.name.replace(/ffn_(up|down)/, (name) => (name === "ffn_up" ? "ffn_down" : "ffn_up")),
  };
}

const SIGLIP = {
  isInterleaved: hasColoursLast,
  positions(rows, { tilePixels = 0, patch, merge }) {
    const side = Math.floor(tilePixels / patch);
    if (rows !== side * side || side % merge !== 0) {
      const needs = `${side}×${side} patches, in squares of ${merge}×${merge}`;
      throw corrupt({ label: "v.position_embd.weight" }, `has ${rows} rows; the config needs ${needs}.`);
    }
    return { taps: ([row, column]) => [[row * side + column, 1]] };
  },
} satisfies Partial<Tower>;

const gemma3: Tower = {
  ...SIGLIP,
  processor: "gemma3",
  transformers: {
    modelTypes: ["gemma3"],
    // SigLIP's own pooling head is not run.
    owns: /(^|\.)(vision_tower\.(?!(vision_model\.)?head\.)|multi_modal_projector\.)/,
    modules: { ...MODULES, mm_soft_emb_norm: "mm.soft_emb_norm" },
    parameters: { mm_input_projection_weight: "mm.input_projection.weight" },
    defaults: { ...DEFAULTS, hidden_size: 768, num_attention_heads: 12, patch_size: 16 },
    read(vision, whole) {
      const tokens = whole.count("mm_tokens_per_image", 256);
      const config = readSiglip(vision, (side) => side / Math.sqrt(tokens));
      if (!Number.isInteger(config.merge)) throw whole.unsupported("mm_tokens_per_image");
      return { ...config, token: 0 };
    },
  },
  gguf: { projectorType: "gemma3", read: (keys) => ({ ...readGguf(keys, 4), token: 0 }) },
  unpack(tensor, config, stored, container) {
    if (tensor.name === "mm.input_projection.weight") return transposed(tensor);
    const scalesByOneMore = tensor.name === "mm.soft_emb_norm.weight" && container === "safetensors";
    return scalesByOneMore ? recomputed(tensor, (all) => all.map((w) => 1 + w)) : unpack(tensor, config, stored);
  },
  graph(patches, positions, weights, config) {
    const pooled = mergeRows(visionTransformer(patches, positions, weights, config), "mean", config.merge ** 2);
    return linear(rmsNorm(pooled, weights.norm("mm.soft_emb_norm")), weights.projection("mm.input_projection"));
  },
};

const idefics3: Tower = {
  ...SIGLIP,
  processor: "idefics3",
  transformers: {
    modelTypes: ["idefics3", "smolvlm"],
    owns: /(^|\.)(vision_model|connector)\./,
    modules: { ...MODULES, "modality_projection.proj": "mm.model.fc" },
    defaults: { ...DEFAULTS, hidden_size: 1152, num_attention_heads: 16, patch_size: 32 },
    read: (vision, whole) => readSiglip(vision, () => whole.count("scale_factor", 2)),
  },
  gguf: { projectorType: "idefics3", read: (keys) => readGguf(keys) },
  unpack,
  graph(patches, positions, weights, config) {
    const shuffled = mergeRows(visionTransformer(patches, positions, weights, config), "concat", config.merge ** 2);
    return linear(shuffled, weights.projection("mm.model.fc"));
  },
};

export const GEMMA3_TOWERS = [gemma3];
export const IDEFICS3_TOWERS = [idefics3];
