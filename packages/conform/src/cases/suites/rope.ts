import { rope } from "@plumbline/ir";
import { cases } from "../define.js";
import { ropeOf } from "../scene.js";
import { batchOf } from "../steps.js";

const plainCases = cases("rope", {
  shapes: { pairing: ["half", "adjacent"], headDim: [15, 32, 128] },
  inputs: { batch: ["0+1", "1+1", "0+33", "32760+8", "5+2,4095+3,0+1"], fill: ["normal", "outliers", "sparse"] },
  // Heads of 15 and of 128 are turned only in part.
  build: ({ pairing, headDim }, scene) =>
    rope(scene.input(3 * headDim), ropeOf(headDim, pairing, Math.min(headDim, 32), 1.25)),
  script: ({ batch, fill }, random) => [batchOf(random, batch, fill)],
});

/** Ropes that differ in nothing else must not share their cosines and sines. */
const variantCases = cases("rope.variants", {
  shapes: { length: [16] },
  inputs: { batch: ["15+1", "16+1", "0+33", "32760+8"] },
  build: ({ length }, scene) =>
    [{}, { temperature: { scale: 0.1, length } }, { offset: -3 }].map((change) =>
      rope(scene.input(32), { ...ropeOf(16, "adjacent"), ...change }),
    ),
  script: ({ batch }, random) => [batchOf(random, batch, "normal")],
});

export const ropeCases = [...plainCases, ...variantCases];
