import { finalNorm, layerNorm, outputRows, qkNorm, rmsNorm } from "@plumbline/ir";
import { cases } from "../define.js";
import { FILLS } from "../fills.js";

export const normCases = [
  ...cases("rms_norm", {
    shapes: { width: [1, 45, 512, 4100] },
    inputs: { rows: [1, 5], fill: FILLS },
    build: ({ width }, scene) => rmsNorm(scene.input(width), scene.norm(width)),
  }),
  ...cases("layer_norm", {
    shapes: { width: [45, 512, 1030] },
    inputs: { rows: [1, 5], fill: FILLS },
    build: ({ width }, scene) => layerNorm(scene.input(width), { ...scene.norm(width), bias: scene.vector(width) }),
  }),
  ...cases("layer_norm.unbiased", {
    shapes: { width: [47] },
    inputs: { rows: [1, 5], fill: ["normal", "shifted"] },
    build: ({ width }, scene) => layerNorm(scene.input(width), scene.norm(width)),
  }),
  ...cases("final_norm", {
    shapes: { width: [96] },
    inputs: { rows: [1, 33], fill: FILLS },
    build: ({ width }, scene) => finalNorm(outputRows(scene.input(width)), scene.norm(width)),
  }),
  ...cases("qk_norm", {
    shapes: { heads: [5], headDim: [9, 128] },
    inputs: { rows: [1, 5], fill: FILLS },
    build: ({ heads, headDim }, scene) => qkNorm(scene.input(heads * headDim), scene.norm(headDim)),
  }),
];
