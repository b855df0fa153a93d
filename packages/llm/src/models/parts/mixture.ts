import {
  blend,
  expertDown,
  expertGateUp,
  linear,
  type Routing,
  router,
  siluMul,
  topK,
  type Value,
} from "@plumbline/ir";
import { inexpressible, type Settings } from "../../formats/settings.js";
import type { Tensors } from "../../formats/tensor.js";
import { gatedFeedForward } from "./blocks.js";
import type { Mixture, ModelConfig } from "./config.js";
import type { Weights } from "./weights.js";

/** A mixture's modules under `mlp`: one for each expert, or stacked, as transformers 5 holds them. */
export const MIXTURE_MODULES = {
  "layers.#.mlp.gate": "blk.#.ffn_gate_inp",
  "layers.#.mlp.experts.#.gate_proj": "blk.#.ffn_gate_exps.#",
  "layers.#.mlp.experts.#.up_proj": "blk.#.ffn_up_exps.#",
  "layers.#.mlp.experts.#.down_proj": "blk.#.ffn_down_exps.#",
  "layers.#.mlp.experts.gate_up_proj": "blk.#.ffn_gate_up_exps",
  "layers.#.mlp.experts.down_proj": "blk.#.ffn_down_exps",
};

/** `experts` and `used` name the settings that hold those counts. */
export function routingOf(settings: Settings, experts: string, used: string, rest: Partial<Routing> = {}): Mixture {
  const count = settings.count(experts);
  const counts = { experts: count, used: settings.count(used, undefined, count) };
  return { ...counts, scoring: "softmax", renormalize: true, scale: 1, ...rest };
}

/** `norm_top_k_prob` is Ollama's key. */
export function ggufSoftmaxRouting(metadata: Settings): Mixture {
  metadata.allowOnly({ expert_gating_func: [0, 1], expert_weights_scale: [0, 1] });
  const renormalize = metadata.flag("expert_weights_norm", metadata.flag("norm_top_k_prob", true));
  return routingOf(metadata, "expert_count", "expert_used_count", { renormalize });
}

/** The values of a GGUF's `expert_gating_func`. */
export const GATING_FUNCTIONS = { softmax: 1, sigmoid: 2 } as const;

export function ggufScoring(metadata: Settings, usually: Routing["scoring"]): Routing["scoring"] {
  metadata.allowOnly({ expert_gating_func: [0, ...Object.values(GATING_FUNCTIONS)] });
  const stated = metadata.get("expert_gating_func") || GATING_FUNCTIONS[usually];
  return stated === GATING_FUNCTIONS.sigmoid ? "sigmoid" : "softmax";
}

/** A GGUF's `leading_dense_block_count`. */
export function leadingDenseLayers({ layers }: ModelConfig, tensors: Tensors): number {
  const isDense = layers.map((_, layer) => !tensors.has(`blk.${layer}.ffn_gate_inp.weight`));
  const count = isDense.lastIndexOf(true) + 1;
  if (isDense.slice(0, count).includes(false)) throw inexpressible("The model has a dense layer after one of experts");
  return count;
}

export function route(x: Value, layer: Weights, routing: Mixture): Value {
  return topK(router(x, layer.projection("ffn_gate_inp", routing.experts)), routing, layer.bias("exp_probs_b")).named(
    "routes",
  );
}

export function gatedExperts(x: Value, routes: Value, layer: Weights, activate = siluMul): Value {
  const [gate, up] = ["gate", "up"].map((part) => {
    const { weight, bias } = layer.projection(`ffn_${part}_exps`);
    return expertGateUp(x, routes, weight, bias).named(`expert_${part}`);
  });
  const { weight, bias } = layer.projection("ffn_down_exps");
  return expertDown(activate(gate, up), routes, weight, bias);
}

/** An expert that every row goes to, if the layer has one. */
export function sharedExpert(x: Value, layer: Weights): Value | undefined {
  if (!layer.has("ffn_up_shexp")) return undefined;
  const gate = linear(x, layer.projection("ffn_gate_shexp"), "shared_gate_up").named("gate");
  const up = linear(x, layer.projection("ffn_up_shexp"), "shared_gate_up").named("up");
  return linear(siluMul(gate, up), layer.projection("ffn_down_shexp"), "shared_down");
}

/** A mixture of gated experts in a layer that has a router, and one gated network in any other. */
export function feedForward(x: Value, layer: Weights, { routing }: ModelConfig): Value {
  if (!routing || !layer.has("ffn_gate_inp")) return gatedFeedForward(x, layer);
  const routes = route(x, layer, routing);
  const [results, shared] = [gatedExperts(x, routes, layer), sharedExpert(x, layer)];
  return blend(results, routes, shared, shared && linear(x, layer.projection("ffn_gate_inp_shexp", 1), "shared_gate"));
}
