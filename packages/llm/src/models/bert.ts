// BERT, RoBERTa and XLM-R: embedders such as all-MiniLM, BGE and E5, and cross-encoders.
import { add, type GraphBuilder, layerNorm, lmHead, pool, softcap, type Value } from "@plumbline/ir";
import { unsupported } from "../formats/settings.js";
import { embedPositions, embedTokens, geluFeedForward, stack } from "./parts/blocks.js";
import type { LayerSpec, ModelConfig } from "./parts/config.js";
import { ATTENTION_MODULES } from "./parts/decoder.js";
import {
  bidirectionalAttention,
  embedTypes,
  fromPosition,
  POST_NORMS,
  postNormBlock,
  relevance,
} from "./parts/encoder.js";
import type { Family, TransformersDialect } from "./parts/family.js";
import type { Weights } from "./parts/weights.js";

interface Config extends ModelConfig {
  /** llama.cpp also converts DistilBERT, which has no token types, to this architecture. */
  readonly mayLackTypes?: boolean;
  /** The row of the stored position table that the first token takes. */
  readonly firstPosition?: number;
}

const bert: TransformersDialect<Config> = {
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
    "pooler.dense": "cls",
    classifier: "cls.output",
  },
  // `cls` is the head for pretraining.
  ignored: /(^|\.)cls\.|\.(position|token_type)_ids$/,
  scoringOnly: /(^|\.)pooler\./,
  biased: () => [...ATTENTION_MODULES, "ffn_up", "ffn_down", ...POST_NORMS, "cls", "cls.output"],
};

/** Its classifier has a dense layer of its own, and so no use for the pooler. */
const roberta: TransformersDialect<Config> = {
  ...bert,
  read(config, usual) {
    const firstPosition = 1 + (config.get("pad_token_id") === 0 ? 0 : config.count("pad_token_id", 1));
    return { ...usual, firstPosition, maxContext: usual.maxContext - firstPosition };
  },
  prefix: "roberta",
  modules: { ...bert.modules, "classifier.dense": "cls", "classifier.out_proj": "cls.output" },
  convert: (tensor, { firstPosition = 0 }) => fromPosition(firstPosition, tensor),
  ignored: /(^|\.)(pooler|lm_head)\.|\.(position|token_type)_ids$/,
};

function block(x: Value, layer: Weights, spec: LayerSpec): Value {
  const mixed = bidirectionalAttention(x, layer, spec);
  return postNormBlock(x, mixed, layer, (normed) => geluFeedForward(normed, layer, "erf"));
}

function body(graph: GraphBuilder, weights: Weights, config: Config): Value {
  const tokens = embedTokens(graph, weights, config);
  const isUntyped = config.mayLackTypes && !weights.has("token_types");
  const typed = isUntyped ? tokens : add(tokens, embedTypes(graph, weights, config));
  const placed = add(typed, embedPositions(graph, weights, config));
  return stack(layerNorm(placed, weights.biasedNorm("token_embd_norm")), weights, config, block);
}

/** The first row, through the pooler's tanh and then the classifier. */
function score(hidden: Value, weights: Weights): Value {
  if (!weights.has("cls")) {
    const problem =
      "This reranker has lost its pooler (cls.weight), which llama.cpp's converter drops, so its scores would be wrong.";
    throw unsupported(problem, "load it from its safetensors.");
  }
  if (!weights.has("token_types")) throw unsupported("DistilBERT's classifier, which has no tanh, is not supported.");
  return relevance(softcap(lmHead(pool(hidden, "first"), weights.projection("cls")), 1), weights);
}

export default {
  title: "BERT, RoBERTa, XLM-R",
  transformers: { bert, roberta, "xlm-roberta": roberta },
  gguf: {
    epsilonKey: "attention.layer_norm_epsilon",
    read(metadata, usual) {
      metadata.allowOnly({ "attention.sliding_window": [0] });
      return { ...usual, mayLackTypes: true };
    },
  },
  body,
  heads: { embed: (hidden) => hidden, score },
} satisfies Family<Config>;
