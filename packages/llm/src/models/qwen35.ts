// Qwen3.5 and later, dense or a mixture of experts: Gated DeltaNet layers, and gated attention in every few.
import { add, rmsNorm, type Value } from "@plumbline/ir";
import { inexpressible } from "../formats/settings.js";
import type { LayerSpec } from "./parts/config.js";
import { decoder, LANGUAGE_HEADS } from "./parts/decoder.js";
import {
  DELTA_NET,
  DELTA_NET_MIXTURE_MODULES,
  gatedAttention,
  gatedDeltaNet,
  readDeltaNet,
  ropeSectionKeys,
  unpackDeltaNet,
} from "./parts/delta-net.js";
import type { Family, GgufDialect, TransformersDialect } from "./parts/family.js";
import { feedForward, ggufSoftmaxRouting, routingOf } from "./parts/mixture.js";
import { MTP_MODULES, mtpHead, withDelayTaps } from "./parts/mtp.js";
import { ggufHeadKeys, type RecurrentConfig, readGgufHeads } from "./parts/recurrent.js";
import type { Weights } from "./parts/weights.js";

const MOE = "qwen35moe";

const dense: TransformersDialect<RecurrentConfig> = {
  ...DELTA_NET,
  modules: { ...DELTA_NET.modules, ...MTP_MODULES },
  ignored: /^(model\.)?visual\.|rotary_emb\.(original_)?inv_freq$/,
};

const mixture: TransformersDialect<RecurrentConfig> = {
  ...dense,
  defaults: {
    ...dense.defaults,
    hidden_size: 2048,
    num_hidden_layers: 40,
    num_key_value_heads: 2,
    num_experts: 256,
    num_experts_per_tok: 8,
  },
  read: (config, usual) => ({
    ...readDeltaNet(config, usual),
    architecture: MOE,
    routing: routingOf(config, "num_experts", "num_experts_per_tok"),
  }),
  modules: { ...dense.modules, ...DELTA_NET_MIXTURE_MODULES },
};

const gguf: GgufDialect<RecurrentConfig> = {
  rename: (name) => name.replace(/\.ssm_dt$/, ".ssm_dt.bias"),
  read(metadata, usual) {
    metadata.allowOnly({ "ssm.v_head_reordered": [true] });
    // A layer's tensors say what kind it is.
    metadata.passOver(["attention.recurrent_layers"]);
    const dense = { ...usual, recurrent: readGgufHeads(metadata) };
    return usual.architecture === MOE ? { ...dense, routing: ggufSoftmaxRouting(metadata) } : dense;
  },
  write(config, tensors) {
    const { layers, recurrent } = config;
    const attends = layers.map((_, layer) => tensors.has(`blk.${layer}.attn_q.weight`));
    const interval = attends.indexOf(true) + 1 || layers.length + 1;
    if (attends.some((does, layer) => does !== ((layer + 1) % interval === 0))) {
      throw inexpressible("The model's attention layers are unevenly spaced");
    }
    return { ...ggufHeadKeys(recurrent, tensors), full_attention_interval: interval, ...ropeSectionKeys(config) };
  },
};

function block(x: Value, layer: Weights, spec: LayerSpec, config: RecurrentConfig): Value {
  const normed = rmsNorm(x, layer.norm("attn_norm"));
  const mixing = layer.has("attn_q")
    ? gatedAttention(normed, layer, spec)
    : gatedDeltaNet(normed, layer, config.recurrent, "silu");
  const mixed = add(x, mixing);
  return add(mixed, feedForward(rmsNorm(mixed, layer.norm("post_attention_norm")), layer, config));
}

export default {
  title: "Qwen3.5, dense or MoE, with images",
  rope: { pairing: "half", sections: true },
  transformers: { qwen3_5: dense, qwen3_5_text: dense, qwen3_5_moe: mixture, qwen3_5_moe_text: mixture },
  gguf,
  unpack: (...stored) => unpackDeltaNet(...stored).flatMap(withDelayTaps),
  body: decoder(block),
  heads: LANGUAGE_HEADS,
  mtp: mtpHead(block),
  towers: async () => (await import("./towers/qwen.js")).QWEN_TOWERS,
} satisfies Family<RecurrentConfig>;
