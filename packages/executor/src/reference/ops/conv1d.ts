import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, reach, roundings, TINY } from "../bounded.js";
import { gateError, sigmoid } from "../math.js";
import type { WeightRows } from "../op.js";
import { concatBound } from "./moves.js";
import { updatingOp } from "./state.js";

function conv1dUpdate(
  node: NodeOf<"conv1d_update">,
  x: Float32Array,
  state: Float32Array,
  weights: WeightRows,
): Float32Array {
  const taps = weights(node.taps, 0);
  const bias = node.bias && weights(node.bias, 0);
  const window = [...state, ...x];
  state.set(window.slice(x.length));
  return x.map((_, channel) => {
    let sum = bias?.[channel] ?? 0;
    for (let i = channel; i < window.length; i += x.length) sum += taps[i] * window[i];
    return node.silu ? sum * sigmoid(sum) : sum;
  });
}

function conv1dUpdateBound(node: NodeOf<"conv1d_update">, x: Bounded, state: Bounded, weights: WeightRows): Bounded {
  const taps = weights(node.taps, 0);
  const bias = node.bias && weights(node.bias, 0);
  const window = concatBound(state, x);
  state.errors.set(window.errors.subarray(node.width));
  return bounded(conv1dUpdate(node, x.values, state.values, weights), (channel) => {
    let sum = bias?.[channel] ?? 0;
    let magnitude = Math.abs(sum);
    let inherited = 0;
    for (let i = channel; i < taps.length; i += node.width) {
      sum += taps[i] * window.values[i];
      magnitude += Math.abs(taps[i]) * reach(window, i);
      inherited += Math.abs(taps[i]) * window.errors[i] + TINY;
    }
    const error = inherited + roundings(taps.length / node.width + 2) * magnitude;
    return node.silu ? gateError(sum, error, sum, 0) : error;
  });
}

export const conv1dOp = updatingOp<"conv1d_update">(
  (node, [x], state, weights) => conv1dUpdate(node, x, state, weights),
  (node, [x], state, weights) => conv1dUpdateBound(node, x, state, weights),
);
