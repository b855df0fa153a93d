import {
  embed,
  type GraphBuilder,
  gelu,
  kvWrite,
  linear,
  lmHead,
  type NodeOf,
  pagedAttention,
  rope,
  siluMul,
  type Value,
} from "@plumbline/ir";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import type { Weights } from "./weights.js";

// The order in which these make their nodes is the order that the fusion rules match.

/** Builds a model from its tokens to its logits; or an encoder, to its last layer's rows. */
export type Architecture = (graph: GraphBuilder, weights: Weights, config: ModelConfig) => Value;

export type Block = (x: Value, layer: Weights, config: ModelConfig) => Value;

export interface Heads {
  readonly q: Value;
  readonly k: Value;
  readonly v: Value;
}

export function embedTokens(graph: GraphBuilder, weights: Weights, { hidden }: ModelConfig): Value {
  return embed(graph, weights.get("token_embd.weight", { columns: hidden }));
}

/** The config as one layer sees it: with a window only if that layer has one. */
function configAt(index: number, config: ModelConfig): ModelConfig {
  const { slidingWindow } = config;
  if (slidingWindow?.layers?.[index] === false) return { ...config, slidingWindow: undefined };
  return { ...config, rope: slidingWindow?.rope ?? config.rope };
}

export function stack(input: Value, weights: Weights, config: ModelConfig, block: Block): Value {
  let x = input;
  for (let index = 0; index < config.layers; index++) {
    const scope = `blk.${index}`;
    x = x.graph.scope(scope, () => block(x, weights.within(scope), configAt(index, config)).named("out"));
  }
  return x;
}

export function projectHeads(x: Value, layer: Weights, { heads, kvHeads, headDim }: ModelConfig): Heads {
  return {
    q: linear(x, layer.projection("attn_q", heads * headDim), "q"),
    k: linear(x, layer.projection("attn_k", kvHeads * headDim), "k"),
    v: linear(x, layer.projection("attn_v", kvHeads * headDim), "v"),
  };
}

/** Attention as far as its heads' results. */
export function attendHeads({ q, k, v }: Heads, config: ModelConfig): Value {
  const queries = config.rope ? rope(q, config.rope).named("q_rope") : q;
  const keys = config.rope ? rope(k, config.rope).named("k_rope") : k;
  const mask = config.slidingWindow ? { window: config.slidingWindow.size } : "causal";
  return pagedAttention(queries, kvWrite(keys, v, config.headDim), config.attentionScale, mask);
}

export function attend(heads: Heads, layer: Weights, config: ModelConfig): Value {
  return linear(attendHeads(heads, config), layer.projection("attn_output"), "o");
}

export function attention(x: Value, layer: Weights, config: ModelConfig): Value {
  return attend(projectHeads(x, layer, config), layer, config);
}

export function gatedFeedForward(x: Value, layer: Weights, activate = siluMul): Value {
  const gate = linear(x, layer.projection("ffn_gate"), "gate_up").named("gate");
  const up = linear(x, layer.projection("ffn_up"), "gate_up").named("up");
  return linear(activate(gate, up), layer.projection("ffn_down"), "down");
}

export function geluFeedForward(x: Value, layer: Weights, form: NodeOf<"gelu">["form"]): Value {
  const up = linear(x, layer.projection("ffn_up"), "gate_up").named("up");
  return linear(gelu(up, form), layer.projection("ffn_down"), "down");
}

/** A model with no head of its own is tied: it uses its token table. */
export function head(x: Value, weights: Weights): Value {
  const { rows: vocabulary } = weights.get("token_embd.weight");
  return lmHead(x, weights.projection(weights.has("output") ? "output" : "token_embd", vocabulary));
}
