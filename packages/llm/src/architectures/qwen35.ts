import {
  add,
  channelsOf,
  concat,
  conv1dUpdate,
  finalNorm,
  type GraphBuilder,
  gatedRmsNorm,
  gdnGates,
  gdnRecurrence,
  headsState,
  l2Norm,
  linear,
  outputRows,
  qkNorm,
  rmsNorm,
  sigmoidGateMul,
  split,
  type Value,
  windowState,
} from "@plumbline/ir";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import { recurrentOf } from "../checkpoint/recurrent.js";
import { attendHeads, embedTokens, head, stack } from "./blocks.js";
import { feedForward } from "./mixture.js";
import type { Weights } from "./weights.js";

/** Fixed in transformers, whatever the other norms take. */
const L2_EPSILON = 1e-6;

function gatedDeltaNet(input: Value, layer: Weights, config: ModelConfig): Value {
  const shape = recurrentOf(config);
  const { heads, keyHeads, keyDim, valueDim } = shape;
  const channels = channelsOf(shape);
  const convolution = layer.convolution("ssm_conv1d");
  const window = windowState(input.graph, channels, convolution.taps.columns / channels).named("window");
  const state = headsState(input.graph, shape).named("state");

  const x = rmsNorm(input, layer.norm("attn_norm"));
  const mixed = linear(x, layer.projection("attn_qkv", channels), "qkvz").named("qkv");
  const z = linear(x, layer.projection("attn_gate", heads * valueDim), "qkvz").named("z");
  const b = linear(x, layer.projection("ssm_beta", heads), "ba").named("b");
  const a = linear(x, layer.projection("ssm_alpha", heads), "ba").named("a");
  const qkv = l2Norm(conv1dUpdate(mixed, window, convolution), 2 * keyHeads, keyDim, L2_EPSILON);
  const gates = gdnGates(concat(b, a), { rates: layer.get("ssm_a"), bias: layer.get("ssm_dt.bias") });
  const recalled = gdnRecurrence(qkv, gates, state, shape);
  const normed = gatedRmsNorm(recalled, z, { ...layer.norm("ssm_norm", valueDim), size: valueDim, gateFirst: false });
  return linear(normed, layer.projection("ssm_out"), "gdn_out");
}

/** Each head of the query projection has the query, and then a gate for that head's result. */
function gatedAttention(input: Value, layer: Weights, config: ModelConfig): Value {
  const { heads, kvHeads, headDim } = config;
  const x = rmsNorm(input, layer.norm("attn_norm"));
  const gated = linear(x, layer.projection("attn_q", 2 * heads * headDim), "q");
  const keys = linear(x, layer.projection("attn_k", kvHeads * headDim), "k");
  const v = linear(x, layer.projection("attn_v", kvHeads * headDim), "v");
  const queries = split(gated, 0, headDim, 2 * headDim).named("queries");
  const q = qkNorm(queries, layer.norm("attn_q_norm", headDim)).named("q_norm");
  const k = qkNorm(keys, layer.norm("attn_k_norm", headDim)).named("k_norm");
  const attended = attendHeads({ q, k, v }, config);
  const gate = split(gated, headDim, headDim, 2 * headDim).named("attn_gate");
  return linear(sigmoidGateMul(attended, gate), layer.projection("attn_output"), "o");
}

function block(x: Value, layer: Weights, config: ModelConfig): Value {
  const mixer = layer.has("attn_q") ? gatedAttention : gatedDeltaNet;
  const mixed = add(x, mixer(x, layer, config));
  return add(mixed, feedForward(rmsNorm(mixed, layer.norm("post_attention_norm")), layer, config));
}

export function qwen35(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const x = stack(embedTokens(graph, weights, config), weights, config, block);
  return head(finalNorm(outputRows(x), weights.norm("output_norm")), weights);
}
