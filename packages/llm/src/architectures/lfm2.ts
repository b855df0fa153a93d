import {
  add,
  conv1dUpdate,
  finalNorm,
  type GraphBuilder,
  linear,
  mul,
  outputRows,
  rmsNorm,
  type Value,
  windowState,
} from "@plumbline/ir";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import { embedTokens, gatedFeedForward, head, stack } from "./blocks.js";
import { normedAttention } from "./qwen3.js";
import type { Weights } from "./weights.js";

/** A short convolution, gated before and after. */
function shortConvolution(input: Value, layer: Weights): Value {
  const convolution = { ...layer.convolution("shortconv.conv"), silu: false };
  const window = windowState(input.graph, input.width, convolution.taps.columns / input.width).named("window");
  const normed = rmsNorm(input, layer.norm("attn_norm"));
  const [b, c, x] = ["b", "c", "x"].map((part) =>
    linear(normed, layer.projection(`shortconv.in_proj_${part}`), "mamba_in").named(part),
  );
  const gated = mul(c, conv1dUpdate(mul(b, x), window, convolution));
  return linear(gated, layer.projection("shortconv.out_proj"), "mamba_out");
}

function block(x: Value, layer: Weights, config: ModelConfig): Value {
  const mixing = layer.has("attn_q")
    ? normedAttention(rmsNorm(x, layer.norm("attn_norm")), layer, config)
    : shortConvolution(x, layer);
  const mixed = add(x, mixing);
  return add(mixed, gatedFeedForward(rmsNorm(mixed, layer.norm("ffn_norm")), layer));
}

export function lfm2(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const x = stack(embedTokens(graph, weights, config), weights, config, block);
  return head(finalNorm(outputRows(x), weights.norm("token_embd_norm")), weights);
}
