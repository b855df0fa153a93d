import { blend, expertDown, expertGateUp, linear, router, siluMul, topK, type Value } from "@plumbline/ir";
import type { ModelConfig } from "../checkpoint/checkpoint.js";
import { gatedFeedForward } from "./blocks.js";
import type { Weights } from "./weights.js";

export type Routing = NonNullable<ModelConfig["routing"]>;

export function route(x: Value, layer: Weights, routing: Routing): Value {
  return topK(router(x, layer.projection("ffn_gate_inp", routing.experts)), routing, layer.bias("exp_probs_b")).named(
    "routes",
  );
}

export function gatedExperts(x: Value, routes: Value, layer: Weights): Value {
  const gate = expertGateUp(x, routes, layer.get("ffn_gate_exps.weight")).named("expert_gate");
  const up = expertGateUp(x, routes, layer.get("ffn_up_exps.weight")).named("expert_up");
  return expertDown(siluMul(gate, up), routes, layer.get("ffn_down_exps.weight"));
}

/** An expert that every row goes to, and the gate that scales it. */
function sharedExpert(x: Value, layer: Weights): Value[] {
  if (!layer.has("ffn_up_shexp")) return [];
  const gate = linear(x, layer.projection("ffn_gate_shexp"), "shared_gate_up").named("gate");
  const up = linear(x, layer.projection("ffn_up_shexp"), "shared_gate_up").named("up");
  const shared = linear(siluMul(gate, up), layer.projection("ffn_down_shexp"), "shared_down");
  return [shared, linear(x, layer.projection("ffn_gate_inp_shexp", 1), "shared_gate")];
}

/** A mixture of gated experts in a layer that has a router, and one gated network in any other. */
export function feedForward(x: Value, layer: Weights, { routing }: ModelConfig): Value {
  if (!routing || !layer.has("ffn_gate_inp")) return gatedFeedForward(x, layer);
  const routes = route(x, layer, routing);
  return blend(gatedExperts(x, routes, layer), routes, ...sharedExpert(x, layer));
}
