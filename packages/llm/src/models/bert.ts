// BERT encoders, such as all-MiniLM and BGE.
import { add, embed, type GraphBuilder, kvWrite, layerNorm, linear, pagedAttention, type Value } from "@plumbline/ir";
import { embedPositions, embedTokens, geluFeedForward, projectHeads, stack } from "./parts/blocks.js";
import type { LayerSpec, ModelConfig } from "./parts/config.js";
import { ATTENTION_MODULES } from "./parts/decoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import type { Weights } from "./parts/weights.js";

interface Config extends ModelConfig {
  /** llama.cpp also converts DistilBERT, which has no token types, to this architecture. */
  readonly mayLackTypes?: boolean;
}

const bert: TransformersDialect = {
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
  prefix: "bert",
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
};

function attention(x: Value, layer: Weights, spec: LayerSpec): Value {
  const { q, k, v } = projectHeads(x, layer, spec);
  const attended = pagedAttention(q, kvWrite(k, v, spec.headDim), spec.scale, "bidirectional");
  return linear(attended, layer.projection("attn_output"), "o");
}

function block(x: Value, layer: Weights, spec: LayerSpec): Value {
  const attended = layerNorm(add(x, attention(x, layer, spec)), layer.biasedNorm("attn_output_norm"));
  return layerNorm(add(attended, geluFeedForward(attended, layer, "erf")), layer.biasedNorm("layer_output_norm"));
}

/** A text is embedded alone, so all its tokens are of the first type. */
function body(graph: GraphBuilder, weights: Weights, config: Config): Value {
  const tokens = embedTokens(graph, weights, config);
  const isUntyped = config.mayLackTypes && !weights.has("token_types");
  const typed = isUntyped ? tokens : add(tokens, embed(graph, weights.get("token_types.weight"), "first"));
  const placed = add(typed, embedPositions(graph, weights, config));
  return stack(layerNorm(placed, weights.biasedNorm("token_embd_norm")), weights, config, block);
}

export default {
  title: "BERT",
  transformers: { bert },
  gguf: {
    epsilonKey: "attention.layer_norm_epsilon",
    read(metadata, usual) {
      metadata.allowOnly({ "attention.sliding_window": [0] });
      return { ...usual, mayLackTypes: true };
    },
  },
  body,
  heads: { embed: (hidden) => hidden },
} satisfies Family<Config>;
