import * as ir from "@plumbline/ir";
import type { Format } from "@plumbline/vocab";
import { cases } from "../define.js";
import type { Scene } from "../scene.js";

/** Its matmuls are the rounded activations themselves, so no sum blurs a wrong code. */
function identity(scene: Scene, width: number, copies = 1): ir.Weight {
  const values = Array.from({ length: width * width }, (_, index) => Number(index % (width + 1) === 0));
  return scene.weight("bf16", width, values, copies * width);
}

/** Scales under which a normal row's values range from the smallest codes to past the largest. */
function calibrated(scene: Scene, weight: ir.Weight, format: Format, count: number): ir.Weight {
  const usual = format === "fp8/tensor" ? 2 / 448 : 2 / (448 * 6);
  const scales = Array.from({ length: count }, (_, index) => usual * (1 + 7 * index + scene.random.uniform()));
  return { ...weight, activations: { format, scales: scene.weight("f32", count, scales) } };
}

const CALIBRATED = ["fp8/tensor", "nvfp4/g16"] as const;
const EXPERTS = 3;

export const actQuantCases = [
  ...cases("act_quant.dynamic", {
    shapes: {
      activations: ["fp8/token", "fp8/g32", "nvfp4/g16", "mxfp4/g32", "int8/token", "bf16"],
      width: [77],
      limit: [3],
    },
    inputs: { rows: [1, 3], fill: ["normal", "outliers", "sparse", "zero", "integers", "tiny", "huge"] },
    build: ({ width }, scene) => ir.linear(scene.input(width), { weight: identity(scene, width) }, "o"),
  }),
  ...cases("act_quant.calibrated", {
    shapes: { format: CALIBRATED, activations: ["declared"], limit: [3] },
    inputs: { rows: [1, 3], fill: ["normal", "outliers", "zero", "tiny"] },
    build: ({ format }, scene) =>
      ir.linear(scene.input(80), { weight: calibrated(scene, identity(scene, 80), format, 1) }, "o"),
  }),
  // More groups than a workgroup has threads, into the tiled matmul.
  ...cases("act_quant.long", {
    shapes: { activations: ["nvfp4/g16"], limit: [33] },
    inputs: { rows: [1, 33], fill: ["normal", "sparse"] },
    build: (_, scene) => scene.linear(scene.input(1152), "nvfp4_128", 9),
  }),
  ...cases("act_quant.experts", {
    shapes: { op: ["expert_gate_up", "expert_down"], activations: ["declared"], limit: [35] },
    inputs: { rows: [1, 3, 35], fill: ["normal"] },
    build({ op }, scene) {
      const routes = ir.topK(scene.input(EXPERTS), { used: 2, scoring: "softmax", renormalize: true, scale: 1 });
      const weight = calibrated(scene, identity(scene, 32, EXPERTS), "fp8/tensor", EXPERTS);
      return op === "expert_down"
        ? ir.expertDown(scene.input(64), routes, weight)
        : ir.expertGateUp(scene.input(32), routes, weight);
    },
  }),
];
