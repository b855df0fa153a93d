// The tower of Qwen3.5 and later: any size of image, a position table that is stretched over it, and rope.
import { encodeValues } from "@plumbline/codecs";
import { gelu, linear, mergeRows } from "@plumbline/ir";
import { unsupported } from "../../formats/settings.js";
import { readValues, type Tensor } from "../../formats/tensor.js";
import { corrupt } from "../../hub/files.js";
import { MAX_LAYERS } from "../parts/config.js";
import { inParts } from "../parts/fused.js";
import type { Taps, Tower, TowerConfig } from "../parts/tower.js";
import {
  axialRope,
  expectGelu,
  flattened,
  hasColoursLast,
  MOST_PATCH_PIXELS,
  PATCH_KERNEL,
  readProjector,
  visionTransformer,
} from "./vit.js";

const ROPE_BASE = 10_000;
const SECOND_FRAME = `${PATCH_KERNEL}.1`;

/** The kernel is a video's, and an image is all of its frames, so their kernels add up. */
function forStills(parts: readonly Tensor[], config: TowerConfig): Tensor {
  const columns = 3 * config.patch ** 2;
  const kernels = parts.map((part) => flattened(part, config));
  if (kernels.some((kernel) => kernel.columns % columns !== 0)) {
    throw corrupt({ label: PATCH_KERNEL }, `is not for patches of ${config.patch} pixels.`);
  }
  /** How many values of one frame lie together. */
  const run = hasColoursLast(parts[0]) ? columns : columns / 3;
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const sums = new Float32Array(rowCount * columns);
    for (const kernel of kernels) {
      const values = await readValues(kernel, firstRow, rowCount);
      const frames = kernel.columns / columns;
      for (let each = 0; each < values.length / run; each++) {
        const start = Math.floor(each / frames) * run;
        for (let index = 0; index < run; index++) sums[start + index] += values[each * run + index];
      }
    }
    return encodeValues("f32", sums);
  }
  return { name: PATCH_KERNEL, format: "f32", rows: config.hidden, columns, read };
}

/** Bilinear interpolation, with the table's corners on the tile's. */
function stretched(side: number): Taps {
  const along = (index: number, size: number): [number, number][] => {
    const exact = (index * (side - 1)) / Math.max(1, size - 1);
    const below = Math.floor(exact);
    return [
      [below, 1 - (exact - below)],
      [Math.min(below + 1, side - 1), exact - below],
    ];
  };
  return ([row, column], [rows, columns]) =>
    along(row, rows).flatMap(([y, down]) =>
      along(column, columns).map(([x, across]) => [y * side + x, down * across] as const),
    );
}

const tower: Tower = {
  processor: "qwen",
  usualTokens: 1024,
  transformers: {
    modelTypes: ["qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe", "qwen4_exp"],
    owns: /(^|\.)(visual|vision_tower)\./,
    modules: {
      "patch_embed.proj": "v.patch_embd",
      pos_embed: "v.position_embd",
      "blocks.#.norm1": "v.blk.#.ln1",
      "blocks.#.attn.qkv": "v.blk.#.attn_qkv",
      "blocks.#.attn.proj": "v.blk.#.attn_out",
      "blocks.#.norm2": "v.blk.#.ln2",
      "blocks.#.mlp.linear_fc1": "v.blk.#.ffn_up",
      "blocks.#.mlp.linear_fc2": "v.blk.#.ffn_down",
      "merger.norm": "v.post_ln",
      "merger.linear_fc1": "mm.0",
      "merger.linear_fc2": "mm.2",
    },
    defaults: { depth: 27, hidden_size: 1152, num_heads: 16, patch_size: 16, spatial_merge_size: 2 },
    read(vision) {
      vision.allowOnly({ hidden_act: ["gelu_pytorch_tanh"], in_channels: [3] });
      const rope = vision.section("rope_parameters");
      rope.allowOnly({ rope_type: ["axial", "default"] });
      return {
        layers: vision.count("depth", undefined, MAX_LAYERS),
        heads: vision.count("num_heads"),
        hidden: vision.count("hidden_size"),
        epsilon: 1e-6,
        patch: vision.count("patch_size", undefined, MOST_PATCH_PIXELS),
        merge: vision.count("spatial_merge_size"),
        ropeBase: rope.positive("rope_theta", vision.positive("rope_theta", ROPE_BASE)),
      };
    },
  },
  gguf: {
    projectorType: "qwen3vl_merger",
    read(keys) {
      expectGelu(keys);
      // Qwen3-VL also feeds some of the tower's layers into the language model's. No later model does.
      const taps = keys.get("vision.is_deepstack_layers");
      if (Array.isArray(taps) && taps.some(Boolean)) {
        throw unsupported("The projector has DeepStack layers, as Qwen3-VL's does.", "use this model's own projector.");
      }
      return readProjector(keys, keys.count("vision.spatial_merge_size", 2));
    },
  },
  unpack(tensor, config, stored) {
    const { hidden } = config;
    if (tensor.name === SECOND_FRAME) return [];
    if (tensor.name === PATCH_KERNEL) return forStills([tensor, stored.get(SECOND_FRAME) ?? []].flat(), config);
    if (!tensor.name.includes(".attn_qkv.")) return tensor;
    return inParts(tensor, { attn_q: hidden, attn_k: hidden, attn_v: hidden });
  },
  isInterleaved: hasColoursLast,
  positions: (rows) => ({ taps: stretched(Math.floor(Math.sqrt(rows))) }),
  graph(patches, positions, weights, config) {
    const { hidden, heads, merge, ropeBase = ROPE_BASE } = config;
    const rows = visionTransformer(patches, positions, weights, config, axialRope(hidden / heads, ropeBase, [0, 1]));
    const widened = linear(mergeRows(rows, "concat", merge ** 2), weights.projection("mm.0"));
    return linear(gelu(widened, "erf"), weights.projection("mm.2"));
  },
};

export const QWEN_TOWERS = [tower];
