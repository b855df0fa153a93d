import type { NodeOf } from "@plumbline/ir";
import { type Emulation, emulationOf } from "../../backend/emulation.js";
import { asInt8, asScaledHalves, type Bounded, slice, unknown } from "../bounded.js";
import { boundedRun, emulateRun } from "../emulated.js";
import { type ReferenceOp, rowByRow, type WeightRows } from "../op.js";
import { INT13, INT15_MAX, roundRow } from "../rounding.js";

/** For each run of the result: where it starts there and in the input, and any scale that the checkpoint gives it. */
function runsOf(
  { width, length, scales, share }: NodeOf<"act_quant">,
  routes: Float32Array | undefined,
  weights: WeightRows,
): { to: number; from: number; calibrated: number | undefined }[] {
  return Array.from({ length: width / length }, (_, run) => ({
    to: run * length,
    from: share ? 0 : run * length,
    calibrated: scales && weights(scales, 0)[routes?.[run] ?? 0],
  }));
}

function emulate(
  node: NodeOf<"act_quant">,
  emulation: Emulation,
  [x, routes]: readonly Float32Array[],
  weights: WeightRows,
): Float32Array {
  const out = new Float32Array(node.width);
  for (const { to, from, calibrated } of runsOf(node, routes, weights)) {
    out.set(emulateRun(emulation, x.subarray(from, from + node.length), calibrated), to);
  }
  return out;
}

function emulateBound(
  node: NodeOf<"act_quant">,
  emulation: Emulation,
  [x, routes]: readonly Bounded[],
  weights: WeightRows,
): Bounded {
  const out = unknown(node.width);
  for (const [run, { to, from, calibrated }] of runsOf(node, routes?.values, weights).entries()) {
    const { values, errors } = boundedRun(emulation, slice(x, from, node.length), calibrated);
    out.values.set(values, to);
    if (!routes?.errors[run]) out.errors.set(errors, to);
  }
  return out;
}

function actQuant(node: NodeOf<"act_quant">, inputs: readonly Float32Array[], weights: WeightRows): Float32Array {
  const emulation = emulationOf(node);
  if (emulation) return emulate(node, emulation, inputs, weights);
  return roundRow(inputs[0], node.op.slice("act_quant:".length));
}

export function actQuantBound(node: NodeOf<"act_quant">, inputs: readonly Bounded[], weights: WeightRows): Bounded {
  const emulation = emulationOf(node);
  if (emulation) return emulateBound(node, emulation, inputs, weights);
  const [x] = inputs;
  if (node.op === "act_quant:f32") return x;
  const rounded = actQuant(node, [x.values], weights);
  if (node.op === "act_quant:int15/g32") return asInt8(x, rounded, INT15_MAX);
  if (node.op === "act_quant:int13/g128") return asInt8(x, rounded, ...INT13);
  return node.op === "act_quant:f16" ? asScaledHalves(x, rounded) : asInt8(x, rounded);
}

export const actQuantOp: ReferenceOp<"act_quant"> = {
  compute: rowByRow((node, inputs, { weights }) => actQuant(node, inputs, weights)),
  bound: rowByRow((node, inputs, { weights }) => actQuantBound(node, inputs, weights)),
};
