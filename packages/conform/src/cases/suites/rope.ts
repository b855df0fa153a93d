import { rope } from "@plumbline/ir";
import { cases } from "../define.js";
import { ropeOf } from "../scene.js";
import { batchOf } from "../steps.js";

export const ropeCases = cases("rope", {
  shapes: { pairing: ["half", "adjacent"], headDim: [15, 32, 128] },
  inputs: { batch: ["0+1", "1+1", "0+33", "32760+8", "5+2,4095+3,0+1"], fill: ["normal", "outliers", "sparse"] },
  // Heads of 15 and of 128 are turned only in part.
  build: ({ pairing, headDim }, scene) =>
    rope(scene.input(3 * headDim), ropeOf(headDim, pairing, Math.min(headDim, 32), 1.25)),
  script: ({ batch, fill }, random) => [batchOf(random, batch, fill)],
});
