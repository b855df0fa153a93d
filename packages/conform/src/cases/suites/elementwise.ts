import { clampedSwiglu, ELEMENTWISE, elementwise, gelu, geluMul, scaleBy, softcap } from "@plumbline/ir";
import type { ElementwiseOp } from "@plumbline/ir/internal";
import { cases } from "../define.js";
import { FILLS } from "../fills.js";

const inputs = { rows: [1, 3, 70], fill: FILLS };

export const elementwiseCases = [
  // An op is enrolled by its entry in the table.
  ...(Object.keys(ELEMENTWISE) as ElementwiseOp[]).flatMap((op) =>
    cases(op, {
      shapes: { width: [45, 257] },
      inputs,
      build({ width }, scene) {
        const length = ELEMENTWISE[op].kernel === "unary" ? 1 : 2;
        return elementwise(op, ...Array.from({ length }, () => scene.input(width)));
      },
    }),
  ),
  ...cases("gelu_mul.fused", {
    shapes: { numerics: ["exact"] },
    inputs: { rows: [1, 5, 33] },
    build(_, scene) {
      const x = scene.input(64);
      return geluMul(scene.linear(x, "q8_0", 45), scene.linear(x, "q8_0", 45));
    },
  }),
  // Limits that most values pass, where the usual ones are reached only by outliers.
  ...cases("elementwise.limits", {
    shapes: { width: [47], limit: [4] },
    inputs: { rows: [3], fill: FILLS },
    build: ({ width }, scene) => [
      softcap(scene.input(width), 0.3),
      clampedSwiglu(scene.input(width), scene.input(width), { limit: 0.3, alpha: 2.5 }),
    ],
  }),
  ...cases("scale", {
    shapes: { width: [45] },
    inputs,
    build: ({ width }, scene) => scaleBy(scene.input(width), scene.vector(1, -2)),
  }),
  ...cases("gelu_mul.erf", {
    shapes: { after: ["inputs", "matmuls"] },
    inputs: { rows: [1, 5, 33] },
    build({ after }, scene) {
      const x = scene.input(64);
      const [gate, up] =
        after === "matmuls" ? [scene.linear(x, "f16", 47), scene.linear(x, "f16", 47)] : [x, scene.input(64)];
      return geluMul(gate, up, "erf");
    },
  }),
  ...cases("gelu.erf", {
    shapes: { width: [47] },
    inputs,
    build: ({ width }, scene) => gelu(scene.input(width), "erf"),
  }),
];
