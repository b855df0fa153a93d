import {
  add,
  blend,
  channelsOf,
  conv1dUpdate,
  expertDown,
  expertGateUp,
  finalNorm,
  type GraphBuilder,
  gatedRmsNorm,
  headsState,
  linear,
  outputRows,
  relu2,
  rmsNorm,
  ssmUpdate,
  type Value,
  windowState,
} from "@plumbline/ir";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import { LONGEST_STEP, recurrentOf } from "../checkpoint/recurrent.js";
import { attention, embedTokens, head, stack } from "./blocks.js";
import { type Routing, route } from "./mixture.js";
import type { Weights } from "./weights.js";

function mamba(input: Value, layer: Weights, config: ModelConfig): Value {
  const { stepLimits = [0, LONGEST_STEP], ...shape } = recurrentOf(config);
  const channels = channelsOf(shape);
  const convolution = layer.convolution("ssm_conv1d");
  const window = windowState(input.graph, channels, convolution.taps.columns / channels).named("window");
  const state = headsState(input.graph, shape).named("state");

  const x = rmsNorm(input, layer.norm("attn_norm"));
  const [z, xbc, dt] = ["z", "xbc", "dt"].map((part) =>
    linear(x, layer.projection(`ssm_in_${part}`), "mamba_in").named(part),
  );
  const scan = { rates: layer.get("ssm_a"), bias: layer.get("ssm_dt.bias"), skips: layer.get("ssm_d"), stepLimits };
  const y = ssmUpdate(conv1dUpdate(xbc, window, convolution), dt, state, { ...shape, ...scan });
  const norm = { ...layer.norm("ssm_norm", y.width), size: y.width / shape.keyHeads, gateFirst: true };
  return linear(gatedRmsNorm(y, z, norm), layer.projection("ssm_out"), "mamba_out");
}

/** The routed experts may work in a narrower, latent space. The shared one never does. */
function mixture(x: Value, layer: Weights, routing: Routing): Value {
  const routes = route(x, layer, routing);
  const isLatent = layer.has("ffn_latent_down");
  const input = isLatent ? linear(x, layer.projection("ffn_latent_down"), "moe_latent_in") : x;
  const hidden = relu2(expertGateUp(input, routes, layer.get("ffn_up_exps.weight")));
  const results = expertDown(hidden, routes, layer.get("ffn_down_exps.weight"));
  const up = linear(x, layer.projection("ffn_up_shexp"), "shared_up");
  const shared = linear(relu2(up), layer.projection("ffn_down_shexp"), "shared_down");
  if (!isLatent) return blend(results, routes, shared);
  return add(shared, linear(blend(results, routes), layer.projection("ffn_latent_up"), "moe_latent_out"));
}

function feedForward(x: Value, layer: Weights, { routing }: ModelConfig): Value {
  if (routing && layer.has("ffn_gate_inp")) return mixture(x, layer, routing);
  const up = linear(x, layer.projection("ffn_up"), "gate_up").named("up");
  return linear(relu2(up), layer.projection("ffn_down"), "down");
}

/** A layer is one of these alone. */
function block(x: Value, layer: Weights, config: ModelConfig): Value {
  if (layer.has("ssm_out")) return add(x, mamba(x, layer, config));
  const mixer = layer.has("attn_q") ? attention : feedForward;
  return add(x, mixer(rmsNorm(x, layer.norm("attn_norm")), layer, config));
}

export function nemotronH(graph: GraphBuilder, weights: Weights, config: ModelConfig): Value {
  const x = stack(embedTokens(graph, weights, config), weights, config, block);
  return head(finalNorm(outputRows(x), weights.norm("output_norm")), weights);
}
