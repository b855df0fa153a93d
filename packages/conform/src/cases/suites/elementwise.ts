import { add, gelu, geluMul, siluMul } from "@plumbline/ir";
import { cases } from "../define.js";
import { FILLS } from "../fills.js";

const shapes = { width: [45, 257] };
const inputs = { rows: [1, 3, 70], fill: FILLS };

export const elementwiseCases = [
  ...cases("residual_add", {
    shapes,
    inputs,
    build: ({ width }, scene) => add(scene.input(width), scene.input(width)),
  }),
  ...cases("silu_mul", {
    shapes,
    inputs,
    build: ({ width }, scene) => siluMul(scene.input(width), scene.input(width)),
  }),
  ...cases("gelu_mul", {
    shapes: { width: [45] },
    inputs,
    build: ({ width }, scene) => geluMul(scene.input(width), scene.input(width)),
  }),
  ...cases("gelu_mul.fused", {
    shapes: { numerics: ["exact"] },
    inputs: { rows: [1, 5, 33] },
    build(_, scene) {
      const x = scene.input(64);
      return geluMul(scene.linear(x, "q8_0", 45), scene.linear(x, "q8_0", 45));
    },
  }),
  ...cases("gelu", { shapes, inputs, build: ({ width }, scene) => gelu(scene.input(width)) }),
  ...cases("gelu.erf", {
    shapes: { width: [47] },
    inputs,
    build: ({ width }, scene) => gelu(scene.input(width), "erf"),
  }),
];
