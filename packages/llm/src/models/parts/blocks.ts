import {
  embed,
  type GraphBuilder,
  gelu,
  kvWrite,
  linear,
  type NodeOf,
  outputRows,
  pagedAttention,
  qkNorm,
  rope,
  siluMul,
  type Value,
  type Weight,
} from "@plumbline/ir";
import type { Mask } from "@plumbline/ir/internal";
import type { LayerSpec, ModelConfig } from "./config.js";
import { ropeOf } from "./rope.js";
import type { Weights } from "./weights.js";

export type Block<Config extends ModelConfig> = (
  x: Value,
  layer: Weights,
  spec: LayerSpec,
  config: Config,
  index: number,
) => Value;

export interface Heads {
  readonly q: Value;
  readonly k: Value;
  readonly v: Value;
}

export function embedTokens(graph: GraphBuilder, weights: Weights, { hidden }: ModelConfig, scale?: number): Value {
  return embed(graph, weights.get("token_embd.weight", { columns: hidden }), "token", scale);
}

export function embedPositions(graph: GraphBuilder, weights: Weights, { maxContext }: ModelConfig): Value {
  return embed(graph, weights.get("position_embd.weight", { rows: maxContext }), "position");
}

export function stack<Config extends ModelConfig>(
  input: Value,
  weights: Weights,
  config: Config,
  block: Block<Config>,
): Value {
  return config.layers.reduce((x, spec, index) => {
    const scope = `blk.${index}`;
    return x.graph.scope(scope, () => block(x, weights.within(scope), spec, config, index).named("out"));
  }, input);
}

/** The rows of a language model's last layer that its head reads: all that are pooled, or only those that are wanted. */
export function headRows(x: Value, { head }: ModelConfig): Value {
  return x.rows === "outputs" || (head.task === "embed" && head.embedding.pooling !== "last") ? x : outputRows(x);
}

export function projectHeads(x: Value, layer: Weights, { heads, kvHeads, headDim }: LayerSpec): Heads {
  return {
    q: linear(x, layer.projection("attn_q", heads * headDim), "q"),
    k: linear(x, layer.projection("attn_k", kvHeads * headDim), "k"),
    v: linear(x, layer.projection("attn_v", kvHeads * headDim), "v"),
  };
}

/** An RMS norm of each query and each key. */
export function normHeads({ q, k, v }: Heads, layer: Weights, { headDim }: LayerSpec): Heads {
  return {
    q: qkNorm(q, layer.norm("attn_q_norm", headDim)).named("q_norm"),
    k: qkNorm(k, layer.norm("attn_k_norm", headDim)).named("k_norm"),
    v,
  };
}

function maskOf({ window, bidirectional }: LayerSpec): Mask {
  if (!window) return bidirectional ? "bidirectional" : "causal";
  const half = Math.floor(window / 2);
  return bidirectional ? { before: half, after: half } : { window };
}

/** Attention as far as its heads' results. */
export function attendHeads({ q, k, v }: Heads, spec: LayerSpec, sinks?: Weight): Value {
  const { temperature } = spec;
  const turning = spec.rope && ropeOf(spec.rope);
  const queries = turning ? rope(q, { ...turning, ...(temperature && { temperature }) }).named("q_rope") : q;
  const keys = turning ? rope(k, turning).named("k_rope") : k;
  return pagedAttention(queries, kvWrite(keys, v, spec.headDim), spec.scale, maskOf(spec), {
    sinks,
    imageRows: spec.imageRows,
  });
}

export function attention(x: Value, layer: Weights, spec: LayerSpec): Value {
  return linear(attendHeads(projectHeads(x, layer, spec), spec), layer.projection("attn_output"), "o");
}

export function normedAttention(x: Value, layer: Weights, spec: LayerSpec): Value {
  const heads = normHeads(projectHeads(x, layer, spec), layer, spec);
  return linear(attendHeads(heads, spec), layer.projection("attn_output"), "o");
}

export function gatedFeedForward(
  x: Value,
  layer: Weights,
  activate: (gate: Value, up: Value) => Value = siluMul,
): Value {
  const gate = linear(x, layer.projection("ffn_gate"), "gate_up").named("gate");
  const up = linear(x, layer.projection("ffn_up"), "gate_up").named("up");
  return linear(activate(gate, up), layer.projection("ffn_down"), "down");
}

export function geluFeedForward(x: Value, layer: Weights, form: NodeOf<"gelu">["form"]): Value {
  const up = linear(x, layer.projection("ffn_up"), "gate_up").named("up");
  return linear(gelu(up, form), layer.projection("ffn_down"), "down");
}
